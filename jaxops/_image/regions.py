"""Exact arithmetic on regions: int32 arrays (..., 4) of corners x1, y1, x2, y2, end-exclusive."""

import jax
import jax.numpy as jnp

from jaxops._arguments import with_rank

MAX_SIDE = 2**20


def whole(size: tuple[int, int]) -> jax.Array:
    """The region of an image of `size` = (height, width)."""
    return jnp.array([0, 0, size[1], size[0]], jnp.int32)


def start_and_extent(region: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each (..., 2), x first."""
    return region[..., :2], region[..., 2:] - region[..., :2]


def clip(region: jax.Array, size: tuple[int, int]) -> jax.Array:
    """The part of `region` within an image of `size`. An inverted region becomes an empty one."""
    limit = with_rank(whole(size)[2:], region.ndim)
    start = jnp.clip(region[..., :2], 0, limit)
    return jnp.concatenate([start, jnp.clip(region[..., 2:], start, limit)], -1)


def contains(region: jax.Array, size: tuple[int, int]) -> jax.Array:
    """(..., height, width) bools: which pixels of an image of `size` lie in `region`."""
    x1, y1, x2, y2 = (region[..., i, None, None] for i in range(4))
    y, x = (with_rank(jnp.arange(side, dtype=jnp.int32), x1.ndim) for side in size)
    y = y.mT
    return (x >= x1) & (x < x2) & (y >= y1) & (y < y2)


def fit(region: jax.Array, size: tuple[int, int]) -> jax.Array:
    """The largest centred region of an image of `size` with the aspect ratio of `region`, or empty if that is."""
    _, extent = start_and_extent(region)
    room = with_rank(whole(size)[2:], region.ndim)
    # What each side would measure if the other filled its room. The side that overflows is the one that fills its own.
    other = jnp.maximum(extent[..., ::-1], 1)
    scaled, remainder = divmod_product(extent, room[..., ::-1], other)
    fitted = jnp.clip(scaled + (2 * remainder >= other).astype(jnp.int32), 1, room)
    fitted = jnp.where((extent > 0).all(-1, keepdims=True), fitted, 0)
    start = (room - fitted) // 2
    return jnp.concatenate([start, start + fitted], -1)


def divmod_product(a: jax.Array, b: jax.Array, divisor: jax.Array) -> tuple[jax.Array, jax.Array]:
    """divmod(a * b, divisor) in int32, although the product may not fit. Quotients stop at 2 * MAX_SIDE.

    The float32 estimate is off by a few at most, so the remainder fits, and wrapping products give it exactly.
    """
    estimate = a.astype(jnp.float32) * b.astype(jnp.float32) / divisor.astype(jnp.float32)
    quotient = jnp.minimum(estimate, 2 * MAX_SIDE).astype(jnp.int32)
    correction, remainder = jnp.divmod(jnp.where(quotient < 2 * MAX_SIDE, a * b - quotient * divisor, 0), divisor)
    return quotient + correction, remainder
