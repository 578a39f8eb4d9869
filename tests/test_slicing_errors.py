"""Wrong arguments raise, and name the cause."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental import sparse

import jaxops

DENSE = np.triu(np.ones((4, 4), np.float32))
MATRIX = jaxops.CSR.from_matrix(scipy.sparse.csr_array(DENSE))
CALLS = [
    lambda m: jaxops.slice_matrix(m, (0, 0), (1, 1)),
    lambda m: jaxops.take_rows(m, [0]),
    lambda m: jaxops.sparse_max_pool(m, (1, 2, 2), 2, 2),
    jaxops.CSR.from_matrix,
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("convert", "advice"),
    [
        (scipy.sparse.csc_array, r"csc_array.*tocsr\(\)"),
        (scipy.sparse.coo_matrix, r"coo_matrix.*tocsr\(\)"),
        (scipy.sparse.bsr_array, r"bsr_array.*tocsr\(\)"),
        (scipy.sparse.dok_array, r"dok_array.*tocsr\(\)"),
        (sparse.BCOO.fromdense, "BCOO.*BCSR.from_bcoo"),
        (sparse.CSC.fromdense, "CSC.*tocsr"),
        (sparse.COO.fromdense, "COO.*tocsr"),
        (sparse.CSR.fromdense, r"jaxops.CSR\(matrix.data"),
        (lambda x: sparse.BCSR.fromdense(x[..., None], n_dense=1), "no dense ones"),
    ],
)
def test_other_sparse_formats(convert, advice, call):
    with pytest.raises(TypeError, match=advice):
        call(convert(DENSE))


@pytest.mark.parametrize("matrix", [DENSE, MATRIX])
@pytest.mark.parametrize(
    ("start", "size", "error", "message"),
    [
        ((3, 0), (2, 2), ValueError, r"within the matrix's \(4, 4\), got start \(3, 0\) and size \(2, 2\)"),
        ((0, -1), (2, 2), ValueError, r"got start \(0, -1\)"),
        (jnp.array([[0, 0], [0, 3]]), (2, 2), ValueError, r"got start \(0, 3\)"),
        (np.uint8([0, 0]), (2, 500), ValueError, "within the matrix"),
        ((2**32, 0), (2, 2), ValueError, r"got start \(4294967296, 0\)"),
        ((0, 0, 0), (2, 2), ValueError, r"start must be \(row, column\)"),
        (0, (2, 2), ValueError, r"start must be \(row, column\)"),
        ((np.arange(2), np.arange(2)), (2, 2), ValueError, "not be a pair of arrays"),
        ((0.0, 1), (2, 2), TypeError, "start must hold integers"),
        ((0, 0), 2, ValueError, r"size must be \(rows, columns\), got 2"),
        ((0, 0), (2, -1), ValueError, "size must be at least 0"),
        ((0, 0), (2, 1.5), TypeError, "size must be a static integer"),
    ],
)
def test_windows(start, size, error, message, matrix):
    with pytest.raises(error, match=message):
        jaxops.slice_matrix(matrix, start, size)


@pytest.mark.parametrize("matrix", [DENSE, MATRIX])
@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([0, 4], ValueError, r"rows must be in \[0, 4\), or -1 for padding, got 4"),
        (jnp.array([0, -2]), ValueError, "got -2"),
        (np.array([2**32]), ValueError, "got 4294967296"),
        (1, ValueError, r"pass \[row\]"),
        ([True, False, True, True], TypeError, "rows must hold integers"),
    ],
)
def test_rows(rows, error, message, matrix):
    with pytest.raises(error, match=message):
        jaxops.take_rows(matrix, rows)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jaxops.take_rows(DENSE[0], [0]), ValueError, r"matrix must have shape \(..., rows, columns\)"),
        (lambda: jaxops.take_rows({"data": 1}, [0]), TypeError, "matrix must hold numbers or bools, got dict"),
        (lambda: jaxops.take_rows(np.array([[2**40]]), [0]), ValueError, "matrix must fit int32"),
        (lambda: jaxops.take_rows(np.ones((2, 4, 4)), [[0]] * 3), ValueError, r"\(2,\) for matrix, \(3,\) for rows"),
        (lambda: jaxops.take_rows(DENSE, [0], implementation="cuda"), ValueError, "implementation must be one of"),
        (lambda: jaxops.take_rows(scipy.sparse.csr_array(DENSE[0]), [0]), ValueError, r"\(rows, columns\)"),
        (lambda: jaxops.take_rows(jax.tree.map(jnp.float32, MATRIX), [0]), TypeError, "indices must hold integers"),
        (lambda: jaxops.take_rows(jax.tree.map(lambda x: x[1:], MATRIX), [0]), ValueError, "and 5 row pointers"),
        (lambda: jax.jit(jaxops.slice_matrix)(DENSE, (0, 0), (1, 1)), TypeError, "size must be a static integer"),
        (lambda: jaxops.CSR([1.0], [0], [0, 1], (2, 2)), ValueError, r"3 row pointers, got .* indptr \(2,\)"),
        (lambda: jaxops.CSR([1.0], [0, 1], [0, 1], (1, 2)), ValueError, "data and indices of one length"),
        (lambda: jaxops.CSR([[1.0]] * 2, [[0]] * 3, [0, 1], (1, 2)), ValueError, "must broadcast together"),
        (lambda: jaxops.CSR([[1.0]] * 2, [0], [0, 1], (3, 1, 2)), ValueError, "must broadcast to"),
        (lambda: jaxops.CSR([2**40], [0], [0, 1], (1, 2)), ValueError, "data must fit int32"),
        (lambda: jaxops.CSR([1.0], [0], [0, 1], (1, 2**31)), ValueError, "need jax_enable_x64"),
        (lambda: jaxops.sparse_max_pool(DENSE, (1, 2, 2), 2, 2), TypeError, "Convert a dense one"),
        (lambda: jaxops.sparse_max_pool(MATRIX, (2, 2), 2, 2), ValueError, r"\(channels, height, width\)"),
        (lambda: jaxops.sparse_max_pool(MATRIX, (2, 2, 2), 2, 2), ValueError, "multiply to the matrix's 4 columns"),
        (lambda: jaxops.sparse_max_pool(MATRIX, (1, 2, 2), 2), ValueError, "strides must be given"),
        (lambda: jaxops.sparse_max_pool(MATRIX, (1, 2, 2), (2,)), ValueError, "each of the 2 spatial axes"),
        (lambda: jaxops.sparse_max_pool(MATRIX, (1, 2, 2), 2, 1, 2), ValueError, "leave every window a cell"),
    ],
)
def test_others(call, error, message):
    with pytest.raises(error, match=message):
        call()
