"""`sparse_max_pool`, against the reference for dense images."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental import sparse
from jax.test_util import check_grads

import jaxops
import slicing_reference
from slicing_reference import Untidy, assert_same, with_data


def reference(images, taps, strides, pads, relu, cotangent_of):
    """The maxima, a cotangent for them, and the images' gradient."""
    padding = ((0, 0), (0, 0), *pads)
    cells = np.pad(np.arange(images.size).reshape(images.shape), padding, constant_values=-1)
    view = np.lib.stride_tricks.sliding_window_view(cells, taps, (2, 3))[:, :, :: strides[0], :: strides[1]]
    view = view.reshape(*view.shape[:4], -1)
    values = np.append(images.astype(np.float64), -np.inf)
    winners = np.take_along_axis(view, values[view].argmax(-1)[..., None], -1)[..., 0]
    best, cotangent = values[winners], cotangent_of(winners.shape)
    gradient = np.bincount(winners.ravel(), np.where(best > 0 if relu else True, cotangent, 0).ravel(), images.size)
    return (np.maximum(best, 0) if relu else best), cotangent, gradient.reshape(len(images), -1)


def check(untidy, image, taps, strides, pads, relu, implementation):
    dtype, rng = untidy.data.dtype, np.random.default_rng(0)
    images = untidy.dense().reshape(-1, *image)
    best, cotangent, sums = reference(images, taps, strides, pads, relu, functools.partial(rng.integers, -2, 3))

    def pool(matrix, _=None):
        return jaxops.sparse_max_pool(matrix, image, taps, strides, pads, relu=relu, implementation=implementation)

    assert_same(pool(untidy.csr), best.astype(dtype))
    if jnp.issubdtype(dtype, np.floating):
        found = slicing_reference.gradient(pool, untidy.csr, None, cotangent.astype(dtype))
        assert_same(found, untidy.at_slots(sums).astype(dtype))


@pytest.mark.parametrize("seed", range(20))
def test_random_problems(seed, implementation, x64):
    rng = np.random.default_rng(seed)
    taps, strides = (tuple(rng.integers(1, 5, 2).tolist()) for _ in range(2))
    image = (int(rng.integers(1, 5)), *(rng.integers(taps, [20, 40]).tolist()))
    pads = [tuple(rng.integers(0, count, 2).tolist()) for count in taps]
    rows, columns = int(rng.integers(1, 30)), int(np.prod(image))
    dtype = [np.float32, jnp.bfloat16, np.float64, np.float16, np.int8][seed % 5]
    lengths = rng.integers(0, columns * rng.choice([0.1, 1, 4]) + 1, rows)
    untidy = Untidy.random(rng, (rows, columns), lengths, dtype, [np.int32, np.int64][seed % 2])
    if dtype != np.int8 and seed % 3 == 0:
        untidy.data[::50] = np.nan
    check(untidy, image, taps, strides, pads, seed % 4 < 2, implementation)


@pytest.mark.parametrize(
    ("rows", "image", "taps", "strides"),
    [
        (3000, (1, 9, 10), (2, 2), (2, 2)),  # Several rows in a tile.
        (401, (5, 19, 23), (3, 3), (2, 2)),  # Tiles that straddle rows.
        (3, (2, 201, 301), (3, 2), (2, 1)),  # Bands of a plane.
        (2, (1, 40, 2000), (2, 2), (7, 9)),  # Bands with gaps between them.
        (37, (2, 100, 130), (20, 15), (17, 19)),  # This and the next go by blocks of rows.
        (5, (1, 20, 9000), (2, 3), (2, 2)),
    ],
)
def test_tiles_and_blocks(rows, image, taps, strides, implementation):
    rng, columns = np.random.default_rng(rows), int(np.prod(image))
    untidy = Untidy.random(rng, (rows, columns), rng.integers(0, columns // 4, rows))
    check(untidy, image, taps, strides, ((1, 1), (1, 0)), rows % 2 == 0, implementation)


def test_implicit_zeros_are_values_and_padding_is_not(implementation):
    def pool(data, relu):
        matrix = jaxops.CSR(data, [0, 1, 3, 4], [0, 4], (1, 5))  # -3, -1, implicit 0, stored 0, -2.
        return jaxops.sparse_max_pool(matrix, (1, 1, 5), (1, 2), 2, "SAME", relu=relu, implementation=implementation)

    data = jnp.array([-3.0, -1.0, 0.0, -2.0])
    assert pool(data, False).ravel().tolist() == [-1, 0, -2]
    assert jax.grad(lambda x: pool(x, False).sum())(data).tolist() == [0, 1, 0, 1]
    assert pool(data, True).ravel().tolist() == [0, 0, 0]
    assert jax.grad(lambda x: pool(x, True).sum())(data).tolist() == [0, 0, 0, 0]


def test_sums_that_round_alike_tie(implementation):
    matrix = jaxops.CSR(np.array([256, 256, 1], jnp.bfloat16), [0, 1, 1], [0, 3], (1, 2))

    def total(data):
        return jaxops.sparse_max_pool(with_data(matrix, data), (1, 1, 2), (1, 2), implementation=implementation).sum()

    assert jax.grad(total)(matrix.data).tolist() == [1, 0, 0]


@pytest.mark.parametrize("dtype", [np.int64, bool])
def test_scipy_counts_and_masks(dtype):
    dense = np.array([[0, 2, 0, 0, 1, 0, 0, 0]]).astype(dtype)
    found = jaxops.sparse_max_pool(scipy.sparse.csr_matrix(dense), (1, 2, 4), 2, 2)
    assert found.ravel().tolist() == [dense.max(), 0]


@pytest.mark.parametrize(
    ("rows", "image", "pooled"),
    [(0, (1, 4, 4), (1, 2, 2)), (2, (0, 4, 4), (0, 2, 2)), (2, (1, 1, 4), (1, 0, 2)), (2, (1, 4, 4), (1, 2, 2))],
)
@pytest.mark.parametrize("slots", [0, 3])
def test_empty_axes(rows, image, pooled, slots, implementation):
    matrix = jaxops.CSR(np.ones(slots), np.zeros(slots, int), [0] * (rows + 1), (rows, int(np.prod(image))))
    found, backward = jax.vjp(
        lambda x: jaxops.sparse_max_pool(with_data(matrix, x), image, 2, 2, implementation=implementation), matrix.data
    )
    assert_same(found, np.zeros((rows, *pooled), np.float32))
    assert_same(backward(found + 1)[0], np.zeros(slots, np.float32))


@pytest.mark.parametrize("taps", [3, 16])
def test_batches_and_derivatives(taps, implementation, x64):
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(2, 3, 2 * 18 * 17)) * (rng.random((2, 3, 2 * 18 * 17)) < 0.1)
    bcsr = sparse.BCSR.fromdense(dense, n_batch=1)
    matrix = jaxops.CSR.from_matrix(bcsr)

    def pool(m):
        return jaxops.sparse_max_pool(m, (2, 18, 17), taps, 2, "SAME", implementation=implementation)

    expected = jaxops.max_pool(dense.reshape(2, 3, 2, 18, 17), taps, 2, "SAME", channel_axis=-3)
    assert_same(pool(bcsr), expected)
    assert_same(jax.vmap(pool)(matrix), expected)
    first = jax.tree.map(lambda x: x[0], matrix)
    assert_same(jax.vmap(lambda scale: pool(with_data(first, scale * first.data)))(np.arange(2.0))[1], expected[0])
    check_grads(
        lambda x: jnp.sin(pool(with_data(matrix, x))), (matrix.data,), order=1 + (implementation == "native"), eps=1e-7
    )


@pytest.mark.parametrize(("batch", "rows", "taps"), [((), 8192, 4), ((), 8192, 20), ((128,), 64, 20)])
def test_memory_follows_a_block_of_rows(batch, rows, taps, implementation):
    image = (16, 60, 60)
    matrix = jaxops.CSR(np.ones((*batch, rows)), np.zeros(rows, int), np.arange(rows + 1), (rows, int(np.prod(image))))

    def total(data, matrix):
        return jaxops.sparse_max_pool(with_data(matrix, data), image, taps, 20, implementation=implementation).sum()

    compiled = jax.jit(jax.value_and_grad(total)).lower(matrix.data, matrix).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * np.prod(matrix.shape) / 4
