"""Seeded random matrices and windows, against SciPy and NumPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
import slicing_reference as reference
from slicing_reference import Untidy, assert_same

DTYPES = [np.float32, jnp.bfloat16, np.float16, np.float64, np.int8, np.uint16, np.int32, np.int64, bool]
DTYPES += [np.complex64, np.complex128]


def check(untidy, function, positions, cells, rng):
    """The values and the gradient, for CSR and dense input."""
    dense = untidy.dense()
    expected = reference.gather(dense, cells)
    cotangent = rng.integers(-3, 4, expected.shape).astype(dense.dtype)
    for matrix in (untidy.csr, dense):
        assert_same(jax.jit(function)(matrix, positions), expected)
        if jnp.issubdtype(dense.dtype, np.inexact):
            sums = reference.scatter(dense.shape, cells, cotangent)
            found = reference.gradient(function, matrix, positions, cotangent)
            assert_same(found, sums if matrix is dense else untidy.at_slots(sums))


def check_windows(untidy, starts, size, implementation, rng):
    function = functools.partial(jaxops.slice_matrix, size=size, implementation=implementation)
    check(untidy, function, np.int32(starts), reference.window_cells(untidy.shape, starts, size), rng)


def check_rows(untidy, rows, implementation, rng):
    function = functools.partial(jaxops.take_rows, implementation=implementation)
    check(untidy, function, np.int32(rows), reference.row_cells(untidy.shape, rows), rng)


@pytest.mark.parametrize("seed", range(22))
def test_random_problems(seed, implementation, x64):
    rng = np.random.default_rng(seed)
    shape = tuple(int(side) for side in np.exp(rng.uniform(0, [5, 7])))
    lengths = rng.geometric(1 / rng.choice([1.5, 8, 70]), shape[0]) - 1
    untidy = Untidy.random(rng, shape, lengths, DTYPES[seed % 11], [np.int32, np.int64][seed % 2])
    batch = [(), (3,), (2, 5)][seed % 3]
    size = tuple(int(rng.integers(1, side + 3)) for side in shape)
    starts = rng.integers(-2, np.maximum(np.subtract(shape, size), 0) + 3, (*batch, 2))
    check_windows(untidy, starts, size, implementation, rng)
    check_rows(untidy, rng.integers(-2, shape[0] + 1, (*batch, rng.integers(1, 50))), implementation, rng)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64, np.complex128])
def test_dense_copies_at_every_alignment(dtype, kernel, x64):
    dense = np.random.default_rng(0).integers(1, 250, (7, 1141)).astype(dtype)
    starts = np.stack([np.arange(-4, 36) % 5, np.arange(-4, 36)], -1)
    for width in (1, 2, 3, 5, 9, 16, 17, 33, 70, 1111, 1141):
        function = jax.jit(functools.partial(jaxops.slice_matrix, size=(3, width), implementation=kernel))
        assert_same(
            function(dense, starts), reference.gather(dense, reference.window_cells((7, 1141), starts, (3, width)))
        )


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.uint8, bool, np.complex64])
@pytest.mark.parametrize("columns", [40, 150_001])
def test_rows_that_hold_most_entries(columns, dtype, implementation):
    rng = np.random.default_rng(columns)
    lengths = rng.integers(0, 9, 30)
    lengths[[4, 17, 18]] = 200_000, 9_000, 700
    untidy = Untidy.random(rng, (30, columns), lengths, dtype)
    check_windows(untidy, [[2, 3], [-1, -7]], (18, columns // 2), implementation, rng)
    check_rows(untidy, [4, 3, 17, 4, -1, 18], implementation, rng)


@pytest.mark.parametrize(
    ("shape", "length", "size"),
    [((60_000, 3), 2, (59_000, 2)), ((3, 700_001), 5_000, (1, 690_000)), ((900, 9_001), 300, (850, 8_200))],
)
def test_many_tiles(shape, length, size, kernel):
    rng = np.random.default_rng(0)
    untidy = Untidy.random(rng, shape, rng.integers(0, 2 * length, shape[0]))
    check_windows(untidy, [1, 1], size, kernel, rng)
    check_rows(untidy, rng.integers(-1, shape[0], size[0]), kernel, rng)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
@pytest.mark.parametrize(
    ("shape", "count"), [((2, 9, 3), 9000), ((3000, 61), 40), ((700, 99), 5000), ((5, 40_001), 30)]
)
def test_dense_gradients_of_half_types_are_rounded_once(shape, count, dtype, implementation):
    rng = np.random.default_rng(0)
    rows = rng.integers(-1, shape[-2], count)
    cotangent = rng.integers(1, 9, (*shape[:-2], count, shape[-1]))
    sums = np.zeros((*shape[:-2], shape[-2] + 1, shape[-1]))
    np.add.at(sums, (..., rows, slice(None)), cotangent)
    _, backward = jax.vjp(lambda x: jaxops.take_rows(x, rows, implementation=implementation), np.zeros(shape, dtype))
    assert_same(backward(cotangent.astype(dtype))[0], sums[..., :-1, :].astype(dtype))


@pytest.mark.parametrize("seed", range(4))
def test_corrupt_pointers_and_indices(seed, implementation, x64):
    """Gives some result, which for the rows whose pointers are sound is the right one."""
    rng = np.random.default_rng(seed)
    untidy = Untidy.random(rng, (40, 24), 300, index_dtype=[np.int32, np.int64][seed % 2])
    limits = np.iinfo(untidy.indptr.dtype)
    hostile = [limits.min, limits.min + 1, -1, 0, 7, untidy.data.size, untidy.data.size + 1, limits.max]
    untidy.indices[::7] = rng.choice(hostile, untidy.indices[::7].size)
    sound = untidy.dense()[:20]
    untidy.indptr[21:] = rng.choice(hostile, 20)

    @jax.jit
    def run(matrix):
        def results(data):
            m = reference.with_data(matrix, data)
            return (
                jaxops.slice_matrix(m, (0, 0), (40, 24), implementation=implementation),
                jaxops.take_rows(m, np.arange(40), implementation=implementation),
                jaxops.sparse_max_pool(m, (2, 3, 4), (1, 1), implementation=implementation),
            )

        found, backward = jax.vjp(results, matrix.data)
        return found, backward(found)

    found, (gradient,) = run(untidy.csr)
    for result in found:
        assert_same(result.reshape(40, 24)[:20], sound)
    assert all(np.isfinite(x).all() for x in (*found, gradient))


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64, np.int8])
def test_extreme_traced_positions(dtype, implementation, x64):
    untidy = Untidy.random(np.random.default_rng(0), (5, 6), 9)
    limits = np.iinfo(dtype)
    far = np.array([limits.max, limits.max - 1, limits.min or 99, limits.min + 1 if limits.min else 98], dtype)
    starts = np.concatenate([np.stack([far, far], -1), np.stack([far, 0 * far], -1), np.stack([0 * far, far], -1)])
    window = functools.partial(jaxops.slice_matrix, size=(4, 4), implementation=implementation)
    for matrix in (untidy.csr, untidy.dense()):
        assert not jax.jit(window)(matrix, starts).any()
        assert not jax.jit(functools.partial(jaxops.take_rows, implementation=implementation))(matrix, far).any()
        assert not reference.gradient(window, matrix, starts, np.ones((12, 4, 4), np.float32)).any()
        one_gradient = functools.partial(reference.gradient, window, matrix, cotangent=np.ones((4, 4), np.float32))
        assert not jax.vmap(one_gradient)(starts).any()


def test_columns_past_int32(implementation, x64):
    matrix = jaxops.CSR([1.0, 2.0, 3.0, 4.0], [2**32 + 1, 1, 2**40, 2**32], [0, 4], (1, 2**40))
    found = jaxops.slice_matrix(matrix, [[0, 2**32], [0, 0], [0, 2**40 - 2]], (1, 2), implementation=implementation)
    assert found.tolist() == [[[4, 1]], [[0, 2]], [[0, 0]]]
    narrow = jaxops.CSR([1.0, 2.0] * 20, np.int32([-1, 1] * 20), np.int32([0, 40]), (1, 2**40))
    found = jaxops.slice_matrix(narrow, [[0, 2**32 - 1], [0, 2**32], [0, 0]], (1, 2), implementation=implementation)
    assert found.tolist() == [[[0, 0]], [[0, 0]], [[0, 40]]]


def test_a_result_that_outgrows_the_cache(kernel):
    dense = np.random.default_rng(0).integers(0, 256, (1300, 21_001), np.uint8)
    assert_same(jaxops.slice_matrix(dense, (1, 5), (1299, 20_003), implementation=kernel), dense[1:, 5:20_008])
    rows = np.arange(220_000) % 1300
    assert_same(jaxops.take_rows(dense[:, :128], rows, implementation=kernel), dense[rows, :128])

    rng = np.random.default_rng(0)
    untidy = Untidy.random(rng, (1300, 10_001), rng.integers(0, 200, 1300), jnp.bfloat16)
    window = jax.jit(functools.partial(jaxops.slice_matrix, size=(1299, 10_001), implementation=kernel))
    assert_same(window(untidy.csr, (1, -3)), np.pad(untidy.dense(), ((0, 0), (3, 0)))[1:, :-3])


@pytest.mark.large
def test_offsets_past_int32(kernel):
    matrix = jaxops.CSR(np.uint8([3, 7]), [0, 2**20 - 1], [0, *[1] * 2048, 2], (2049, 2**20))
    dense = jaxops.slice_matrix(matrix, (0, 0), matrix.shape, implementation=kernel)
    assert jaxops.slice_matrix(dense, (2047, 2**20 - 2), (2, 2), implementation=kernel).tolist() == [[0, 0], [0, 7]]
    assert jaxops.take_rows(dense, [2048, 0, 1000], implementation=kernel).sum(-1).tolist() == [7, 3, 0]
