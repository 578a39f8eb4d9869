"""What `implementation=None` runs on each platform, and that it gives the kernels' results."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from stored_programs import both_ways


def unpool(x, **options):
    return jaxops.max_unpool(x, (7 * x).astype(int), (x.shape[1] * 2, x.shape[2] * 2), **options)


def rows_gradient(x, **options):
    return jax.vjp(lambda x: jaxops.take_rows(x, [0, 1, 1], **options), x)[1](jnp.ones((1, 3, x.shape[-1]), x.dtype))


def enlarging_gradient(x, **options):
    size = (8 * x.shape[1], 8 * x.shape[2])
    backward = jax.vjp(lambda x: jaxops.resize(x, size, method="nearest", **options), x)[1]
    return backward(jnp.ones((len(x), *size, x.shape[-1])))


def one_pixel_gradient(x, **options):
    return jax.vjp(lambda x: jaxops.resize(x, (1, 1), method="nearest", **options), x)[1](x[:, :1, :1])


def max_gradient(x, **options):
    return both_ways(lambda x: jaxops.max_pool(x, 2, 2, **options), x)


# The call, its input, and the platforms on which it takes a kernel.
CALLS = [
    (partial(jaxops.normalize, mean=3, std=2), (2, 9, 9, 3), np.float32, ""),
    (jaxops.preprocess, (2, 9, 9, 3), np.uint8, "cpu"),
    (jaxops.preprocess, (2, 9, 9, 64), np.uint8, ""),
    (jaxops.to_tensor, (2, 9, 9, 21), np.uint8, "cuda"),
    (partial(jaxops.preprocess, size=(30, 30)), (2, 70, 70, 3), np.uint8, "cpu cuda"),
    (partial(jaxops.preprocess, size=(30, 30), antialias=False), (2, 70, 70, 3), np.uint8, "cpu"),
    (partial(jaxops.preprocess, size=(9, 9), method="nearest"), (2, 70, 70, 3), np.uint8, "cpu"),
    (partial(jaxops.preprocess, size=(9, 9), method="nearest"), (2, 70, 70, 3), np.float32, ""),
    (partial(jaxops.preprocess, size=(9, 9), antialias=False), (2, 70, 70, 3), np.float32, ""),
    (partial(jaxops.preprocess, size=(4, 4), antialias=False), (2, 70, 70, 3), np.uint8, ""),
    (partial(jaxops.letterbox, size=(30, 60), antialias=False), (2, 70, 70, 3), np.uint8, "cpu"),
    (partial(jaxops.preprocess, size=(30, 30)), (2, 40, 40, 3), np.uint8, "cpu"),
    (partial(jaxops.preprocess, size=(9, 30)), (2, 40, 40, 3), np.uint8, "cpu cuda"),
    (partial(jaxops.preprocess, size=(9, 9)), (2, 12, 12, 3), np.uint8, "cpu"),
    (partial(jaxops.adaptive_avg_pool, output_size=1), (2, 40, 40, 8), np.float32, "cpu"),
    (partial(jaxops.adaptive_max_pool, output_size=1), (2, 9, 9, 8), np.float32, "cpu"),
    (partial(jaxops.avg_pool, window_shape=3, strides=1), (2, 9, 9, 8), np.float32, "cpu cuda"),
    (partial(jaxops.max_pool, window_shape=2, strides=2), (2, 9, 9, 8), np.float32, "cpu"),
    (partial(jaxops.max_pool, window_shape=2, strides=2, channel_axis=1), (2, 9, 9, 8), np.float32, ""),
    (partial(jaxops.max_pool, window_shape=3, strides=2), (2, 9, 9, 8), jnp.bfloat16, "cpu cuda"),
    (partial(jaxops.roi_align, boxes=[[1, 2, 7.5, 8]], output_size=3, sampling_ratio=2), (9, 9, 1), np.float32, "cuda"),
    (max_gradient, (2, 9, 9, 8), np.float32, "cpu cuda"),
    (unpool, (1, 90, 90, 8), np.float32, "cpu cuda"),
    (rows_gradient, (1, 50, 30), np.float16, "cpu cuda"),
    (rows_gradient, (1, 2, 30), np.float16, "cpu"),
    (rows_gradient, (1, 20, 3), np.float16, ""),
    (rows_gradient, (1, 50, 3), np.float16, "cpu cuda"),
    (enlarging_gradient, (2, 6, 6, 5), np.float32, "cpu cuda"),
    (enlarging_gradient, (2, 2, 2, 1), np.float32, "cpu"),
    (one_pixel_gradient, (2, 40, 40, 3), np.float32, ""),
]


@pytest.mark.parametrize("platform", jaxops.build_info().platforms)
@pytest.mark.parametrize(("function", "shape", "dtype", "platforms"), CALLS)
def test_choice(function, shape, dtype, platforms, platform):
    def has_kernel(**options):
        traced = jax.jit(partial(function, **options)).trace(jax.ShapeDtypeStruct(shape, dtype))
        return "@jaxops_" in traced.lower(lowering_platforms=(platform,)).as_text()

    assert has_kernel() == (platform in platforms)
    assert has_kernel(implementation="native")


@pytest.mark.parametrize(("function", "shape", "dtype", "platforms"), CALLS)
def test_results(function, shape, dtype, platforms, kernel):
    x = np.random.default_rng(0).integers(0, 99, shape).astype(dtype)
    found, expected = (jax.tree.leaves(function(x, implementation=name)) for name in (None, kernel))
    for a, b in zip(found, expected, strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(a.astype(float), b.astype(float), rtol=1e-5, atol=1e-6)
