"""`slice_matrix` and `take_rows`."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import _arguments, _primitive
from jaxops._arguments import Array, ArrayLike
from jaxops._primitive import Implementation
from jaxops._slicing import csr, windows
from jaxops._slicing.csr import CSR


def slice_matrix(
    matrix: Any, start: ArrayLike, size: Sequence[int], *, implementation: Implementation = None
) -> jax.Array:
    """A dense window of a dense or CSR matrix.

    Args:
        matrix: A dense array (..., R, C) of numbers or bools; or a `CSR`, a BCSR, or SciPy's CSR, which is copied on
            every call.
        start: The window's first (row, column): a pair of integers, or integers (..., 2), which may add batch axes.
            Traced. A concrete window that leaves the matrix raises. A traced one never shifts, and is 0 outside.
        size: Its (rows, columns).
        implementation: "native" for the kernels, "xla" for plain JAX, or None for the faster of the two.

    Returns:
        (..., *size), in the dtype of `matrix`.
    """
    matrix = csr.as_matrix(matrix)
    if not (isinstance(size, tuple | list) or np.ndim(size) == 1) or len(size) != 2:
        raise ValueError(f"size must be (rows, columns), got {size!r}")
    size = tuple(_arguments.size("size", side) for side in size)
    _arguments.check_is_no_pair_of_arrays("start", start, "[rows, columns]")
    start = _arguments.integers("start", start)
    if start.shape[-1:] != (2,):
        raise ValueError(f"start must be (row, column) or have shape (..., 2), got shape {start.shape}")
    for part in _arguments.known_parts(start):
        _check_windows(part.reshape(-1, 2), size, csr.sides(matrix))
    return _windows(matrix, _arguments.as_indices(start), size, implementation)


def take_rows(matrix: Any, rows: ArrayLike, *, implementation: Implementation = None) -> jax.Array:
    """Dense rows of a dense or CSR matrix.

    Args:
        matrix: As in `slice_matrix`.
        rows: Integers (..., K), in any order and with repeats, which may add batch axes. Traced. Row -1 is padding,
            and gives zeros. Any other outside [0, R) raises if concrete, and gives zeros if traced.
        implementation: As in `slice_matrix`.

    Returns:
        (..., K, C), in the dtype of `matrix`.
    """
    matrix, rows = csr.as_matrix(matrix), _arguments.integers("rows", rows)
    if not rows.ndim:
        raise ValueError("rows must have shape (..., K), got a scalar. For one row, pass [row].")
    for part in _arguments.known_parts(rows):
        count = csr.sides(matrix)[0]
        for row in (int(part.min()), int(part.max())) if part.size else ():
            if row < -1 or _is_past(row + 1, count):
                raise ValueError(f"rows must be in [0, {count}), or -1 for padding, got {row}")
    return _windows(matrix, _arguments.as_indices(rows), None, implementation)


def _check_windows(starts: np.ndarray[Any, Any], size: tuple[int, ...], shape: tuple[int, ...]) -> None:
    extremes = starts[np.append(starts.argmin(0), starts.argmax(0))] if len(starts) > 4 else starts
    for start in extremes.tolist():
        if any(
            first < 0 or _is_past(first + side, whole) for first, side, whole in zip(start, size, shape, strict=True)
        ):
            raise ValueError(
                f"start and size must keep the window within the matrix's {shape}, "
                f"got start {tuple(start)} and size {size}"
            )


def _is_past(end: Any, whole: Any) -> bool:
    """False if that depends on a symbolic size."""
    return isinstance(excess := end - whole, int) and excess > 0


@functools.partial(jax.jit, static_argnums=(2, 3))
def _windows(
    matrix: CSR | Array, positions: jax.Array, size: tuple[int, ...] | None, implementation: Implementation
) -> jax.Array:
    """Without a `size`, the positions are rows."""
    batch, shape = matrix.shape[:-2], matrix.shape[-2:]
    _arguments.check_batches(matrix=batch, **{"start" if size else "rows": positions.shape[:-1]})
    csr.check_countable("the sides of a matrix and its window", (*shape, *(size or ())))
    implementation = _primitive.for_dtype(implementation, "a matrix", matrix.dtype, "ordinary numbers or bools")
    parts = csr.canonical_parts(matrix) if isinstance(matrix, CSR) else [jnp.asarray(matrix)]
    options = windows.Options(shape, size or shape[1:])

    def lookup(parts: Sequence[jax.Array], positions: jax.Array, batch_rank: int) -> jax.Array:
        return windows.bind(*parts, positions, batch_rank=batch_rank, implementation=implementation, options=options)

    return _primitive.look_up(lookup, parts, batch, positions if size else positions[..., None], positions.ndim - 1)
