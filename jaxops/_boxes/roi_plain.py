"""RoI align of one item in plain JAX. src/boxes/roi_sampling.h has the same arithmetic."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

_SAMPLES_AT_ONCE = 16  # On each axis of an adaptive box.


class Options(NamedTuple):
    level_sides: tuple[tuple[int, int], ...]
    scales: tuple[float, ...]
    least_areas: tuple[float, ...]  # Of the boxes that read each level or a later one.
    bins: tuple[int, int]
    sampling_ratio: int
    aligned: bool
    channels_first: bool
    adjoint: bool = False


class _Axis(NamedTuple):
    """Boxes along one axis. Each array is (boxes, bins), or broadcasts to that."""

    bin_start: jax.Array
    bin_size: jax.Array
    samples: jax.Array  # In a bin.
    skipped: jax.Array  # Those that surely lie before the map.
    left: jax.Array  # At least as many of the rest as lie on it.
    cells: jax.Array
    stride: jax.Array  # Between cells in the table of all levels.
    origin: jax.Array

    def steps(self, is_adaptive: bool) -> jax.Array:
        left = jnp.ceil(self.left).astype(jnp.int32)
        return _most(-(-left.sum(1, dtype=jnp.int32) // _SAMPLES_AT_ONCE) if is_adaptive else left)

    def samples_at(
        self, step: jax.Array, is_adaptive: bool
    ) -> tuple[jax.Array | None, list[tuple[jax.Array, jax.Array]]]:
        """The bins of a step's samples, and the indices and weights of their two cells, each (boxes, samples).

        A step takes one sample of each bin, or for one adaptive box the next few on the map, whatever their bins.
        """
        bins, turn, bin_start, skipped, left = None, step, self.bin_start, self.skipped, self.left
        if is_adaptive:
            counts = jnp.ceil(left[0]).astype(jnp.int32)
            flat = step * _SAMPLES_AT_ONCE + jnp.arange(_SAMPLES_AT_ONCE, dtype=jnp.int32)
            ends = jnp.cumsum(counts, dtype=jnp.int32)
            bins = jnp.sum(ends[None, :-1] <= flat[:, None], 1, dtype=jnp.int32)
            turn = (flat - (ends - counts)[bins])[None]
            bin_start, skipped, left = bin_start[:, bins], skipped[:, bins], left[:, bins]
        turn = turn.astype(left.dtype)
        position = bin_start + _divide((skipped + turn + 0.5) * self.bin_size, self.samples)
        is_read = (turn < left) & (position >= -1) & (position <= self.cells)
        position = jnp.where(is_read, jnp.clip(position, 0, self.cells - 1), 0)
        cell, share = jnp.floor(position), jnp.where(is_read, 1 / self.samples, 0)
        index, fraction = self.origin + cell.astype(self.stride.dtype) * self.stride, position - cell
        return bins, [(index, (1 - fraction) * share), (index + self.stride, fraction * share)]


def run(*operands: jax.Array, options: Options) -> list[jax.Array]:
    *sources, boxes = operands
    dtype, queries = sources[0].dtype, boxes.shape[:-1]
    if options.channels_first:
        sources = [jnp.moveaxis(x, -3, -1) for x in sources]
    channels, sizes = sources[0].shape[-1], [math.prod(sides) for sides in options.level_sides]
    if isinstance(total := sum(sizes), int) and total > jnp.iinfo(jax.dtypes.canonicalize_dtype(int)).max:
        raise ValueError(f"in plain JAX, features must have fewer than 2**31 cells without x64, got {total}")
    starts = list(itertools.accumulate(sizes, initial=0))
    axes = _axes(boxes.reshape(math.prod(queries), 4), starts[:-1], options)
    pooled_shape = (math.prod(queries), *options.bins, channels)

    if options.adjoint:
        table = _spread(sources[0].reshape(pooled_shape).astype(boxes.dtype), axes, total, options)
        results = [
            table[start : start + size].reshape(*sides, channels)
            for start, size, sides in zip(starts, sizes, options.level_sides, strict=False)
        ]
    else:
        table = jnp.concatenate([x.reshape(size, channels) for x, size in zip(sources, sizes, strict=True)])
        results = [_pool(table, axes, options).reshape(*queries, *pooled_shape[1:])]
    return [(jnp.moveaxis(x, -1, -3) if options.channels_first else x).astype(dtype) for x in results]


def _unfused(product: jax.Array) -> jax.Array:
    """Stops XLA from fusing a product into a sum."""
    return jnp.where(product == 0, 0, product)


def _divide(x: jax.Array, divisor: jax.typing.ArrayLike) -> jax.Array:
    """Stops XLA from multiplying by the reciprocal of a constant or broadcast divisor."""
    return x / lax.optimization_barrier(jnp.broadcast_to(jnp.asarray(divisor, x.dtype), x.shape))


def _axes(boxes: jax.Array, starts: Sequence[Any], options: Options) -> tuple[_Axis, _Axis]:
    x1, y1, x2, y2 = (boxes[:, i, None] for i in range(4))

    def of_level(values: Sequence[Any], dtype: Any) -> jax.Array:
        chosen = jnp.full_like(x1, jnp.asarray(values[0]), dtype)
        for value, area in zip(values[1:], options.least_areas[1:], strict=True):
            chosen = jnp.where((x2 - x1) * (y2 - y1) >= area, jnp.asarray(value).astype(dtype), chosen)
        return chosen

    index_dtype, scale = jax.dtypes.canonicalize_dtype(int), of_level(options.scales, boxes.dtype)
    heights, widths = zip(*options.level_sides, strict=True)

    def axis(low: jax.Array, high: jax.Array, bins: int, sides: Any, strides: Any, origins: Any) -> _Axis:
        start, end = (_unfused(x * scale) - 0.5 * options.aligned for x in (low, high))
        size, cells = jnp.maximum(end - start, float(not options.aligned)), of_level(sides, boxes.dtype)
        bin_size = _divide(size, bins)
        nearest = jnp.round(bin_size)  # On accelerators the quotient is inexact, so its ceiling could be off by one.
        adaptive = jnp.where(size > nearest * bins, nearest + 1, nearest)
        samples = jnp.full_like(size, options.sampling_ratio) if options.sampling_ratio else adaptive

        bin_start = start + _unfused(jnp.arange(bins, dtype=boxes.dtype)[None] * bin_size)
        skipped, left = jnp.zeros_like(bin_start), samples
        if not options.sampling_ratio:  # Such samples are more than half a cell apart.
            step = bin_size / samples
            skipped = jnp.maximum(jnp.floor((-1 - bin_start) / step) - 2, 0)
            left = jnp.minimum(jnp.minimum(samples, (cells - bin_start) / step + 2) - skipped, 2 * cells + 8)
        left = jnp.where((low <= high) & (end - start < jnp.inf) & (cells > 0) & (left > 0), left, 0)
        return _Axis(
            bin_start, bin_size, samples, skipped, left, cells, *(of_level(x, index_dtype) for x in (strides, origins))
        )

    return (
        axis(y1, y2, options.bins[0], heights, widths, starts),
        axis(x1, x2, options.bins[1], widths, [1] * len(widths), [0] * len(widths)),
    )


@jax.custom_batching.custom_vmap
def _most(x: jax.Array) -> jax.Array:
    """Also over a mapped axis. A loop with a bound for each item would copy its whole state at every step."""
    return x.max(initial=0)


_most.def_vmap(lambda size, is_mapped, x: (_most(x), False))


def _fold(step: Callable[..., jax.Array], state: jax.Array, axes: Sequence[_Axis], options: Options) -> jax.Array:
    """Calls step(state, bins, taps) until all samples are done, with the bins of the samples on each axis, if adaptive,
    and four taps of indices and weights, each (boxes, rows, columns)."""
    is_adaptive = not options.sampling_ratio

    def visit(row: jax.Array, column: jax.Array, state: jax.Array) -> jax.Array:
        (rows, down), (columns, across) = axes[0].samples_at(row, is_adaptive), axes[1].samples_at(column, is_adaptive)
        taps = [(y[..., None] + x[:, None], u[..., None] * v[:, None]) for y, u in down for x, v in across]
        return step(state, (rows, columns) if is_adaptive else (), taps)

    def visit_row(row: jax.Array, state: jax.Array) -> jax.Array:
        return lax.fori_loop(jnp.int32(0), axes[1].steps(is_adaptive), functools.partial(visit, row), state)

    if 0 in state.shape or 0 in options.bins:
        return state
    if options.sampling_ratio in (1, 2):  # XLA fuses so few steps into one pass.
        for row, column in itertools.product(range(options.sampling_ratio), repeat=2):
            state = visit(jnp.int32(row), jnp.int32(column), state)
        return state
    return lax.fori_loop(jnp.int32(0), axes[0].steps(is_adaptive), visit_row, state)


def _one_by_one(arrays: Any) -> Any:
    """Adaptive boxes differ too much in their number of samples to share a loop."""
    return jax.tree.map(lambda x: x[:, None], arrays)


def _weighted(values: jax.Array, weights: jax.Array) -> jax.Array:
    return jnp.where(weights[..., None] == 0, 0, values.astype(weights.dtype) * weights[..., None])


def _pool(table: jax.Array, axes: Sequence[_Axis], options: Options) -> jax.Array:
    def step(sums: jax.Array, bins: Sequence[jax.Array], taps: Any) -> jax.Array:
        samples: Any = sum(_weighted(table.at[indices].get(mode="clip"), weights) for indices, weights in taps)
        # Each turn sums the first axis of samples into a last axis of bins. A scatter would add in no fixed order.
        for own, count in zip(bins, options.bins, strict=False):
            is_own = own[:, None] == jnp.arange(count, dtype=own.dtype)[None]
            samples = lax.optimization_barrier(samples)  # XLA would gather them again for each bin.
            samples = sum(jnp.where(is_own[None, None, i, :, None], samples[:, i, :, None], 0) for i in range(own.size))
        return sums + samples

    def pool(axes: Sequence[_Axis]) -> jax.Array:
        zeros = jnp.zeros((axes[0].left.shape[0], *options.bins, table.shape[1]), axes[0].left.dtype)
        return zeros if table.shape[0] == 0 else _fold(step, zeros, axes, options)

    return pool(axes) if options.sampling_ratio else lax.map(pool, _one_by_one(axes))


def _spread(pooled: jax.Array, axes: Sequence[_Axis], cells: Any, options: Options) -> jax.Array:
    def spread(table: jax.Array, boxes: Any) -> tuple[jax.Array, None]:
        def step(table: jax.Array, bins: Sequence[jax.Array], taps: Any) -> jax.Array:
            samples = boxes[0][:, bins[0]][:, :, bins[1]] if bins else boxes[0]
            for indices, weights in taps:
                table = table.at[indices].add(_weighted(samples, weights), mode="drop")
            return table

        return _fold(step, table, boxes[1], options), None

    zeros = jnp.zeros((cells, pooled.shape[-1]), pooled.dtype)
    if options.sampling_ratio:
        return spread(zeros, (pooled, axes))[0]
    return lax.scan(spread, zeros, _one_by_one((pooled, axes)))[0]
