"""The resampler against NumPy, Pillow and jax.image.resize."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import skimage.data
from PIL import Image

import image_reference as reference
import jaxops
from image_reference import METHODS, assert_close, random_crops, random_images

FLOATS = [np.float32, jnp.bfloat16, np.float16]
PILLOW = {"linear": Image.BILINEAR, "cubic": Image.BICUBIC, "lanczos3": Image.LANCZOS}


def random_job(seed):
    rng = np.random.default_rng(seed)
    height, width, *size = np.exp(rng.uniform(0, np.log([120, 500, 90, 300]))).astype(int).tolist()
    width = -(-width // 8) * 8 if seed % 2 else width  # Aligned rows have their own path on the GPU.
    channels = int(rng.choice([1, 2, 3, 3, 3, 4, 7, 33, 36, 40, 72]))
    images = random_images(rng, (3, height, width, channels), [np.uint8, np.uint8, *FLOATS][seed % 5])
    crops = np.concatenate([random_crops(rng, 2, height, width), [[0, 0, width, height]]])
    options = {"method": METHODS[rng.integers(4)], "antialias": rng.random() < 0.7}
    model = {
        "mean": rng.uniform(0, 1, channels),
        "std": rng.uniform(0.5, 2, channels),
        "channels_first": rng.random() < 0.5,
    }
    return rng, images, size, crops, options, model


@pytest.mark.parametrize("seed", range(20))
def test_random_resize(seed, implementation):
    _, images, size, crops, options, _ = random_job(seed)
    flips = np.array([True, False, seed % 3 == 0])
    found = jaxops.resize(images, size, crop=crops, flip=flips, **options, implementation=implementation)
    assert found.dtype == images.dtype
    for i in range(3):
        expected = reference.resize(images[i], size, crops[i], flips[i], **options)
        assert_close(np.asarray(found)[i], expected, 255 if images.dtype == np.uint8 else 1)


@pytest.mark.parametrize("seed", range(20, 40))
def test_random_preprocess(seed, implementation):
    _, images, size, crops, options, model = random_job(seed)
    flips, dtype = np.array([False, True, seed % 3 == 0]), FLOATS[seed % 3]
    found = jaxops.preprocess(
        images, size, crop=crops, flip=flips, dtype=dtype, **options, **model, implementation=implementation
    )
    assert found.dtype == dtype
    for i in range(3):
        expected = reference.preprocess(images[i], size, crop=crops[i], flip=flips[i], **options, **model)
        assert_close(np.asarray(found)[i], expected)


@pytest.mark.parametrize("seed", range(40, 55))
def test_random_letterbox(seed, implementation):
    rng, images, size, crops, options, model = random_job(seed)
    fill = random_images(rng, (3, images.shape[-1]), images.dtype)
    found, _ = jaxops.letterbox(images, size, crop=crops, fill=fill, **options, **model, implementation=implementation)
    for i in range(3):
        assert_close(
            np.asarray(found)[i], reference.letterbox(images[i], size, fill[i], crop=crops[i], **options, **model)
        )


@pytest.mark.parametrize("seed", range(12))
def test_nearest_across_images_and_padding(seed, kernel, x64):
    """The CPU kernel reads blocks of pixels, which start anywhere in a row and may span many images."""
    rng = np.random.default_rng(seed)
    count, height, width, size = [(150, 9, 11, (5, 7)), (3, 40, 150, (90, 101)), (4, 170, 60, (83, 59))][seed % 3]
    channels, source = int(rng.choice([1, 3, 4, 5, 21])), [np.uint8, np.float32, jnp.bfloat16, np.float64][seed % 4]
    images, fill = random_images(rng, (count, height, width, channels), source), rng.integers(0, 2, (count, channels))
    crops = random_crops(rng, count, height, width) if seed < 8 else None
    options = {"method": "nearest", "mean": rng.random(channels), "std": 2, "channels_first": rng.random() < 0.4}
    boxed, _ = jaxops.letterbox(images, size, crop=crops, fill=fill, **options, implementation=kernel)
    flipped = jaxops.preprocess(images, size, crop=crops, flip=True, dtype=np.float16, **options, implementation=kernel)
    crops = [None] * count if crops is None else crops
    for i, crop in enumerate(crops):
        assert_close(np.asarray(boxed)[i], reference.letterbox(images[i], size, fill[i], crop=crop, **options))
        assert_close(np.asarray(flipped)[i], reference.preprocess(images[i], size, crop=crop, flip=True, **options))


@pytest.mark.parametrize(
    ("source", "result"), [(np.float64, np.float64), (np.uint8, np.float64), (np.float64, np.float32)]
)
def test_float64(source, result, implementation, x64):
    rng = np.random.default_rng(0)
    image, options = random_images(rng, (31, 700, 3), source), {"method": "lanczos3", "mean": 0.3, "std": [1, 2, 3]}
    found = jaxops.preprocess(image, (50, 41), dtype=result, **options, implementation=implementation)
    assert found.dtype == result
    assert_close(found, reference.preprocess(image, (50, 41), **options))


def pillow(image, size, method):
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(image, -1, 0)]
    return np.stack([plane.resize(size[::-1], PILLOW[method]) for plane in planes], -1)


@pytest.mark.parametrize("method", PILLOW)
@pytest.mark.parametrize(("name", "size"), [("chelsea", (224, 224)), ("camera", (37, 801)), ("logo", (611, 97))])
def test_photos(name, size, method, implementation):
    """In colour, grey and RGBA."""
    photo = np.atleast_3d(getattr(skimage.data, name)())
    resize = functools.partial(jaxops.resize, size=size, method=method, implementation=implementation)
    expected, floats = pillow(photo, size, method), photo.astype(np.float32)
    np.testing.assert_allclose(resize(floats), expected, atol=255e-5)
    assert_close(resize(photo), expected.clip(0, 255), 255)
    for antialias in (True, False):
        expected = jax.image.resize(floats, (*size, photo.shape[2]), method, antialias)
        np.testing.assert_allclose(resize(floats, antialias=antialias), expected, atol=255e-4)


@pytest.mark.parametrize(
    ("shape", "size", "method"),
    [
        ((4320, 7680, 1), (43, 77), "linear"),
        ((700, 7680, 3), (7, 77), "lanczos3"),
        ((9, 7680, 3), (5, 7001), "cubic"),
        ((1500, 2001, 3), (1, 1), "cubic"),
        ((1, 1, 3), (300, 2500), "lanczos3"),
        ((3, 5, 4), (301, 1500), "cubic"),
        ((1, 2**20, 1), (2, 65), "lanczos3"),
        ((70_000, 1, 1), (70_001, 2), "cubic"),
        ((20, 900, 70), (3, 9), "lanczos3"),
    ],
)
def test_extreme_scales(shape, size, method, kernel):
    image = random_images(np.random.default_rng(0), shape, np.uint8)
    found = jaxops.preprocess(image, size, method=method, implementation=kernel)
    np.testing.assert_allclose(found, pillow(image, size, method).clip(0, 255) / 255, atol=1e-4)


@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_positions_stay_exact_on_long_sides(method, implementation):
    inputs, outputs = 2**20 - 3, 1_000_003
    row = random_images(np.random.default_rng(0), (1, inputs, 1), np.float32)
    nearest = row[:, (2 * np.arange(outputs) + 1) * inputs // (2 * outputs)]
    found = jaxops.resize(row, (1, outputs), method=method, implementation=implementation)
    np.testing.assert_allclose(found, nearest if method == "nearest" else pillow(row, (1, outputs), method), atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "channels"),
    [(bool, 1), (np.int8, 3), (np.uint16, 3), (np.int32, 1), (np.int64, 2), (np.complex64, 5), (jnp.float8_e5m2, 1)],
)
def test_nearest_copies_any_dtype(dtype, channels, implementation, x64):
    rng = np.random.default_rng(0)
    limit = {bool: 2, jnp.float8_e5m2: 100}.get(dtype, 2**62)
    masks = rng.integers(0, limit, (2, 19, 23, channels)).astype(dtype)
    crops = [[2, 3, 21, 11], [4, 4, 4, 9]]
    found = jaxops.resize(masks, (17, 9), crop=crops, flip=True, method="nearest", implementation=implementation)
    rows, columns = 3 + (2 * np.arange(17) + 1) * 8 // 34, 2 + (2 * np.arange(9) + 1) * 19 // 18
    expected = masks[0][rows][:, columns[::-1]]
    assert np.asarray(found).tobytes() == np.stack([expected, np.zeros_like(expected)]).tobytes()


@pytest.mark.parametrize("method", METHODS)
def test_an_unchanged_size_copies(method, implementation):
    image = random_images(np.random.default_rng(0), (40, 50, 3), np.float32)
    image[20, 20] = np.inf
    found = jaxops.resize(image, (21, 33), crop=[5, 7, 38, 28], flip=True, method=method, implementation=implementation)
    np.testing.assert_array_equal(found, image[7:28, 5:38][:, ::-1])


@pytest.mark.parametrize("flip", [False, [True, False]])
@pytest.mark.parametrize("channels_first", [False, True])
def test_preprocess_without_a_size(flip, channels_first, implementation):
    images = random_images(np.random.default_rng(0), (2, 13, 41, 3), np.uint8)
    model = {"mean": [0.4, 0.5, 0.6], "std": 0.25, "channels_first": channels_first}
    found = jaxops.preprocess(images, flip=flip, **model, implementation=implementation)
    flipped = np.where(np.reshape(flip, (-1, 1, 1, 1)), images[:, :, ::-1], images)
    assert_close(found, reference.finish(flipped, np.uint8, **model))


def test_crops_and_flips_add_batch_axes(implementation):
    rng = np.random.default_rng(0)
    images, crops = random_images(rng, (2, 1, 20, 30, 3), np.float32), random_crops(rng, 3, 20, 30)
    flips = np.array([False, True])[:, None, None]
    found = np.asarray(jaxops.resize(images, (5, 6), crop=crops, flip=flips, implementation=implementation))
    assert found.shape == (2, 2, 3, 5, 6, 3)
    for flip, image, crop in np.ndindex(2, 2, 3):
        assert_close(found[flip, image, crop], reference.resize(images[image, 0], (5, 6), crops[crop], flip))


def test_more_images_than_a_grid_has_rows(kernel):
    images = random_images(np.random.default_rng(0), (70_001, 2, 2, 1), np.float32)
    assert_close(jaxops.resize(images, (1, 1), implementation=kernel), images.mean((1, 2), float, keepdims=True))
    np.testing.assert_array_equal(
        jaxops.resize(images, (1, 1), method="nearest", implementation=kernel), images[:, 1:, 1:]
    )


def test_offsets_past_2_to_the_31(kernel):
    images = jnp.pad(jnp.full((1, 1, 1, 1), 200, np.uint8), [(2048, 0), (1023, 0), (1023, 0), (0, 0)])
    expected = np.zeros((2049, 1, 1, 1))
    expected[-1] = 200
    for method in ("nearest", "linear"):
        found = jaxops.resize(images, (1, 1), crop=[1023, 1023, 1024, 1024], method=method, implementation=kernel)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("shape", [(1, 2**14, 1), (2**14, 1, 1), (4320, 7680, 1)])
def test_long_sums_keep_their_accuracy(shape, kernel):
    found = jaxops.preprocess(np.full(shape, 251, np.uint8), (1, 1), implementation=kernel)
    np.testing.assert_allclose(found, 251 / 255, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "size", "dtype"),
    [
        ((60, 900, 3), (9, 2), np.uint8),
        ((90, 300, 3), (40, 170), np.uint8),
        ((20, 31, 4), (70, 260), np.float32),
        ((9, 150, 40), (5, 7), np.float32),
    ],
)
def test_an_image_is_the_same_alone_and_in_a_large_batch(shape, size, dtype, kernel):
    """On CUDA, the batch decides the size of the tiles."""
    image = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    alone, batch = (
        jaxops.preprocess(x, size, method="cubic", implementation=kernel) for x in (image, np.stack([image] * 150))
    )
    np.testing.assert_array_equal(batch, np.broadcast_to(alone, batch.shape))
