"""`normalize` and `to_tensor` against NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from image_reference import assert_close

FLOATS = [np.float32, jnp.bfloat16, np.float16]
DTYPES = [np.uint8, *FLOATS, np.int8, np.uint16, np.int16, np.int32, np.uint32]


def random_batch(seed):
    rng = np.random.default_rng(seed)
    height, width = np.exp(rng.uniform(0, np.log(130), 2)).astype(int) * (4 if seed % 4 == 0 else 1)
    channels = rng.choice([1, 2, 3, 3, 3, 4, 5, 33, 100] if height * width < 9000 else [1, 3, 4])
    dtype = DTYPES[seed % len(DTYPES)]
    low = 0 if np.dtype(dtype).kind == "u" else -120
    return rng, rng.uniform(low, 120, (rng.choice([1, 2, 9, 35]), height, width, channels)).astype(dtype)


@pytest.mark.parametrize("seed", range(36))
def test_random_normalize(seed, implementation):
    rng, images = random_batch(seed)
    batch, channels = images.shape[0], images.shape[-1]
    mean, std = (
        rng.uniform(1, 9, [(), (channels,), (channels,), (batch, channels)][i]) for i in rng.integers(4, size=2)
    )
    dtype, axis = [None, *FLOATS][rng.integers(4)], rng.choice([-1, -3, 1, 3])
    per_image = [np.broadcast_to(x, (batch, channels))[:, None, None] for x in (mean, std)]
    expected = (images.astype(float) - per_image[0]) / per_image[1]
    found = jaxops.normalize(
        np.moveaxis(images, -1, axis), mean, std, channel_axis=axis, dtype=dtype, implementation=implementation
    )
    assert found.dtype == (dtype or (images.dtype if images.dtype in FLOATS else np.float32))
    assert_close(found, np.moveaxis(expected, -1, axis), 20)


@pytest.mark.parametrize("seed", range(100, 127))
def test_random_to_tensor(seed, implementation):
    rng, images = random_batch(seed)
    dtype = FLOATS[rng.integers(3)]
    found = jaxops.to_tensor(images, dtype=dtype, implementation=implementation)
    assert found.dtype == dtype
    assert_close(found, np.moveaxis(images, -1, 1).astype(float) / 255)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32, np.float16])
def test_every_byte_is_divided_exactly(dtype, implementation):
    image = np.arange(768).reshape(16, 16, 3).astype(np.uint8)
    expected = image.astype(np.float32) / np.float32(255)
    found = jaxops.to_tensor(image.astype(dtype), implementation=implementation)
    np.testing.assert_array_equal(found, expected.transpose(2, 0, 1))
    np.testing.assert_array_equal(jaxops.preprocess(image, flip=True, implementation=implementation), expected[:, ::-1])


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_half_types_round_to_nearest_even(dtype, implementation):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        ties = exact[:-1] / 2 + exact[1:] / 2
        values = np.concatenate(
            [exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65520, 1e30]], dtype="f4"
        )
        values = values[~(np.abs(values) < 1e-37)][None, :, None]  # Subnormal float32 may count as zero.
        expected = values.astype(dtype)
    found = jaxops.normalize(values, dtype=dtype, implementation=implementation)
    np.testing.assert_array_equal(np.asarray(found, np.float32), expected.astype(np.float32))
    back = jaxops.normalize(expected, dtype=np.float32, implementation=implementation)
    np.testing.assert_array_equal(back, expected.astype(np.float32))


@pytest.mark.parametrize("source", [np.float64, np.float32, np.uint8, np.int64])
def test_float64(source, implementation, x64):
    images = np.random.default_rng(0).uniform(0, 255, (2, 30, 41, 3)).astype(source)
    found = jaxops.normalize(images, [0.1, 0.2, 0.3], 7, dtype=np.float64, implementation=implementation)
    assert_close(found, (images - np.array([0.1, 0.2, 0.3])) / 7)
    found = jaxops.to_tensor(images, dtype=np.float64, implementation=implementation)
    assert_close(found, np.moveaxis(images, -1, 1).astype(float) / 255)


@pytest.mark.parametrize(("shape", "axis"), [((3, 4, 5), 0), ((4, 5, 3), 2), ((3, 4, 3, 3), 3), ((3, 3, 3, 5), 1)])
def test_the_channel_axis_is_inferred(shape, axis):
    mean = np.arange(3.0)
    expected = np.moveaxis(np.moveaxis(np.ones(shape), axis, -1) - mean, -1, axis)
    assert_close(jaxops.normalize(np.ones(shape, np.float32), mean), expected)


@pytest.mark.parametrize("shape", [(2, 1, 5000), (70_001, 1, 2, 3)])
def test_many_channels_or_images(shape, kernel):
    rng = np.random.default_rng(0)
    images, mean = rng.random(shape, np.float32), rng.random((*shape[:-3], shape[-1]), np.float32)
    assert_close(jaxops.normalize(images, mean, implementation=kernel), images - mean[..., None, None, :])
    assert_close(jaxops.to_tensor(images, implementation=kernel), np.moveaxis(images, -1, -3) / 255)
