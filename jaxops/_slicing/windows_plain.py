"""The slicing primitive in plain JAX, on one item. A line is a row of a window."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_CHUNK = 16  # Slots of one row that are read together.
_STEP = (2**10, 2**16)  # The fewest and the most chunks in a step of the loop.
_UNWRAPPED: dict[str, Any] = {"wrap_negative_indices": False}


def sum_dtype(dtype: Any) -> np.dtype[Any]:
    return np.dtype(np.float32 if jnp.issubdtype(dtype, np.floating) and dtype.itemsize < 4 else dtype)


def move(
    source: jax.Array,
    structure: Sequence[jax.Array],
    positions: jax.Array,
    result: jax.ShapeDtypeStruct,
    shape: tuple[int, ...],
    size: tuple[int, ...],
    adjoint: bool,
) -> jax.Array:
    """From a matrix's values to its windows, or for the adjoint, back. `structure` is CSR's indices and pointers."""
    if 0 in (*source.shape, *result.shape, *shape):
        return jnp.zeros_like(result)
    starts = positions.reshape(-1, len(size)).astype(jax.dtypes.canonicalize_dtype(np.int64))
    # JAX would narrow an index that is far outside. A sum that still overflows goes below zero, and so stays outside.
    top, left = (jnp.clip(starts[:, axis], -size[axis], shape[axis]) for axis in (0, -1))
    rows = (top[:, None] + jnp.arange(math.prod(size[:-1]))[None]).ravel()
    lefts = jnp.repeat(left, size[0]) if len(size) == 2 else jnp.zeros_like(rows)
    lines = (rows.shape[0], size[-1])
    source = source.reshape(lines) if adjoint else source
    zeros = jnp.zeros(
        result.shape if adjoint else lines, sum_dtype(result.dtype) if structure or adjoint else result.dtype
    )
    if structure:
        moved = _move_entries(source, zeros, structure, rows, lefts, shape[1], adjoint)
    else:
        cells = (rows[:, None], lefts[:, None] + jnp.arange(size[1])[None]) if len(size) == 2 else rows
        moved = _add(zeros, cells, source) if adjoint else _get(source, cells)
    return moved.astype(result.dtype).reshape(result.shape)


def _get(x: jax.Array, index: Any) -> jax.Array:
    return x.at[index].get(mode="fill", fill_value=0, **_UNWRAPPED)


def _add(x: jax.Array, index: Any, values: jax.Array) -> jax.Array:
    combine = x.at[index].max if x.dtype == np.bool_ else x.at[index].add
    return combine(values.astype(x.dtype), mode="drop", **_UNWRAPPED)


def _count_at_most(rising: jax.Array, values: jax.Array) -> jax.Array:
    """A binary search, because `jnp.searchsorted` takes no symbolic size."""
    count = jnp.asarray(rising.shape[0], values.dtype)

    def halve(i: jax.Array, found: jax.Array) -> jax.Array:
        further = found + (1 << (bits - 1 - i))
        return jnp.where((further <= count) & (_get(rising, further - 1) <= values), further, found)

    bits = jnp.iinfo(count.dtype).bits - lax.clz(count)
    return lax.fori_loop(jnp.zeros_like(bits), bits, halve, jnp.zeros_like(values))


def _move_entries(
    source: jax.Array,
    zeros: jax.Array,
    structure: Sequence[jax.Array],
    rows: jax.Array,
    lefts: jax.Array,
    columns: int,
    adjoint: bool,
) -> jax.Array:
    """Lays the rows' entries end to end in chunks, and goes through a fixed number at a time until none is left."""
    indices, pointers = structure
    (slots,), (line_count,), row_count = indices.shape, rows.shape, pointers.shape[0] - 1
    width = (source if adjoint else zeros).shape[1]
    rows = jnp.where((rows >= 0) & (rows < row_count), rows, -2)  # Both of whose pointers read as 0.
    begins, ends = (jnp.clip(_get(pointers, row).astype(rows.dtype), 0, slots) for row in (rows, rows + 1))
    counts = jnp.maximum(ends - begins, 0)
    chunks = -(-counts // _CHUNK)
    last_chunks = jnp.cumsum(chunks)
    usual = line_count * (slots // row_count // _CHUNK + 1)
    at_once = _STEP[0] if jax.export.is_symbolic_dim(usual) else min(max(usual, _STEP[0]), _STEP[1])

    def step(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        first, sums = state
        chunk = first + jnp.arange(at_once)[:, None]
        line = jnp.minimum(_count_at_most(last_chunks, chunk), line_count - 1)
        entry = (chunk - last_chunks[line] + chunks[line]) * _CHUNK + jnp.arange(_CHUNK)[None]
        column = _get(indices, begins[line] + entry).astype(rows.dtype)
        across = column - lefts[line]
        is_taken = (entry >= 0) & (entry < counts[line]) & (column >= 0) & (column < columns)
        is_taken &= (across >= 0) & (across < width)
        slot, cell = jnp.where(is_taken, begins[line] + entry, -1), (line, jnp.where(is_taken, across, -1))
        origin, target = (cell, slot) if adjoint else (slot, cell)
        return first + at_once, _add(sums, target, _get(source, origin))

    return lax.while_loop(lambda state: state[0] < last_chunks[-1], step, (jnp.zeros((), rows.dtype), zeros))[1]
