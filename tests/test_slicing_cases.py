"""Small inputs with known answers, and input as users bring it."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental import sparse

import jaxops
import slicing_reference as reference
from slicing_reference import assert_same

DENSE = np.float32([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 4, 5]])
SCIPY = scipy.sparse.csr_array(DENSE)


def test_unsorted_columns_and_duplicates(implementation):
    matrix = jaxops.CSR([1, 5, 3], [2, 0, 2], [0, 3], (1, 4))
    assert jaxops.slice_matrix(matrix, (0, 1), (1, 2), implementation=implementation).tolist() == [[0, 4]]


def test_padding_slots_are_not_entries(implementation):
    def row(data):
        return jaxops.take_rows(jaxops.CSR(data, [0, 1, 0], [0, 1, 2], (2, 2)), [1], implementation=implementation)

    data = jnp.array([7.0, 8.0, 9.0])
    assert row(data).tolist() == [[0, 8]]
    assert jax.grad(lambda x: row(x).sum())(data).tolist() == [0, 1, 0]


def test_nan_stays_in_its_cell(implementation):
    matrix = jaxops.CSR([np.nan, np.inf, np.nan, np.nan], [0, 1, 5, 1], [0, 1, 3], (2, 2))
    take = functools.partial(jaxops.take_rows, implementation=implementation)
    assert_same(take(matrix, [1, -1, 0]), np.float32([[0, np.inf], [0, 0], [np.nan, 0]]))
    cotangent = np.float32([[np.nan, 2], [np.nan, np.nan]])
    assert reference.gradient(take, matrix, np.array([1, -1]), cotangent).tolist() == [0, 2, 0, 0]


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
@pytest.mark.parametrize("count", [4096, 2**15])
def test_half_types_add_in_float32(count, dtype, implementation):
    matrix = jaxops.CSR(np.ones(count, dtype), np.ones(count, int), [0, count], (1, 2))
    take = functools.partial(jaxops.take_rows, implementation=implementation)
    assert take(matrix, [0]).tolist() == [[0, count]]
    for one in (jaxops.CSR(np.ones(1, dtype), [0], [0, 1], (1, 1)), np.ones((1, 1), dtype)):
        assert reference.gradient(take, one, np.zeros(count, int), np.ones((count, 1), dtype)).item() == count


def test_a_traced_window_never_shifts(implementation):
    window = jax.jit(lambda m, row: jaxops.slice_matrix(m, (row, -1), (2, 6), implementation=implementation))
    for matrix in (DENSE, jaxops.CSR.from_matrix(SCIPY)):
        assert window(matrix, 2).tolist() == [[0, 3, 0, 4, 5, 0], [0] * 6]
        assert window(matrix, -1).tolist() == [[0] * 6, [0, 0, 1, 0, 2, 0]]


def with_indices(dtype):
    return jaxops.CSR(SCIPY.data, SCIPY.indices.astype(dtype), SCIPY.indptr.astype(dtype), SCIPY.shape)


FORMS = {
    "list": DENSE.tolist,
    "view": lambda: np.asfortranarray(np.repeat(DENSE, 2, 1))[:, ::2],
    "np.matrix": scipy.sparse.csr_matrix(DENSE).todense,
    "csr_array": lambda: SCIPY,
    "float64 csr_matrix": lambda: scipy.sparse.csr_matrix(DENSE, dtype=np.float64),
    "BCSR": lambda: sparse.BCSR.fromdense(DENSE),
    "padded BCSR": lambda: sparse.BCSR.fromdense(DENSE, nse=9),
    "pickled": lambda: pickle.loads(pickle.dumps(with_indices(np.int32))),
    **{np.dtype(dtype).name: functools.partial(with_indices, dtype) for dtype in (np.int64, np.uint32, np.int8)},
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_a_matrix(form, implementation):
    matrix = FORMS[form]()
    assert_same(jaxops.slice_matrix(matrix, (1, 1), (2, 3), implementation=implementation), DENSE[1:, 1:])
    assert_same(jaxops.take_rows(matrix, [2, 0, 2], implementation=implementation), DENSE[[2, 0, 2]])


def test_forms_of_positions():
    for start in ([1, 1], np.uint8([1, 1]), jnp.array([1, 1]), (np.int64(1), jnp.array(1))):
        assert_same(jaxops.slice_matrix(SCIPY, start, np.array([2, 3])), DENSE[1:, 1:])
    mixed = jax.jit(lambda row, column: jaxops.slice_matrix(SCIPY, (row, column), [2, 3]))
    assert_same(mixed(np.uint32(1), np.int8(1)), DENSE[1:, 1:])
    assert not jax.jit(lambda row: jaxops.slice_matrix(SCIPY, (row, 2**32), (2, 3)))(0).any()
    assert_same(jaxops.take_rows(SCIPY, range(2, 0, -1)), DENSE[:0:-1])
    assert_same(jaxops.take_rows(SCIPY, []), DENSE[:0])


def test_wide_indices_do_not_wrap_into_range():
    matrix = jaxops.CSR([1.0, 2.0], np.array([2**32, 1]), np.array([0, 2**32 + 1]), (1, 2))
    assert jax.jit(jaxops.take_rows)(matrix, np.array([0])).tolist() == [[0, 2]]


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (3, 4)])
@pytest.mark.parametrize(("batch", "size"), [((), (2, 2)), ((), (0, 2)), ((2,), (2, 0)), ((0,), (2, 2))])
def test_empty_axes(shape, batch, size, implementation):
    window = functools.partial(jaxops.slice_matrix, size=size, implementation=implementation)
    starts, zeros = np.zeros((*batch, 2), int), np.zeros((*batch, *size), np.float32)
    padded = jaxops.CSR([1.0], [0], [0] * (shape[0] + 1), shape)
    for matrix in (np.zeros(shape, np.float32), jaxops.CSR.from_matrix(scipy.sparse.csr_array(shape)), padded):
        assert_same(jax.jit(window)(matrix, starts), zeros)
        assert_same(reference.gradient(window, matrix, starts, zeros), jnp.zeros_like(reference.values_of(matrix)))
        assert_same(jaxops.take_rows(matrix, [-1], implementation=implementation), np.zeros((1, shape[1]), np.float32))


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.int4])
def test_types_without_a_kernel(dtype):
    for matrix in (DENSE.astype(dtype), jaxops.CSR(SCIPY.data.astype(dtype), SCIPY.indices, SCIPY.indptr, (3, 4))):
        found = jaxops.take_rows(matrix, [2, -1])
        assert found.dtype == dtype
        assert found.astype(np.float32).tolist() == [[3, 0, 4, 5], [0] * 4]
        with pytest.raises(TypeError, match="implementation='native' takes"):
            jaxops.take_rows(matrix, [2], implementation="native")


def test_csr_is_a_pytree():
    matrix = jaxops.CSR.from_matrix(SCIPY)
    assert jaxops.CSR.from_matrix(matrix) is matrix
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(matrix))
    stacked = jax.tree.map(lambda x: jnp.stack([x, x]), matrix)
    assert (matrix.shape, stacked.shape, stacked.dtype) == ((3, 4), (2, 3, 4), np.float32)
    assert "shape=(3, 4)" in repr(jax.eval_shape(lambda m: m, matrix))
    gradient = jax.grad(lambda m: jaxops.take_rows(m, [0]).sum(), allow_int=True)(matrix)
    assert gradient.data.tolist() == [1, 1, 0, 0, 0]
