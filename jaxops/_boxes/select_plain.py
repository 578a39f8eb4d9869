"""Greedy NMS of one image in plain JAX. It works a tile at a time, so memory is linear in the candidates."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import min_dim

from jaxops._arguments import compute_dtype

_TILE = 256


def flush(x: jax.Array) -> jax.Array:
    """`x` in the type that it computes in, with subnormals and -0.0 as 0.0."""
    x = x.astype(compute_dtype(x.dtype))
    return jnp.where(jnp.abs(x) < jnp.finfo(x.dtype).tiny, 0, x)


def rank(scores: jax.Array, threshold: jax.Array, valid: jax.Array | None, top_k: int) -> jax.Array:
    """The positions of the best `top_k` candidates in `scores`, in order and padded with -1."""
    scores = flush(scores)
    eligible = scores > flush(threshold)
    if valid is not None:
        eligible &= valid
    keys = jnp.where(eligible, -scores, jnp.inf)
    # Not lax.top_k, for which XLA gathers a sharded batch.
    keys, positions = lax.sort_key_val(keys, jnp.arange(keys.size, dtype=jnp.int32))
    return jnp.where(keys < jnp.inf, positions, -1)[: min_dim(top_k, keys.size)]


def suppress(
    ranked: jax.Array, boxes: jax.Array, labels: jax.Array, threshold: jax.Array, max_output: int
) -> tuple[jax.Array, jax.Array]:
    """The survivors among `ranked`, whose `boxes` and `labels` are in the same order, and their count."""
    threshold = _positive(jnp.where(threshold < 1, threshold, 1))
    size = _TILE if jax.export.is_symbolic_dim(ranked.size) else min(_TILE, max(ranked.size, 1))
    candidates = jnp.sum(ranked >= 0, dtype=jnp.int32)
    # A spare tile keeps every slice in bounds. Its boxes are empty, and so remove nothing.
    entries = [
        jnp.pad(ranked, (0, size), constant_values=-1),
        jnp.pad(flush(boxes).T, ((0, 0), (0, size))),
        jnp.pad(labels, (0, size)),
    ]
    slots = min_dim(max_output, ranked.size) + size

    def tile_of(arrays: Any, start: jax.Array) -> Any:
        return [lax.dynamic_slice_in_dim(x, start, size, x.ndim - 1) for x in arrays]

    def removes(earlier: Any, later: Any) -> jax.Array:
        same_class = earlier[2][:, None] == later[2][None, :]
        return same_class & _iou_exceeds(earlier[1][:, :, None], later[1][:, None, :], threshold)

    def select_tile(state: Any) -> Any:
        start, count, kept = state
        tile = tile_of(entries, start)
        alive = lax.fori_loop(
            jnp.int32(0),
            (count + size - 1) // size,
            lambda i, alive: alive & ~removes(tile_of(kept, i * size), tile).any(0),
            tile[0] >= 0,
        )
        alive = _settle(jnp.triu(removes(tile, tile), 1), alive)
        places = jnp.where(alive, count + jnp.cumsum(alive, dtype=jnp.int32) - 1, slots)
        kept = [x.at[..., places].set(new, mode="drop") for x, new in zip(kept, tile, strict=True)]
        return start + size, count + jnp.sum(alive, dtype=jnp.int32), kept

    nothing = [jnp.zeros((*x.shape[:-1], slots), x.dtype) for x in entries]
    _, count, kept = lax.while_loop(
        lambda state: (state[0] < candidates) & (state[1] < max_output),
        select_tile,
        (jnp.int32(0), jnp.int32(0), nothing),
    )
    places = jnp.arange(max_output, dtype=jnp.int32)
    survivors = jnp.where(places < count, kept[0].at[places].get(mode="clip"), -1)
    return survivors, jnp.minimum(count, max_output).astype(jnp.int32)


def _settle(removes: jax.Array, alive: jax.Array) -> jax.Array:
    """Iterates to the one fixed point, which is the greedy result. Each round settles at least one more box."""

    def step(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        kept = alive & ~(removes & state[0][:, None]).any(0)
        return kept, (kept != state[0]).any()

    return lax.while_loop(lambda state: state[1], step, (alive, jnp.array(True)))[0]


def _positive(x: jax.Array) -> jax.Array:
    """max(x, 0), where subnormals and NaN count as zero. It also stops XLA from fusing a product into a sum."""
    return jnp.where(x >= jnp.finfo(x.dtype).tiny, x, 0)


def area(box: Any) -> jax.Array:
    return _positive(_positive(box[2] - box[0]) * _positive(box[3] - box[1]))


def _iou_exceeds(a: jax.Array, b: jax.Array, threshold: jax.Array) -> jax.Array:
    """For boxes with their corners on the first axis. NaN or infinity in either makes the IoU zero."""
    common = area((*jnp.maximum(a[:2], b[:2]), *jnp.minimum(a[2:], b[2:])))
    return _quotient_exceeds(common, area(a) + area(b) - common, threshold)


def _quotient_exceeds(top: jax.Array, bottom: jax.Array, threshold: jax.Array) -> jax.Array:
    """Whether the correctly rounded top / bottom exceeds `threshold`. XLA divides inexactly on accelerators."""
    quotient = _positive(top / bottom)
    fraction_bits = jnp.finfo(top.dtype).nmant
    integer = jnp.dtype(f"int{8 * top.dtype.itemsize}")

    def bits(x: jax.Array) -> jax.Array:
        return lax.bitcast_convert_type(x, integer)

    def significand(x: jax.Array) -> jax.Array:
        return bits(x) & (2**fraction_bits - 1) | 2**fraction_bits

    def exponent(x: jax.Array) -> jax.Array:
        return (bits(x) >> fraction_bits) + jnp.finfo(top.dtype).minexp - 1

    # It rounds to more than the threshold if top > bottom * (threshold + half a unit in the last place). Where the two
    # sides are close, their difference fits in an integer even though each of them wraps around.
    shift = exponent(top) - exponent(bottom) - exponent(threshold) + fraction_bits + 1
    excess = (significand(top) << shift) - significand(bottom) * (2 * significand(threshold) + 1)
    close = (jnp.abs(bits(quotient) - bits(threshold)) <= 8) & (quotient > 0)
    return jnp.where(close, excess > 0, quotient > threshold)
