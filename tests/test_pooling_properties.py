"""Values, indices and gradients against NumPy, on random and on chosen geometries."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
import pooling_reference as reference
from pooling_reference import Geometry, random_geometry, tied_values

TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 2e-5, "float64": 1e-12}


def assert_close(found, expected, dtype):
    assert found.dtype == dtype and found.shape == expected.shape
    tolerance = TOLERANCES[found.dtype.name]
    np.testing.assert_allclose(np.asarray(found, np.float64), expected, rtol=tolerance, atol=tolerance)


def check_max(geometry, rng, implementation, dtype=np.float32):
    x, cotangent = tied_values(rng, geometry.shape, dtype), rng.integers(-3, 4, geometry.pooled_shape).astype(dtype)
    options = {"implementation": implementation}
    if not geometry.output_size:
        options["relu"] = rng.random() < 0.4
    best, indices, gradient = reference.max_pool(geometry, x, cotangent, options.get("relu"))

    @jax.jit
    def run(x, cotangent):
        results = geometry.call("max", x, **options), geometry.call("max", x, return_indices=True, **options)
        if not jnp.issubdtype(dtype, np.floating):
            return *results, None
        return *results, jax.vjp(lambda x: geometry.call("max", x, **options), x)[1](cotangent)[0]

    alone, (found, found_indices), found_gradient = run(x, cotangent)
    assert alone.dtype == found.dtype == dtype and found_indices.dtype == np.int32
    np.testing.assert_array_equal(np.asarray(alone, np.float64), best)
    np.testing.assert_array_equal(np.asarray(found, np.float64), best)
    np.testing.assert_array_equal(found_indices, indices)
    if found_gradient is not None:
        assert_close(found_gradient, gradient, dtype)


def check_avg(geometry, rng, implementation, dtype=np.float32):
    x, cotangent = (rng.normal(size=shape).astype(dtype) for shape in (geometry.shape, geometry.pooled_shape))
    options = {} if geometry.output_size else {"count_include_pad": rng.random() < 0.5}
    means, gradient = reference.avg_pool(geometry, x, cotangent, **options)

    @jax.jit
    def run(x, cotangent):
        found, backward = jax.vjp(lambda x: geometry.call("avg", x, implementation=implementation, **options), x)
        return found, backward(cotangent)[0]

    for found, expected in zip(run(x, cotangent), (means, gradient), strict=True):
        assert_close(found, expected, dtype)


@pytest.mark.parametrize("check", [check_max, check_avg])
@pytest.mark.parametrize("seed", range(40))
def test_random_geometries(seed, check, implementation):
    rng = np.random.default_rng(seed)
    check(random_geometry(rng), rng, implementation)


@pytest.mark.parametrize("check", [check_max, check_avg])
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, np.float64])
@pytest.mark.parametrize("seed", range(100, 104))
def test_other_floats(seed, dtype, check, implementation, x64):
    rng = np.random.default_rng([seed, np.dtype(dtype).num])
    check(random_geometry(rng), rng, implementation, dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("seed", range(200, 204))
def test_bytes(seed, dtype, implementation):
    rng = np.random.default_rng(seed)
    check_max(random_geometry(rng), rng, implementation, dtype)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, np.int8, np.uint8])
@pytest.mark.parametrize("seed", range(3))
def test_small_types_with_many_channels(seed, dtype, kernel):
    check_max(
        Geometry(2, (9, 8), 36 + seed, (3, 2), (2, 1), ((1, 1), (1, 0))), np.random.default_rng(seed), kernel, dtype
    )


@pytest.mark.parametrize("dtype", [bool, np.int16, np.uint16, np.int32, np.uint32, np.int64])
def test_other_integers(dtype, x64):
    rng = np.random.default_rng(np.dtype(dtype).num)
    check_max(random_geometry(rng), rng, None, dtype)
    check_max(Geometry(2, (7, 20), 3, output_size=(3, 7)), rng, None, dtype)


SAME = ((1, 1), (1, 1))
# Each is large or odd enough to take a path that random geometries seldom do.
CHOSEN = {
    "tiles of rows": Geometry(1, (90, 70), 40, (3, 3), (2, 2), SAME),
    "tiles of channels": Geometry(1, (14, 14), 420, (13, 13), padding=((6, 6), (6, 6))),
    "tiles of planes": Geometry(3, (9, 9), 333, (3, 3), (2, 2), SAME, planar=True),
    "tiles of a row": Geometry(1, (9000,), 3, (5,), (2,), ((2, 2),)),
    "tiles in depth": Geometry(1, (20, 12, 12), 32, (3, 3, 3), padding=(*SAME, (1, 1))),
    "one large plane": Geometry(1, (150, 170), 1, (2, 3), (2, 1), ceil_mode=True),
    "gaps between windows": Geometry(1, (120, 40), 36, (2, 2), (70, 9)),
    "long strides, one channel": Geometry(3, (4, 200), 1, (2, 30), (1, 17), SAME),
    "stride 2, one channel": Geometry(2, (9, 77), 1, (3, 5), (2, 2), ((1, 1), (3, 2)), ceil_mode=True),
    "stride 2, tiles of a row": Geometry(1, (50001,), 1, (3,), (2,), ((1, 1),)),
    "stride 1, few channels": Geometry(2, (9, 45), 3, (2, 3), padding=((0, 1), (2, 3)), dilation=(1, 2)),
    "mostly padding": Geometry(2, (3, 4), 2, (2, 70), padding=((0, 0), (69, 69))),
    "255 taps": Geometry(2, (19, 18), 4, (17, 15), padding=SAME),
    "256 taps": Geometry(2, (19, 18), 4, (16, 16), padding=SAME),
    "tall windows": Geometry(1, (130, 4), 8, (100, 2), padding=SAME),
    "fairly tall windows": Geometry(1, (60, 4), 8, (40, 2), padding=SAME),
    "long windows": Geometry(2, (700,), 3, (300,), (7,), ((100, 299),)),
    "long windows, many channels": Geometry(2, (400,), 44, (260,), (20,), ((9, 0),)),
    "long dilated windows": Geometry(2, (900,), 2, (5,), (6,), ((150, 10),), (100,)),
    "long overlapping windows": Geometry(2, (900,), 1, (200,), (3,), ((10, 0),)),
    "stride and dilation with no common factor": Geometry(1, (3000,), 16, (4,), (35,), ((7, 0),), (513,)),
    "stride and dilation with one": Geometry(1, (90, 80), 4, (3, 4), (6, 10), ((5, 0), (3, 9)), (21, 4)),
    "very long window": Geometry(1, (20000,), 1, output_size=(2,)),
    "global": Geometry(3, (7, 7), 100, output_size=(1, 1)),
    "global, channels first": Geometry(3, (7, 7), 50, output_size=(1, 1), planar=True),
    "global, two passes": Geometry(2, (30, 40), 12, output_size=(1, 1)),
    "global, three passes": Geometry(2, (9, 8, 17), 3, output_size=(1, 1, 1), planar=True),
    "only the first axis": Geometry(2, (9, 5), 3, (3, 1), (2, 1)),
    "only the middle axis": Geometry(2, (3, 9, 5), 3, (1, 3, 1)),
    "all but the middle axis": Geometry(2, (5, 3, 5), 4, (2, 1, 3)),
    "no axis": Geometry(2, (4, 5), 3, (1, 1)),
    "more windows than cells": Geometry(2, (3, 2), 8, output_size=(11, 7)),
    "far more windows than cells": Geometry(1, (3, 2), 35, output_size=(60, 45)),
    "overlapping windows, many channels": Geometry(2, (17, 19), 88, (5, 7), padding=((4, 1), (2, 6))),
    "overlapping strided windows": Geometry(2, (31, 23), 70, (9, 7), (2, 2), ((4, 4), (3, 0)), ceil_mode=True),
    "small windows, every width of vector": Geometry(2, (5, 6), 119, (2, 3), (1, 2), SAME, (3, 1)),
    "stride 2, one channel, dilated": Geometry(3, (5, 131), 1, (2, 3), (1, 2), ((1, 0), (5, 4)), (1, 3)),
    "strided rows, few channels": Geometry(2, (150, 61), 3, (4, 3), (3, 2), ((3, 2), (1, 1)), (2, 1), ceil_mode=True),
    "fewer windows than a chunk": Geometry(1, (57,), 1, (2,), padding=((1, 0),)),
}


@pytest.mark.parametrize("check", [check_max, check_avg])
@pytest.mark.parametrize("name", CHOSEN)
def test_chosen_geometries(name, check, implementation):
    check(CHOSEN[name], np.random.default_rng(list(CHOSEN).index(name)), implementation)


@pytest.mark.parametrize("check", [check_max, check_avg])
@pytest.mark.parametrize(
    ("planes", "windows", "taps", "dtype"),
    [
        (1, 1, 3, np.float32),
        (16, 1, 9, jnp.bfloat16),
        (37, 1, 16, np.float16),
        (3, 11, 17, np.float64),
        (2, 700, 49, np.float32),
        (300, 1, 255, jnp.bfloat16),
        (19, 1, 1001, np.float32),
    ],
)
def test_windows_end_to_end(planes, windows, taps, dtype, check, kernel, x64):
    geometry = Geometry(1, (windows * taps,), planes, (taps,), (taps,), planar=True)
    check(geometry, np.random.default_rng(taps), kernel, dtype)


@pytest.mark.parametrize("pool", [jaxops.adaptive_max_pool, jaxops.adaptive_avg_pool])
def test_a_plane_does_not_reach_its_neighbours(pool, kernel):
    x = np.ones((1, 40, 3, 3), np.float32)
    x[0, ::2, 0, 0] = np.nan
    found = pool(x, 1, channel_axis=1, implementation=kernel)
    np.testing.assert_allclose(found.ravel(), [np.nan, 1] * 20, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_maxima_larger_than_the_cache(dtype, kernel):
    geometry = Geometry(56 // np.dtype(dtype).itemsize, (64, 64), 128, (3, 3), (2, 2), SAME)
    check_max(geometry, np.random.default_rng(0), kernel, dtype)


@pytest.mark.parametrize("name", ["global, two passes", "256 taps"])
def test_half_types_are_not_rounded_between_passes(name, implementation):
    geometry = CHOSEN[name]
    x = np.random.default_rng(0).normal(size=geometry.shape).astype(jnp.bfloat16)

    def mean_and_gradient(x):
        mean, backward = jax.vjp(lambda x: geometry.call("avg", x, implementation=implementation), x)
        return mean, backward(mean.astype(jnp.bfloat16).astype(x.dtype))[0]

    for half, full in zip(mean_and_gradient(x), mean_and_gradient(x.astype(np.float32)), strict=True):
        assert np.mean(np.asarray(half) == np.asarray(full).astype(jnp.bfloat16)) > 0.99


@pytest.mark.parametrize("seed", range(12))
def test_unpool(seed, implementation, x64):
    rng = np.random.default_rng(seed)
    rank, planar = seed % 3 + 1, seed % 2
    shape, cells = (2, *rng.integers(1, 7, rank), rng.choice([1, 3, 70])), tuple(rng.integers(1, 8, rank))
    x = rng.integers(1, 100, shape).astype([np.float32, np.float64, jnp.bfloat16, np.int8][seed // 3])
    indices = rng.integers(-2, np.prod(cells) + 2, shape)
    cotangent = rng.integers(1, 100, (2, *cells, shape[-1])).astype(x.dtype)

    expected, gradient, winners = np.zeros_like(cotangent), np.zeros_like(x), {}
    for position in np.ndindex(shape):
        if 0 <= indices[position] < np.prod(cells):
            winners[position[0], *np.unravel_index(indices[position], cells), position[-1]] = position
    for cell, position in winners.items():
        expected[cell], gradient[position] = x[position], cotangent[cell]

    def unpool(x):
        axis = 1 if planar else -1
        moved = [jnp.moveaxis(y, -1, axis) for y in (x, indices)]
        return jnp.moveaxis(
            jaxops.max_unpool(*moved, cells, channel_axis=axis, implementation=implementation), axis, -1
        )

    np.testing.assert_array_equal(unpool(x), expected, strict=True)
    if x.dtype != np.int8:
        np.testing.assert_array_equal(jax.vjp(unpool, x)[1](cotangent)[0], gradient, strict=True)


def anywhere(rng, shape, cells):
    return rng.integers(-5, cells + 5, shape)


def nearby(rng, shape, cells):
    """As from overlapping windows, with some that name no cell."""
    indices = np.linspace(0, cells, shape[1], dtype=int)[None, :, None] + rng.integers(-40, 40, shape)
    return np.where(rng.random(shape) < 0.01, -1, indices)


def one_stray(rng, shape, cells):
    indices = nearby(rng, shape, cells)
    indices[-1, -1, -1] = indices[-1, 0, -1] = 7
    return indices


def half_reversed(rng, shape, cells):
    """Neighbours are near each other, but half the cells are named twice from far apart, and the rest never."""
    return np.abs(nearby(rng, shape, cells) - cells // 2)


UNPOOLINGS = {
    "planes in a tile": (2500, 9, 30, 3, anywhere),
    "groups of channels": (3, 700, 1000, 70, anywhere),
    "ranges of cells": (2, 9000, 30_001, 1, anywhere),
    "both": (2, 4000, 5001, 11, anywhere),
    "too many tiles for a small job": (1, 5003, 20_001, 37, nearby),
    "too many values for tiles": (2, 5000, 2001, 3, anywhere),
    "surveyed": (6, 5003, 20_001, 37, nearby),
    "surveyed in one channel": (30, 40_001, 160_000, 1, nearby),
    "surveyed with few values": (1, 3, 20_001, 300, nearby),
    "surveyed and scattered": (3, 300_000, 700_000, 3, anywhere),
    "surveyed with a stray": (6, 5003, 20_001, 37, one_stray),
    "surveyed with long spans": (6, 9003, 20_001, 37, half_reversed),
}


@pytest.mark.parametrize(("planes", "values", "cells", "channels", "draw"), UNPOOLINGS.values(), ids=UNPOOLINGS)
def test_unpool_of_many_tiles(planes, values, cells, channels, draw, kernel):
    rng = np.random.default_rng(0)
    x, cotangent = (rng.random((planes, size, channels), np.float32) for size in (values, cells))
    indices = draw(rng, x.shape, cells).astype(np.int32)
    plane, position, channel = np.indices(x.shape, sparse=True)
    slots = plane, np.where((indices >= 0) & (indices < cells), indices, cells), channel  # A spare cell for the rest.
    winners = np.full((planes, cells + 1, channels), -1)
    np.maximum.at(winners, slots, position)
    winners[:, cells] = -1

    found, backward = jax.vjp(lambda x: jaxops.max_unpool(x, indices, (cells,), implementation=kernel), x)
    np.testing.assert_array_equal(found, np.where(winners < 0, 0, x[plane, winners, channel])[:, :cells])
    read_back = np.take_along_axis(cotangent, indices.clip(0, cells - 1), 1)
    np.testing.assert_array_equal(backward(cotangent)[0], np.where(winners[slots] == position, read_back, 0))
