"""Soft-NMS of one image in plain JAX."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._boxes import geometry
from jaxops._boxes.select_plain import area, flush


def suppress(
    boxes: jax.Array, scores: jax.Array, labels: jax.Array, sigma: jax.Array, threshold: jax.Array, max_output: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The kept candidates, their count and their decayed scores. A candidate that takes no part has a score of 0."""
    # A spare candidate keeps every index in bounds.
    scores, labels = jnp.pad(flush(scores), (0, 1)), jnp.pad(labels, (0, 1))
    corners = jnp.pad(flush(boxes).T, ((0, 0), (0, 1)))
    corners = jnp.where(jnp.isfinite(area(corners))[None] & (area(corners) > 0)[None], corners, 0)
    rate = jnp.where(jnp.isnan(sigma), 0, 1 / jnp.maximum(sigma, jnp.finfo(sigma.dtype).tiny))

    def eligible(scores: jax.Array) -> jax.Array:
        scores = flush(scores)
        return jnp.where(scores > jnp.maximum(flush(threshold), 0), scores, 0)

    def keep_best(state: Any) -> Any:
        scores, kept, count, decayed = state
        best = lax.argmax(scores, 0, jnp.int32)
        iou = geometry.overlap(list(corners), list(corners[:, best]))
        rest = jnp.where(labels == labels[best], scores * jnp.exp(-(iou**2) * rate), scores).at[best].set(0)
        return eligible(rest), kept.at[count].set(best), count + 1, decayed.at[count].set(scores[best])

    nothing = jnp.full(max_output + 1, -1, jnp.int32), jnp.int32(0), jnp.zeros(max_output + 1, scores.dtype)
    _, kept, count, decayed = lax.while_loop(
        lambda state: (state[2] < max_output) & state[0].any(), keep_best, (eligible(scores), *nothing)
    )
    return kept[:-1], count, decayed[:-1]
