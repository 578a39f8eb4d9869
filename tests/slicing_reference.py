"""Untidy CSR matrices, and their slices in SciPy and NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import jaxops


@dataclasses.dataclass
class Untidy:
    """Has unsorted columns, duplicates, columns out of range, and slots before and after its rows."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    shape: tuple

    @classmethod
    def random(cls, rng, shape, lengths, dtype=np.float32, index_dtype=np.int32):
        """The values are small integers, whose sums are exact in any order."""
        indptr = np.cumsum([3, *np.broadcast_to(lengths, shape[:1])])
        indices = rng.integers(-1, shape[1] + 1, indptr[-1] + 5)
        data = rng.integers(-4, 5, (2, indices.size))
        data = data[0] + 1j * data[1] if np.issubdtype(dtype, np.complexfloating) else data[0]
        return cls(data.astype(dtype), indices.astype(index_dtype), indptr.astype(index_dtype), shape)

    @property
    def csr(self):
        return jaxops.CSR(self.data, self.indices, self.indptr, self.shape)

    def cells(self):
        """The slots that count, and their rows and columns."""
        slots = np.arange(self.indptr[0], self.indptr[-1])
        rows, columns = np.repeat(np.arange(self.shape[0]), np.diff(self.indptr)), self.indices[slots]
        kept = (columns >= 0) & (columns < self.shape[1])
        return slots[kept], rows[kept], columns[kept]

    def dense(self):
        slots, rows, columns = self.cells()
        dtype = self.data.dtype
        values = self.data[slots].astype(np.float32 if jnp.issubdtype(dtype, np.floating) else dtype)
        return scipy.sparse.coo_array((values, (rows, columns)), self.shape).toarray().astype(dtype)

    def at_slots(self, dense):
        """The gradient of the stored values, given that of the dense matrix."""
        slots, rows, columns = self.cells()
        gradient = np.zeros(self.data.shape, dense.dtype)
        gradient[slots] = dense[rows, columns]
        return gradient


def _cells(shape, rows, columns):
    """Indices into a matrix that has a further row and column for all that is outside."""
    rows, columns = (np.where((x >= 0) & (x < side), x, side) for x, side in zip((rows, columns), shape, strict=True))
    return rows[..., :, None], columns[..., None, :]


def window_cells(shape, starts, size):
    starts = np.asarray(starts, np.int64)
    return _cells(shape, *(np.add.outer(starts[..., axis], np.arange(size[axis])) for axis in (0, 1)))


def row_cells(shape, rows):
    return _cells(shape, np.asarray(rows, np.int64), np.arange(shape[1]))


def gather(dense, cells):
    return np.pad(dense, (0, 1))[cells]


def scatter(shape, cells, cotangent):
    sums = np.zeros(np.add(shape, 1), np.result_type(cotangent.dtype, np.float32))
    np.add.at(sums, cells, cotangent)
    return sums[:-1, :-1].astype(cotangent.dtype)


def with_data(matrix, data):
    return (
        jaxops.CSR(data, matrix.indices, matrix.indptr, matrix.shape[-2:]) if isinstance(matrix, jaxops.CSR) else data
    )


def values_of(matrix):
    return matrix.data if isinstance(matrix, jaxops.CSR) else jnp.asarray(matrix)


def gradient(function, matrix, positions, cotangent):
    """Of function(matrix, positions), with the positions traced."""

    @jax.jit
    def run(matrix, positions, cotangent):
        return jax.vjp(lambda x: function(with_data(matrix, x), positions), values_of(matrix))[1](cotangent)[0]

    return run(matrix, positions, cotangent)


def assert_same(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    wide = np.float32 if jnp.issubdtype(found.dtype, np.floating) and found.dtype.itemsize < 4 else found.dtype
    np.testing.assert_array_equal(np.asarray(found, wide), np.asarray(expected, wide))
