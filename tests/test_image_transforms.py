"""Derivatives of the image functions, and their behaviour under JAX's other transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import image_reference as reference
import jaxops
from image_reference import METHODS, assert_close, random_crops, random_images

RNG = np.random.default_rng(0)
IMAGES = random_images(RNG, (2, 7, 9, 3), np.float32)
CROPS, FLIPS = np.int32([[1, 0, 8, 4], [2, 1, 5, 7]]), np.array([True, False])
MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([[0.5, 1, 2], [3, 0.7, 1]])

FUNCTIONS = {
    "normalize": lambda x, mean, std, **options: jaxops.normalize(x, mean, std, **options),
    "planar": lambda x, mean, std, **options: jaxops.normalize(
        jaxops.to_tensor(x, dtype=x.dtype, **options), mean, std, **options
    ),
    "preprocess": lambda x, mean, std, **options: jaxops.preprocess(
        x,
        (5, 6),
        mean=mean,
        std=std,
        crop=CROPS,
        flip=FLIPS,
        method="cubic",
        dtype=x.dtype,
        channels_first=True,
        **options,
    ),
    "letterbox": lambda x, mean, std, **options: jaxops.letterbox(
        x, (6, 6), fill=mean**2, mean=mean, std=std, crop=CROPS, dtype=x.dtype, **options
    )[0],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_second_order_against_finite_differences(name, implementation, x64):
    function = jax.jit(functools.partial(FUNCTIONS[name], implementation=implementation))
    check_grads(function, [jnp.asarray(x, float) for x in (IMAGES, MEAN, STD)], order=2)


@pytest.mark.parametrize("seed", range(16))
def test_the_gradient_is_the_transposed_matrix(seed, implementation):
    rng = np.random.default_rng(seed)
    height, width, *size = np.exp(rng.uniform(0, np.log([70, 300, 70, 900]))).astype(int).tolist()
    method, antialias, channels = METHODS[seed % 4], seed % 3 > 0, rng.choice([1, 3, 4, 35])
    crops, flips = random_crops(rng, 4, height, width), np.arange(4) % 2 == 0
    resize = functools.partial(jaxops.resize, method=method, antialias=antialias, implementation=implementation)
    images, cotangent = (random_images(rng, (4, *sides, channels), np.float32) for sides in ((height, width), size))
    (found,) = jax.vjp(lambda x: resize(x, size, crop=crops, flip=flips), images)[1](cotangent)

    expected = np.zeros(images.shape)
    for image, crop, flip, given in zip(expected, crops, flips, cotangent, strict=True):
        if (part := reference.cropped(image, crop)).size:
            down, across = (reference.matrix(part.shape[i], size[i], method, antialias) for i in (0, 1))
            part[:] = across.T @ np.tensordot(down.T, given[:, ::-1] if flip else given, 1)
    assert_close(found, expected, max(1, np.abs(expected).max()))


@pytest.mark.parametrize(("inputs", "outputs"), [(4, 2), (2, 3), (6, 9), (12, 2)])
def test_the_gradient_of_nearest_breaks_ties_as_its_values_do(inputs, outputs, implementation):
    for flip in (False, True):
        resize = functools.partial(
            jaxops.resize, size=(1, outputs), flip=flip, method="nearest", implementation=implementation
        )
        found = jax.jacrev(resize)(jnp.ones((1, inputs, 1))).reshape(outputs, inputs)
        np.testing.assert_array_equal(found, reference.matrix(inputs, outputs, "nearest", False)[:: -1 if flip else 1])


@pytest.mark.parametrize("shape", [(2, 40, 52, 3), (1, 33, 37, 4), (2, 9, 5, 45)])
@pytest.mark.parametrize(("source", "result"), [(np.float32, jnp.bfloat16), (np.float16, np.float32)])
def test_gradients_across_layouts_and_dtypes(shape, source, result, implementation):
    rng = np.random.default_rng(0)
    images, std = random_images(rng, shape, source), rng.uniform(0.5, 2, shape[-1]).astype(np.float32)

    def function(images, mean, std):
        return jaxops.preprocess(
            images, mean=mean, std=std, dtype=result, channels_first=True, implementation=implementation
        )

    cotangent = random_images(rng, shape, result)
    found = jax.vjp(function, images, np.float32(0.25), std)[1](jnp.moveaxis(cotangent, -1, 1))
    scaled = cotangent.astype(float) / std
    assert found[0].dtype == source
    assert_close(found[0], scaled)
    np.testing.assert_allclose(found[1], -scaled.sum(), rtol=1e-4)
    np.testing.assert_allclose(found[2], -(scaled * (images.astype(float) - 0.25) / std).sum((0, 1, 2)), rtol=1e-4)


def test_statistics_of_byte_images_have_gradients(implementation):
    images = random_images(RNG, (2, 7, 9, 3), np.uint8)

    def function(fill, mean, std):
        return jaxops.letterbox(images, (6, 4), fill=fill, mean=mean, std=std, implementation=implementation)[0]

    check_grads(jax.jit(function), (jnp.float32(100), MEAN, STD), order=1, eps=1e-2)


def test_a_shared_image_sums_its_crops_gradients(implementation):
    def loss(image, crop):
        return (jaxops.resize(image, (3, 4), crop=crop, implementation=implementation) ** 2).sum()

    each = jax.vmap(jax.grad(loss), (None, 0))(IMAGES[0], CROPS)
    assert_close(jax.grad(loss)(IMAGES[0], CROPS), np.asarray(each, float).sum(0))


def test_nested_vmap_is_one_call(implementation):
    def one(image, crop, flip, mean):
        return jaxops.preprocess(image, (4, 5), crop=crop, flip=flip, mean=mean, implementation=implementation)

    mapped = jax.jit(jax.vmap(jax.vmap(one, (3, None, 0, None)), (None, 1, None, 0)))
    inputs = (np.moveaxis(IMAGES, 0, 3), CROPS.T, FLIPS, STD)
    found = np.asarray(mapped(*inputs))
    for i, j in np.ndindex(2, 2):
        assert_close(found[i, j], reference.preprocess(IMAGES[j], (4, 5), crop=CROPS[i], flip=FLIPS[j], mean=STD[i]))
    if implementation == "native":
        text = mapped.lower(*inputs).as_text()
        assert text.count("@jaxops_") == 1
        assert "while" not in text


def test_vmap_over_statistics_alone(implementation):
    found = jax.vmap(lambda std: jaxops.normalize(IMAGES, MEAN, std, implementation=implementation))(STD)
    assert_close(found, (IMAGES - MEAN) / STD[:, None, None, None])


def test_placement_under_vmap():
    def round_trip(image, crop):
        _, placement = jaxops.letterbox(image, (8, 8), crop=crop)
        return placement, placement.to_source(jnp.array([[0, 0, 8, 8]]))

    placement, boxes = jax.jit(jax.vmap(round_trip))(IMAGES, CROPS)
    np.testing.assert_array_equal(boxes[:, 0], CROPS)
    np.testing.assert_array_equal(placement.scale, jaxops.letterbox(IMAGES, (8, 8), crop=CROPS)[1].scale)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_scan_and_checkpoint(name, implementation):
    def loss(*inputs):
        return (FUNCTIONS[name](*inputs, implementation=implementation) ** 2).sum()

    def scanned(batches):
        return jax.lax.scan(lambda total, x: (total + jax.checkpoint(loss)(x, MEAN, STD), None), 0.0, batches)[0]

    found = jax.grad(scanned)(np.stack([IMAGES * 2, IMAGES]))
    assert_close(found[1], np.asarray(jax.grad(loss)(IMAGES, MEAN, STD)))


def test_new_values_do_not_recompile():
    images = jnp.asarray(IMAGES)
    jaxops.preprocess(images, (4, 5), mean=[1, 2, 3], std=2, crop=CROPS, flip=FLIPS)
    jaxops.letterbox(images, (4, 5), fill=1, crop=CROPS)
    jaxops.resize(images, (4, 5), flip=True)
    with jax.no_tracing():
        jaxops.resize(images, (4, 5), flip=False)
        jaxops.preprocess(images, (4, 5), mean=[3, 2, 1.5], std=0.5, crop=CROPS + 1, flip=~FLIPS)
        jaxops.letterbox(images, (4, 5), fill=0.5, crop=CROPS + 1)
