"""The worst values in every traced argument at once. These matter most under the sanitizers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from stored_programs import both_ways

FLOATS = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-40, -0.0, 0, 2.0**31, -(2.0**31), 2.0**24, 1e9, 1e-20, -1, 0.5]
INTEGERS = [-(2**31), 1 - 2**31, 2**31 - 1, 2**31 - 2, 2**30, -(2**30), 2**20, 2**16, -2, -1, 0, 1]
DRAWS = 12


def hostile(rng, spec, share):
    """An array for a `spec` such as "f2x4", in which that `share` of the values are hostile."""
    shape = tuple(int(size) for size in spec[1:].split("x") if size)
    if spec[0] in "b?":
        return rng.integers(256 if spec[0] == "b" else 2, size=shape).astype(np.uint8 if spec[0] == "b" else bool)
    usual = rng.uniform(0, 30 if shape else 1, shape)
    values = np.where(rng.random(shape) < share, rng.choice(INTEGERS if spec[0] == "i" else FLOATS, shape), usual)
    return values.astype({"i": np.int32, "f": np.float32, "h": jnp.bfloat16}[spec[0]])


def hard_nms(boxes, scores, many, classes, valid, iou, least, **options):
    return (
        jaxops.nms(boxes, scores, iou, classes=classes, valid=valid, score_threshold=least, **options).indices,
        jaxops.multiclass_nms(boxes, many, iou, valid=valid, score_threshold=least, max_output=50, **options).indices,
        jaxops.box_nms(jnp.concatenate([many, boxes], -1), iou, least, id_index=0, **options),
    )


def soft_nms(boxes, scores, classes, valid, sigma, least, **options):
    found = jaxops.soft_nms(
        boxes, scores, sigma=sigma, classes=classes, valid=valid, score_threshold=least, max_output=40, **options
    )
    return found.indices, found.count, found.scores


def roi_align(features, boxes, valid, **options):
    pyramid = functools.partial(jaxops.multiscale_roi_align, spatial_scales=(1, 0.5), canonical_size=200, **options)
    return (
        both_ways(lambda x: jaxops.roi_align(x, boxes, 3, valid=valid, **options), features),
        both_ways(lambda x: jaxops.roi_align(x, boxes, 2, sampling_ratio=2, channel_axis=-3, **options), features),
        both_ways(lambda x: pyramid([x, x[:, ::2, ::2]], boxes, 2, aligned=False), features),
    )


def filtered_images(images, floats, crop, flip, fill, mean, std, **options):
    options |= {"mean": mean, "std": std}
    return (
        jaxops.preprocess(images, (9, 40), crop=crop, flip=flip, method="lanczos3", **options),
        both_ways(lambda x: jaxops.preprocess(x, (30, 7), crop=crop, flip=flip, **options), floats),
        both_ways(lambda x: jaxops.letterbox(x, (12, 12), crop=crop, fill=fill, method="cubic", **options)[0], floats),
        jaxops.letterbox(images, (40, 12), crop=crop, fill=fill, method="nearest", **options)[0],
        both_ways(lambda x: jaxops.normalize(x, **options), floats),
        jaxops.to_tensor(floats, implementation=options["implementation"]),
    )


def nearest_pixels(images, crop, flip, **options):
    return jaxops.resize(images, (9, 40), crop=crop, flip=flip, method="nearest", **options)


def maxima(x, indices, **options):
    return (
        jaxops.max_pool(x, 3, 2, 1, return_indices=True, **options)[1],
        jaxops.adaptive_max_pool(x, (2, 5), return_indices=True, channel_axis=1, **options)[1],
        both_ways(lambda x: jaxops.max_unpool(x, indices, (4, 7), **options), x),
    )


def pooled_sums(x, **options):
    return [
        both_ways(lambda x, pool=pool: pool(x, 3, 1, 1, **options), x) for pool in (jaxops.max_pool, jaxops.avg_pool)
    ]


def dense_slices(matrix, starts, **options):
    return jaxops.slice_matrix(matrix, starts, (5, 9), **options), jaxops.take_rows(matrix, starts, **options)


def sliced_sums(dense, data, indices, indptr, starts, **options):
    def csr(data):
        return jaxops.CSR(data, indices, indptr, (20, 24))

    return (
        both_ways(lambda x: dense_slices(x, starts, **options), dense),
        both_ways(lambda x: dense_slices(csr(x), starts, **options), data),
        both_ways(lambda x: jaxops.sparse_max_pool(csr(x), (2, 3, 4), 2, 1, **options), data),
    )


# Whether plain JAX must give the very same, the function, and its arguments.
CALLS = [
    (True, hard_nms, "f2x300x4 f2x300 f2x300x2 i2x300 ?2x300 f f"),
    (True, hard_nms, "f1x4500x4 f1x4500 f1x4500x2 i1x4500 ?1x4500 f f"),
    (False, soft_nms, "f2x700x4 f2x700 i2x700 ?2x700 f f"),
    (False, roi_align, "f2x9x11x3 f2x40x4 ?2x40"),
    (False, roi_align, "h1x30x20x64 f1x40x4 ?1x40"),
    (False, filtered_images, "b6x23x31x3 f6x23x31x3 i6x4 ?6 f3 f3 f6x3"),
    (True, nearest_pixels, "b6x23x31x3 i6x4 ?6"),
    (True, maxima, "f2x13x17x20 i2x13x17x20"),
    (False, pooled_sums, "h2x13x17x20"),
    (True, dense_slices, "f20x24 i30x2"),
    (False, sliced_sums, "f20x24 f90 i90 i21 i30x2"),
    (False, sliced_sums, "h20x24 h90 i90 i21 i30x2"),
]


@pytest.mark.parametrize(("is_exact", "function", "specs"), CALLS)
def test_results_are_defined(is_exact, function, specs, kernel):
    rng = np.random.default_rng(0)
    ours, plain = (jax.jit(functools.partial(function, implementation=name)) for name in (kernel, "xla"))
    draws = [[hostile(rng, spec, share) for spec in specs.split()] for share in np.geomspace(0.01, 1, DRAWS)]
    # In between, other draws reuse the memory, so a value left unwritten would differ.
    for inputs, first in zip(draws, [jax.tree.map(np.array, ours(*inputs)) for inputs in draws], strict=True):
        again = (plain if is_exact else ours)(*inputs)
        for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(again), strict=True):
            a, b = (np.asarray(x).astype(np.float64) for x in (a, b))
            if is_exact or jax.config.jax_default_device.platform == "cpu":
                np.testing.assert_allclose(a, b, rtol=0, atol=1e-37)  # Subnormals may count as zero.
            else:  # Atomic additions come in any order, which decides what overflows or cancels.
                assert np.isclose(a, b, rtol=0.02, equal_nan=True).mean() > 0.9
