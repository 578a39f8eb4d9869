"""Faults that other libraries shipped, and the defined results of odd input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import image_reference as reference
import jaxops
from image_reference import METHODS, assert_close, random_images
from jaxops._image import regions

IMAGE = random_images(np.random.default_rng(0), (12, 17, 3), np.uint8)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("line", "options", "expected"),
    [
        ([0, 0, 0, 0, 200, 200, 200, 200], {}, [29, 171]),
        ([0, 0, 0, 0, 200, 200, 200, 200], {"antialias": False}, [0, 200]),
        ([0, 0, 255, 255], {"method": "cubic"}, [0, 0, 0, 52, 203, 255, 255, 255]),
    ],
)
def test_bytes_match_pillow_and_do_not_wrap(line, options, expected, axis, implementation):
    image = np.expand_dims(np.uint8(line), (1 - axis, 2))
    size = (1, len(expected)) if axis else (len(expected), 1)
    assert jaxops.resize(image, size, **options, implementation=implementation).ravel().tolist() == expected
    found = jaxops.preprocess(image, size, **options, implementation=implementation)
    assert np.round(np.ravel(found) * 255).tolist() == expected


def test_statistics_are_not_cast_to_bytes(implementation):
    found = jaxops.normalize(np.uint8([[[10], [200]]]), 128, 0.5, implementation=implementation)
    assert found.ravel().tolist() == [-236, 144]


def test_a_traced_zero_std_follows_ieee(implementation):
    found = jax.jit(lambda std: jaxops.normalize(np.float32([[[0, 1, 2]]]), 1, std, implementation=implementation))(0.0)
    np.testing.assert_array_equal(found.ravel(), [-np.inf, np.nan, np.inf])


def test_letterbox_and_its_inverse_round_alike(implementation):
    found, placement = jaxops.letterbox(np.ones((13, 40, 1), np.float32), (8, 8), fill=0, implementation=implementation)
    assert_close(found[:, 0, 0], np.array([0, 0, 1, 1, 1, 0, 0, 0]))
    assert_close(placement.to_source([[0, 2, 8, 5]], clip=False), np.array([[0, 0, 40, 13]]))
    assert_close(placement.scale, np.array([8 / 40, 3 / 13]))
    assert placement.offset.tolist() == [0, 2]


def test_letterbox_sizes_are_exact(implementation):
    found, _ = jaxops.letterbox(np.ones((180, 1280, 1), np.float32), (416, 416), fill=0, implementation=implementation)
    assert np.count_nonzero(found[:, 0]) == 59


@pytest.mark.parametrize("size", [(416, 416), (1, 7), (2**20, 999_983)])
def test_fitted_regions_at_every_magnitude(size):
    sides = np.exp(np.random.default_rng(0).uniform(0, np.log(2**20), (2000, 2))).astype(np.int32)
    crops = np.concatenate([np.zeros_like(sides), sides], -1)
    for (width, height), found in zip(
        sides.tolist(), jax.jit(regions.fit, static_argnums=1)(crops, size).tolist(), strict=True
    ):
        top, left, rows, columns = reference.fitted(height, width, size)
        assert found == [left, top, left + columns, top + rows]


def test_placement_finds_what_was_drawn(implementation):
    images = np.zeros((2, 90, 200, 1), np.uint8)
    images[:, 30:60, 100:140] = 255
    crops = [[80, 10, 400, 70], [90, -5, 150, 90]]
    found, placement = jaxops.letterbox(images, (240, 360), fill=0, crop=crops, implementation=implementation)
    bright = [np.nonzero(image[..., 0] > 0.5) for image in np.asarray(found)]
    boxes = np.array([[[x.min(), y.min(), x.max() + 1, y.max() + 1]] for y, x in bright])
    drawn = np.broadcast_to([100, 30, 140, 60], (2, 1, 4))
    np.testing.assert_allclose(placement.to_source(boxes), drawn, atol=0.2)
    np.testing.assert_allclose(placement.from_source(drawn[0]), boxes, atol=0.5)
    by_formula = drawn[:, 0, :2] * np.asarray(placement.scale) + np.asarray(placement.offset)
    np.testing.assert_allclose(by_formula, boxes[:, 0, :2], atol=0.5)

    everything = np.float16([[-9, -9, 999, 999]])
    assert placement.to_source(everything).tolist() == [[[80, 10, 200, 70]], [[90, 0, 150, 90]]]
    assert_close(placement.from_source(placement.to_source(everything, clip=False))[0], everything.astype(float), 999)


EMPTY_CROPS = np.array(
    [[3, 3, 3, 9], [3, 9, 8, 9], [9, 9, 2, 2], [17, 0, 40, 5], [-9, -9, 0, 0], [2**31 - 1, 0, -(2**31), 5]], np.int32
)


@pytest.mark.parametrize("method", ["nearest", "cubic"])
def test_empty_crops(method, implementation):
    options = {"size": (5, 9), "crop": EMPTY_CROPS, "method": method, "implementation": implementation}
    np.testing.assert_array_equal(jaxops.resize(IMAGE, **options), np.zeros((6, 5, 9, 3)))
    np.testing.assert_array_equal(jaxops.preprocess(IMAGE, mean=1, std=0.5, **options), np.full((6, 5, 9, 3), -2))
    found, placement = jaxops.letterbox(IMAGE, **options)
    assert_close(found, np.full((6, 5, 9, 3), 114 / 255))
    assert np.isfinite(placement.to_source([[0, 0, 9, 5]], clip=False)).all()
    assert (np.asarray(placement.scale) == 1).all()


@pytest.mark.parametrize(
    "crop",
    [
        np.int32([-(2**31), -(2**31), 2**31 - 1, 2**31 - 1]),
        [-(2**40), 0, 2**32 + 3, 2**62],
        np.uint8([0, 0, 255, 255]),
        np.uint32([0, 0, 2**32 - 1, 2**31]),
    ],
)
def test_huge_crops_are_clipped(crop, implementation):
    for corners in [crop] if isinstance(crop, list) else [crop, jnp.asarray(crop)]:
        found = jaxops.preprocess(IMAGE, (5, 9), crop=corners, implementation=implementation)
        assert_close(found, reference.preprocess(IMAGE, (5, 9)))


@pytest.mark.parametrize("method", METHODS)
def test_nan_reaches_only_the_pixels_that_read_it(method, implementation):
    image = np.full((40, 64, 3), np.nan, np.float32)
    image[3:35, 5:61] = 1
    image[19, 30, 1] = np.nan
    found = jaxops.resize(image, (32, 41), crop=[5, 3, 61, 35], method=method, implementation=implementation)
    expected = np.ones((32, 41, 3))
    expected[16, :, 1] = np.where(reference.matrix(56, 41, method, True)[:, 25] != 0, np.nan, 1)
    assert_close(found, expected)


@pytest.mark.parametrize("shape", [(0, 4, 5, 3), (2, 0, 5, 3), (2, 4, 0, 3), (2, 4, 5, 0)])
def test_empty_axes(shape, implementation):
    images, options = np.ones(shape, np.float32), {"implementation": implementation}
    zeros = np.zeros((shape[0], 2, 3, shape[3]))
    for method in ("nearest", "linear"):
        np.testing.assert_array_equal(jaxops.resize(images, (2, 3), method=method, **options), zeros, strict=False)
    assert_close(jaxops.letterbox(images, (2, 3), fill=7, **options)[0], zeros + 7)
    assert jax.grad(lambda x: jaxops.preprocess(x, (2, 3), **options).sum())(images).shape == shape
    assert jaxops.normalize(images, **options).shape == jaxops.preprocess(images, flip=True, **options).shape == shape
    assert jaxops.to_tensor(images, **options).shape == (shape[0], shape[3], *shape[1:3])


def test_input_as_users_bring_it():
    expected = jaxops.preprocess(
        IMAGE, (5, 9), mean=jnp.array([0.25, 0.5, 1]), crop=jnp.array([1, 2, 9, 11]), flip=True
    )
    view = np.asfortranarray(IMAGE[::-1, :, ::-1])[::-1, :, ::-1]
    for images in (view, jnp.asarray(IMAGE), list(IMAGE)):
        for mean in ([0.25, 0.5, 1], (0.25, 0.5, np.float32(1)), np.array([0.25, 0.5, 1])):
            found = jaxops.preprocess(images, np.array([5, 9]), mean=mean, crop=(1, 2, 9, 11), flip=np.True_)
            np.testing.assert_array_equal(found, expected)
