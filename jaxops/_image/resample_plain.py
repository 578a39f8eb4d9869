"""Resampling in plain JAX, with the windows and weights of src/image/scaling.h.

It gathers one tap of every window at a time. Matrix products would take memory quadratic in the sides, and would
spread one NaN over the whole result.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import max_dim, min_dim

from jaxops._image import regions

_UNROLLED_TAPS = 4  # In each turn of a loop. Up to twice as many need no loop.


def is_tiny(source: tuple[int, int], result: tuple[int, int], channels: int) -> bool:
    """Whether the adjoint needs no scatter, which on a GPU adds in no fixed order."""
    sides = (*source, *result)
    if any(map(jax.export.is_symbolic_dim, (*sides, channels))):
        return False
    return max(sides) <= 32 and max(math.prod(source), math.prod(result)) * channels <= 512


class End(NamedTuple):
    """An image's size, and the clipped region of it that takes part."""

    size: tuple[int, int]
    region: jax.Array


class _Taps(NamedTuple):
    """Each is (taps, result pixels)."""

    pixels: jax.Array
    weights: jax.Array
    used: jax.Array


@dataclasses.dataclass(frozen=True)
class Scaling:
    """A linear map from one (H, W, C) image's region to another's. Outside that region, its values mean nothing."""

    source: End
    result: End
    flip: jax.Array
    radius: int
    antialias: bool
    letterboxed: bool

    def copy(self, image: jax.Array) -> jax.Array:
        rows, columns = (self._taps(axis, jnp.float32).pixels[0] for axis in (0, 1))
        return _take(_take(image, rows, 0), columns, 1)

    def forward(self, image: jax.Array, dtype: Any) -> jax.Array:
        def along(axis: int, x: jax.Array) -> jax.Array:
            taps = self._taps(axis, dtype)

            def add(tap: jax.Array, total: jax.Array) -> jax.Array:
                return total + _weighted(_take(x, taps.pixels[tap], axis), taps, tap, axis)

            return _over_taps(add, taps, x, axis, self.result.size[axis])

        first, second = self._order()
        return along(second, along(first, image))

    def adjoint(self, image: jax.Array, dtype: Any) -> jax.Array:
        def along(axis: int, x: jax.Array) -> jax.Array:
            taps = self._taps(axis, dtype)
            if is_tiny(self.source.size, self.result.size, image.shape[2]):
                return _spread_to_all(x, taps, axis, self.source.size[axis])

            def add(tap: jax.Array, total: jax.Array) -> jax.Array:
                where = (slice(None),) * axis + (taps.pixels[tap],)
                return total.at[where].add(_weighted(x, taps, tap, axis), mode="promise_in_bounds")

            return _over_taps(add, taps, x, axis, self.source.size[axis])

        first, second = self._order()
        return along(first, along(second, image))

    def _order(self) -> tuple[int, int]:
        """Rows first, unless that would leave more values between the passes than both images have."""
        (height, width), (rows, columns) = self.source.size, self.result.size
        is_static = not any(map(jax.export.is_symbolic_dim, (height, width, rows, columns)))
        return (1, 0) if is_static and rows * width > height * width + rows * columns else (0, 1)

    def _max_taps(self, axis: int) -> int:
        if not (self.antialias and self.radius):
            return max(2 * self.radius, 1)
        # A letterbox scales both axes alike, but rounding a short side down can shrink it by half as much again.
        axes, slack = ((0, 1), 3) if self.letterboxed else ((axis,), 2)
        taps = 2 * self.radius
        for i in axes:
            taps = max_dim(taps, -(-slack * self.radius * self.source.size[i] // self.result.size[i]))
        return min_dim(taps, self.source.size[axis])

    def _taps(self, axis: int, dtype: Any) -> _Taps:
        (source_start, inputs), (result_start, outputs) = (
            (x[1 - axis] for x in regions.start_and_extent(end.region)) for end in (self.source, self.result)
        )
        pixel = jnp.arange(self.result.size[axis], dtype=jnp.int32) - result_start
        inside = (pixel >= 0) & (pixel < outputs)
        outputs = jnp.maximum(outputs, 1)
        pixel = jnp.clip(jnp.where(self.flip & (axis == 1), outputs - 1 - pixel, pixel), 0, outputs - 1)

        # On a scale where source pixels are `spacing` apart, a window's centre is `past` into source pixel `nearest`.
        spacing = 2 * outputs
        nearest, past = regions.divmod_product(2 * pixel + 1, inputs, spacing)
        copies = (inputs == outputs) | (self.radius == 0)
        unit = 2 * jnp.maximum(inputs, outputs) if self.antialias else spacing
        first = jnp.where(copies, nearest, jnp.maximum(nearest + (past + outputs - self.radius * unit) // spacing, 0))

        tap = jnp.arange(self._max_taps(axis), dtype=jnp.int32)[:, None]
        pixels = first[None] + tap
        distance = jnp.abs((pixels - nearest[None]) * spacing + outputs - past[None])
        used = inside[None] & (pixels < inputs) & jnp.where(copies, tap == 0, distance < self.radius * unit)
        weights = jnp.where(used, jnp.where(copies, 1, _filter(distance, unit, self.radius, dtype)), 0)
        weights /= jnp.where(inside, weights.sum(0), 1)[None]
        pixels = jnp.minimum(source_start + pixels, self.source.size[axis] - 1)
        return lax.optimization_barrier(_Taps(pixels, weights, used))  # Or XLA computes them again for every value.


def _filter(distance: jax.Array, unit: jax.Array, radius: int, dtype: Any) -> jax.Array:
    t = distance.astype(dtype) / unit.astype(dtype)
    if radius <= 1:
        return 1 - t
    if radius == 2:
        return jnp.where(t < 1, (3 * t - 5) * t * t / 2 + 1, (1 - t) * (t - 2) ** 2 / 2)
    return jnp.sinc(t) * jnp.sinc(t / 3)


def _take(x: jax.Array, pixels: jax.Array, axis: int) -> jax.Array:
    return jnp.take(x, pixels, axis, mode="clip")


def _weighted(values: jax.Array, taps: _Taps, tap: jax.Array, axis: int) -> jax.Array:
    weights, used = (jnp.expand_dims(x[tap], (1 - axis, 2)) for x in (taps.weights, taps.used))
    return jnp.where(used, weights * values.astype(weights.dtype), 0)  # Not a zero weight, which would pass NaN on.


def _spread_to_all(x: jax.Array, taps: _Taps, axis: int, length: int) -> jax.Array:
    """The adjoint along one axis, as a sum over every pair of a result pixel and a source pixel."""
    hits = taps.used[..., None] & (taps.pixels[..., None] == jnp.arange(length, dtype=jnp.int32)[None, None])
    weights = jnp.where(hits, taps.weights[..., None], 0).sum(0)[..., None, None]
    values = jnp.moveaxis(x, axis, 0)[:, None].astype(weights.dtype)
    return jnp.moveaxis(jnp.where(hits.any(0)[..., None, None], weights * values, 0).sum(0), 0, axis)


def _over_taps(
    add: Callable[[jax.Array, jax.Array], jax.Array], taps: _Taps, x: jax.Array, axis: int, length: int
) -> jax.Array:
    """Adds up an array like `x` that has `length` along `axis`."""
    zeros = jnp.zeros((*x.shape[:axis], length, *x.shape[axis + 1 :]), taps.weights.dtype)
    count = taps.pixels.shape[0]
    unroll = None if jax.export.is_symbolic_dim(count) else count <= 2 * _UNROLLED_TAPS or _UNROLLED_TAPS
    return lax.fori_loop(0, count, add, zeros, unroll=unroll)
