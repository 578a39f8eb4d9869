"""The functions that have no kernel, and the bare formulas that users would write in their place."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

import jaxops
from jaxops import blas


class Formula(NamedTuple):
    shapes: str  # Of the inputs and the result, a character for each axis. The size of "n" grows with the job.
    ours: Callable[..., jax.Array]
    bare: Callable[..., jax.Array]


def _centred(boxes: jax.Array) -> tuple[jax.Array, jax.Array]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def _iou(a: jax.Array, b: jax.Array) -> jax.Array:
    a, b = a.T[:, :, None], b.T[:, None]
    width, height = (jnp.maximum(jnp.minimum(a[i + 2], b[i + 2]) - jnp.maximum(a[i], b[i]), 0) for i in (0, 1))
    return width * height / (sum((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b)) - width * height)


def _encode(boxes: jax.Array, anchors: jax.Array) -> jax.Array:
    (centre, size), (origin, unit) = _centred(boxes), _centred(anchors)
    return jnp.concatenate([(centre - origin) / unit, jnp.log(size / unit)], -1)


def _decode(deltas: jax.Array, anchors: jax.Array) -> jax.Array:
    origin, unit = _centred(anchors)
    centre, size = origin + deltas[..., :2] * unit, jnp.exp(jnp.minimum(deltas[..., 2:], math.log(1000 / 16))) * unit
    return jnp.concatenate([centre - size / 2, centre + size / 2], -1)


def _product(spec: str) -> Callable[..., jax.Array]:
    return lambda a, b: jnp.einsum(spec, a, b, precision="highest")


BY_NAME = {
    "box_iou": Formula("n4,j4,nj", jaxops.box_iou, _iou),
    "box_convert": Formula(
        "n4,n4", lambda x: jaxops.box_convert(x, "xyxy", "cxcywh"), lambda x: jnp.concatenate(_centred(x), -1)
    ),
    "box_clip": Formula(
        "n4,n4", lambda x: jaxops.box_clip(x, (0.7, 0.9)), lambda x: x.clip(0, jnp.array([[0.9, 0.7] * 2]))
    ),
    "box_encode": Formula("n4,n4,n4", jaxops.box_encode, _encode),
    "box_decode": Formula("n4,n4,n4", jaxops.box_decode, _decode),
    "conv": Formula(
        "nssc,33cc,nssc",
        lambda x, weights: jaxops.conv(x, weights, padding="SAME"),
        lambda x, weights: lax.conv_general_dilated(x, weights, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")),
    ),
    "gemm": Formula("nk,kj,nj", blas.gemm, _product("nk,kj->nj")),
    "gemv": Formula("nk,k,n", blas.gemv, _product("nk,k->n")),
    "axpy": Formula("nk,nk,nk", lambda x, y: blas.axpy(0.3, x, y), lambda x, y: 0.3 * x + y),
    "scal": Formula("nk,nk", lambda x: blas.scal(0.3, x), lambda x: 0.3 * x),
    "dot": Formula("nk,nk,n", blas.dot, lambda x, y: (x * y).sum(-1)),
    "outer": Formula("nc,nj,ncj", blas.outer, lambda x, y: x[..., None] * y[..., None, :]),
    "asum": Formula("nk,n", blas.asum, lambda x: jnp.abs(x).sum(-1)),
}
