"""The pooling primitive's tasks in plain JAX, on one item of shape (*spatial, C)."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops import _arguments
from jaxops._pooling.window import Axis, Window


def code_dtype(window: Window) -> np.dtype[Any]:
    return np.dtype(np.uint8 if window.is_short else np.uint32)


def maximum(x: jax.Array, window: Window, relu: bool) -> jax.Array:
    def larger(a: jax.Array, b: jax.Array) -> jax.Array:
        # On CPU, XLA hands long windows of lax.max to a library that drops NaNs.
        return lax.select((a > b) | (a != a), a, b)

    (best,) = _reduce([x], [_lowest(x.dtype)], larger, dict(enumerate(window.axes)))
    return _rectify(best) if relu else best


def argmax(x: jax.Array, window: Window, relu: bool) -> list[jax.Array]:
    """The maxima and their codes."""

    def earlier_best(a: Sequence[jax.Array], b: Sequence[jax.Array]) -> tuple[jax.Array, ...]:
        a_nan, b_nan = a[0] != a[0], b[0] != b[0]
        wins = lax.select((a[0] == b[0]) | (a_nan & b_nan), a[1] < b[1], (a[0] > b[0]) | a_nan)
        return tuple(lax.select(wins, one, other) for one, other in zip(a, b, strict=True))

    best, codes = x, jnp.zeros_like(x, np.int32)
    for i, axis in reversed(list(enumerate(window.axes))):
        operands = [best, lax.broadcasted_iota(np.int32, best.shape, i), codes]
        best, cells, codes = _reduce(operands, [_lowest(x.dtype), np.iinfo(np.int32).max, 0], earlier_best, {i: axis})
        codes = codes * axis.taps + (cells - _along(_bounds(axis)[0], i, x.ndim)) // axis.dilation
    if relu:
        best, codes = _rectify(best), jnp.where(best > jnp.zeros_like(best), codes, -1)
    return [best, codes.astype(code_dtype(window))]


def average(x: jax.Array, window: Window, count_padding: bool) -> jax.Array:
    """`x` must be float32 or float64."""
    (sums,) = _reduce([x], [0], lax.add, dict(enumerate(window.axes)))
    for i, axis in enumerate(window.axes):
        bounds = (-axis.low, axis.cells + axis.high) if count_padding else (0, axis.cells)
        sums /= _along(_taps_within(axis, *bounds)[1], i, x.ndim).astype(x.dtype)
    return sums


def pick(x: jax.Array, codes: jax.Array, window: Window) -> jax.Array:
    """The cell that each code names, or 0."""
    cells = _decode(codes, window)
    cells[0] = jnp.where(codes == ~codes.dtype.type(0), window.axes[0].cells, cells[0])
    channels = lax.broadcasted_iota(np.int32, codes.shape, codes.ndim - 1)
    return x.at[(*cells, channels)].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def named_indices(codes: jax.Array, window: Window, planar: bool) -> jax.Array:
    """The flat index of the cell that each code names. This and `first_indices` take batch axes too."""
    return _flatten(_decode(codes, window, planar), window)


def first_indices(window: Window, ndim: int, planar: bool) -> jax.Array:
    """The flat index of each window's first cell."""
    axes = enumerate(window.axes, -len(window.axes) - (not planar))
    return _flatten([_along(_taps_within(axis, 0, axis.cells)[0], i, ndim) for i, axis in axes], window)


def _flatten(cells: Sequence[jax.Array], window: Window) -> jax.Array:
    flat = cells[0]
    for position, size in zip(cells[1:], window.cells[1:], strict=True):
        flat = flat * size + position
    return flat


def _decode(codes: jax.Array, window: Window, planar: bool = False) -> list[jax.Array]:
    cells, rest = [], codes.astype(np.uint32)
    for i, axis in enumerate(window.axes, -len(window.axes) - (not planar)):
        rest, tap = jnp.divmod(rest, jnp.asarray(axis.taps, np.uint32))
        cells.append(_along(_bounds(axis)[0], i, codes.ndim) + tap.astype(np.int32) * axis.dilation)
    return cells


def _rectify(x: jax.Array) -> jax.Array:
    return lax.max(x, jnp.zeros_like(x))


def _lowest(dtype: np.dtype[Any]) -> Any:
    return -np.inf if dtype in _arguments.FLOATS else False if dtype == np.bool_ else np.iinfo(dtype).min


def _along(vector: jax.Array, axis: int, ndim: int) -> jax.Array:
    return jnp.expand_dims(vector, [i for i in range(ndim) if i != axis % ndim])


def _bounds(axis: Axis) -> tuple[jax.Array, jax.Array]:
    """Where each window starts and ends, padding included."""
    windows = jnp.arange(axis.windows, dtype=np.int32)
    if not axis.adaptive:
        starts = windows * axis.stride - axis.low
        return starts, starts + axis.extent
    if jax.export.is_symbolic_dim(axis.cells):
        starts = windows * (axis.cells // axis.windows) + windows * (axis.cells % axis.windows) // axis.windows
    else:  # In 64 bits.
        starts = jnp.asarray(np.arange(axis.windows) * axis.cells // axis.windows, np.int32)
    return starts, axis.cells - starts[::-1]


def _taps_within(axis: Axis, low: int, high: int) -> tuple[jax.Array, jax.Array]:
    """The first of each window's taps in [low, high), and their number."""
    starts, ends = _bounds(axis)
    firsts = starts - jnp.minimum(starts - low, 0) // axis.dilation * axis.dilation
    return firsts, -((firsts - jnp.minimum(ends, high)) // axis.dilation)


def _high_padding(axis: Axis) -> Any:
    # With symbolic sizes, only an exact fit lets JAX see how many windows there are.
    return axis.overhang if jax.export.is_symbolic_dim(axis.overhang) else max(axis.overhang, 0)


def _reduce(
    operands: Sequence[jax.Array], neutrals: Sequence[Any], combine: Any, axes: dict[int, Axis]
) -> Sequence[jax.Array]:
    """Combines each window along the given axes. With symbolic sizes, `combine` cannot call `jnp.where`."""
    neutrals = [np.array(neutral, x.dtype) for x, neutral in zip(operands, neutrals, strict=True)]
    single = len(operands) == 1  # JAX then knows the sum, and can transpose it.

    def packed(values: Sequence[Any]) -> Any:
        return values[0] if single else tuple(values)

    moving = [i for i, axis in axes.items() if not axis.is_identity]
    if moving and all(axes[i].is_global for i in moving):  # XLA is much quicker at these than at any window.
        results = lax.reduce(packed(operands), packed(neutrals), combine, moving)
        return [jnp.expand_dims(x, moving) for x in jax.tree.leaves(results)]
    slides = [Axis(size, size, 1) for size in operands[0].shape]
    for i, axis in axes.items():
        if axis.adaptive:  # Lays the windows end to end, each filled up to the same length.
            starts, ends = _bounds(axis)
            cells = starts[:, None] + jnp.arange(axis.taps, dtype=np.int32)[None]
            take = functools.partial(jnp.take, indices=jnp.where(cells < ends[:, None], cells, axis.cells).ravel())
            operands = [take(x, axis=i, fill_value=fill.item()) for x, fill in zip(operands, neutrals, strict=True)]
            axis = Axis(axis.windows * axis.taps, axis.windows, axis.taps, axis.taps)
        slides[i] = axis
    results = lax.reduce_window(
        packed(operands),
        packed(neutrals),
        combine,
        window_dimensions=[axis.taps for axis in slides],
        window_strides=[axis.stride for axis in slides],
        padding=[(axis.low, _high_padding(axis)) for axis in slides],
        window_dilation=[axis.dilation for axis in slides],
    )
    return jax.tree.leaves(results)
