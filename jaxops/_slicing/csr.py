"""`CSR`, and the conversion of what users bring as a matrix."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops import _arguments
from jaxops._arguments import Array

_PARTS = ("data", "indices", "indptr")


@dataclasses.dataclass(frozen=True, init=False, eq=False)
class CSR:
    """A matrix in compressed sparse rows, or a batch of them. A pytree of its three arrays.

    Columns may be unsorted, and duplicates add. Slots outside the rows' pointers, or with a column out of range, are
    ignored, so that matrices can be padded to one length. The arrays' leading axes broadcast together.

    Attributes:
        data: (..., slots), the stored values.
        indices: (..., slots) integers, their columns.
        indptr: (..., rows + 1) integers. Row i has the slots from `indptr[i]` to before `indptr[i + 1]`.
    """

    data: jax.Array
    indices: jax.Array
    indptr: jax.Array
    _size: tuple[int, ...]  # Without the batch axes, which vmap and scan add and remove.

    def __init__(self, data: Any, indices: Any, indptr: Any, shape: Sequence[int]) -> None:
        """Copies NumPy arrays and lists to the device. `shape` is (rows, columns), after any batch sizes."""
        if np.ndim(shape) != 1 or len(shape) < 2:
            raise ValueError(f"shape must be (rows, columns), after any batch sizes, got {shape!r}")
        size = tuple(_arguments.integer("shape", side, 0) for side in shape[-2:])
        parts = (data, indices, indptr)
        # Anything else stands in for arrays, as in vmap's in_axes or a tree of shardings.
        if all(isinstance(part, list | tuple | range) or hasattr(part, "__array__") for part in parts):
            parts = _checked_parts(*parts, (*shape[:-2], *size))
        self._fill(size, parts)

    @classmethod
    def from_matrix(cls, matrix: Any) -> "CSR":
        """Converts a `jax.experimental.sparse.BCSR`, which it does not copy, or a SciPy CSR matrix or array."""
        if isinstance(matrix, cls):
            return matrix
        if (converted := _from_sparse(matrix)) is None:
            raise TypeError(
                f"matrix must be a jaxops.CSR, a BCSR or SciPy's CSR, got {type(matrix).__name__}. "
                "Convert a dense one with scipy.sparse.csr_array(matrix)."
            )
        return converted

    @property
    def shape(self) -> tuple[int, ...]:
        return (*lax.broadcast_shapes(*(part.shape[:-1] for part in self.parts)), *self._size)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def parts(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """`data`, `indices` and `indptr`."""
        return self.data, self.indices, self.indptr

    def __repr__(self) -> str:
        return f"CSR({', '.join(f'{name}={getattr(self, name)!r}' for name in _PARTS)}, shape={self._size})"

    def _fill(self, size: tuple[int, ...], parts: Sequence[Any]) -> "CSR":
        vars(self).update(zip(_PARTS, parts, strict=True), _size=size)
        return self


jax.tree_util.register_pytree_with_keys(
    CSR,
    lambda matrix: ([(jax.tree_util.GetAttrKey(name), getattr(matrix, name)) for name in _PARTS], matrix._size),
    lambda size, parts: object.__new__(CSR)._fill(size, parts),  # type: ignore[arg-type]
    lambda matrix: (matrix.parts, matrix._size),
)
jax.export.register_pytree_node_serialization(
    CSR,
    serialized_name="jaxops.CSR",
    serialize_auxdata=lambda size: json.dumps(size).encode(),
    deserialize_auxdata=lambda text: tuple(json.loads(text)),
)


def as_matrix(value: Any) -> CSR | Array:
    """A sparse matrix as a CSR, or else a dense array. The parts of a CSR are left to `canonical_parts`."""
    if isinstance(value, CSR):
        return value
    if not isinstance(value, jax.Array | np.ndarray) and (converted := _from_sparse(value)) is not None:
        return converted
    dense = _values("matrix", value)
    if dense.ndim < 2:
        raise ValueError(f"matrix must have shape (..., rows, columns), got {dense.shape}")
    return dense


def sides(matrix: CSR | Array) -> tuple[int, ...]:
    """The rows and columns, without working out the batch."""
    return matrix._size if isinstance(matrix, CSR) else matrix.shape[-2:]


def canonical_parts(matrix: CSR) -> list[jax.Array]:
    """Its arrays, checked again because a pytree's leaves can be replaced, and with all its batch axes."""
    shape = matrix.shape
    return [_arguments.with_rank(part, len(shape) - 1) for part in _checked_parts(*matrix.parts, shape)]


def check_countable(name: str, sizes: Sequence[Any]) -> None:
    """The largest index must be past every size, because `as_indices` gives it to all that are larger."""
    most = np.iinfo(jax.dtypes.canonicalize_dtype(np.int64)).max
    if any(size > most for size in sizes if not jax.export.is_symbolic_dim(size)):
        raise ValueError(f"{name} must be at most {most}, got {tuple(sizes)}. Sizes from 2**31 on need jax_enable_x64.")


def _values(name: str, value: Any) -> Array:
    values = _arguments.array(name, value, None)
    if not (jnp.issubdtype(values.dtype, np.number) or values.dtype == np.bool_):
        raise TypeError(f"{name} must hold numbers or bools, got {type(value).__name__} of dtype {values.dtype}")
    _arguments.check_fits(name, values)
    return values


def _checked_parts(data: Any, indices: Any, indptr: Any, shape: tuple[int, ...]) -> tuple[Any, Any, Any]:
    data = _values("data", data)
    indices = _arguments.as_indices(_arguments.integers("indices", indices))
    indptr = _arguments.as_indices(_arguments.integers("indptr", indptr))
    if not data.ndim or data.shape[-1:] != indices.shape[-1:] or indptr.shape[-1:] != (shape[-2] + 1,):
        raise ValueError(
            f"a CSR matrix of shape {shape} needs data and indices of one length, and {shape[-2] + 1} row pointers, "
            f"got data {data.shape}, indices {indices.shape} and indptr {indptr.shape}"
        )
    _arguments.check_batches(data=data.shape[:-1], indices=indices.shape[:-1], indptr=indptr.shape[:-1])
    check_countable("the rows, columns and slots of a CSR matrix", (*shape[-2:], data.shape[-1]))
    batch = lax.broadcast_shapes(data.shape[:-1], indices.shape[:-1], indptr.shape[:-1])
    if len(shape) > 2 and shape[:-2] != batch:
        _arguments.check_broadcasts("the batch of data, indices and indptr", batch, shape[:-2], "that of shape,")
        indptr = jnp.broadcast_to(indptr, (*shape[:-2], shape[-2] + 1))
    return jnp.asarray(data), jnp.asarray(indices), jnp.asarray(indptr)


def _from_sparse(matrix: Any) -> CSR | None:
    """None for what is not sparse."""
    # Whoever has such a matrix has imported its module, which jaxops then need not.
    scipy_sparse, sparse = sys.modules.get("scipy.sparse"), sys.modules.get("jax.experimental.sparse")
    if scipy_sparse and scipy_sparse.issparse(matrix):
        advice = None if matrix.format == "csr" else "Convert it with matrix.tocsr()."
    elif not sparse or not isinstance(matrix, sparse.JAXSparse):
        return None
    elif isinstance(matrix, sparse.BCSR):
        advice = "It may have batch axes, but no dense ones." if matrix.n_dense else None
    elif isinstance(matrix, sparse.BCOO):
        advice = "Convert it with jax.experimental.sparse.BCSR.from_bcoo(matrix)."
    elif isinstance(matrix, sparse.CSR):
        advice = "Convert it with jaxops.CSR(matrix.data, matrix.indices, matrix.indptr, matrix.shape)."
    else:
        advice = "Convert it to SciPy's matrix of that format, and call tocsr()."
    if advice:
        raise TypeError(
            f"a sparse matrix must be a jaxops.CSR, a BCSR or SciPy's CSR, got {type(matrix).__name__}. {advice}"
        )
    return CSR(matrix.data, matrix.indices, matrix.indptr, matrix.shape)
