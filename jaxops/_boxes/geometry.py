"""Box formats, clipping, coding and overlap, in plain JAX."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops import _arguments
from jaxops._arguments import Array, ArrayLike

Format = Literal["xyxy", "yxyx", "xywh", "cxcywh"]
Kind = Literal["iou", "giou", "diou", "ciou"]

_LEAST_SIDE = 1e-6
_MAX_LOG_SCALE = math.log(1000 / 16)
_EPSILON = 1e-7  # torchvision's, in DIoU and CIoU.
_WEIGHT = _arguments.Rule("positive and finite", lambda x: (x > 0) & (x < math.inf))


def box_convert(boxes: ArrayLike, in_format: Format, out_format: Format) -> jax.Array:
    """Changes the format of boxes.

    Args:
        boxes: (..., 4) floats or integers.
        in_format: "xyxy" or "yxyx" for two corners, "xywh" for the top left corner and the size, or "cxcywh" for the
            centre and the size.
        out_format: The same, for the result.

    Returns:
        (..., 4). Floats keep their dtype. Integers give at least int32, or float32 if either format is "cxcywh".
    """
    return _convert(
        checked("boxes", boxes),
        _arguments.choice("in_format", in_format, get_args(Format)),
        _arguments.choice("out_format", out_format, get_args(Format)),
    )


def box_clip(boxes: ArrayLike, size: ArrayLike) -> jax.Array:
    """Moves corners to within an image: x to [0, width] and y to [0, height]. NaN stays NaN.

    Args:
        boxes: (..., N, 4) corners x1, y1, x2, y2, floats or integers.
        size: (height, width), or (..., 2) for a size of its own for each image. May be traced.

    Returns:
        An array like `boxes`.
    """
    boxes = checked("boxes", boxes)
    _arguments.check_is_no_pair_of_arrays("size", size, "[heights, widths]")
    if isinstance(size, tuple | list) and any(map(jax.export.is_symbolic_dim, size)):
        size = _arguments.integers("size", size)
    size = _arguments.numbers("size", size, _float_dtype(boxes), boxes, _arguments.within(0, math.inf))
    if size.shape[-1:] != (2,):
        raise ValueError(f"size must be (height, width), or have shape (..., 2), got shape {size.shape}")
    _arguments.check_broadcasts("the batch of size", size.shape[:-1], boxes.shape[:-2], "that of boxes")
    return _clip(boxes, size)


def box_encode(boxes: ArrayLike, anchors: ArrayLike, *, weights: ArrayLike = (1, 1, 1, 1)) -> jax.Array:
    """The deltas that turn anchors into boxes: the targets of a Faster R-CNN or RetinaNet regressor.

    They are the shift of the centre in units of the anchor's sides, and the logarithms of the ratios of the sides.
    Sides count as at least 1e-6, so that padding gives finite values and gradients.

    Args:
        boxes: (..., 4) corners x1, y1, x2, y2.
        anchors: (..., 4) corners, which broadcast with `boxes`.
        weights: Four positive numbers that multiply dx, dy, dw and dh. May be traced.

    Returns:
        (..., 4) deltas dx, dy, dw, dh, in float32, or float64 if an input is.
    """
    return _encode(*_coding_inputs("boxes", boxes, anchors, weights))


def box_decode(
    deltas: ArrayLike,
    anchors: ArrayLike,
    *,
    weights: ArrayLike = (1, 1, 1, 1),
    max_log_scale: ArrayLike = _MAX_LOG_SCALE,
) -> jax.Array:
    """Applies deltas to anchors: the inverse of `box_encode`.

    Args:
        deltas: (..., 4) dx, dy, dw, dh.
        anchors: (..., 4) corners x1, y1, x2, y2, which broadcast with `deltas`.
        weights: Four positive numbers that divide the deltas. May be traced.
        max_log_scale: The most that dw and dh count as after that, which keeps their exponentials finite. By default,
            log(1000 / 16). May be traced.

    Returns:
        (..., 4) corners, in float32, or float64 if an input is.
    """
    deltas, anchors, weights = _coding_inputs("deltas", deltas, anchors, weights)
    limit = _arguments.per_item(
        "max_log_scale", max_log_scale, weights.dtype, deltas, 0, _arguments.within(-math.inf, math.inf)
    )
    return _decode(deltas, anchors, weights, limit)


def box_iou(a: ArrayLike, b: ArrayLike, *, kind: Kind = "iou") -> jax.Array:
    """The overlap of each box in `a` with each box in `b`.

    An empty or inverted box has an IoU of 0 with any other, and finite values and gradients of every kind.

    Args:
        a: (..., N, 4) corners x1, y1, x2, y2, floats or integers.
        b: (..., M, 4) corners, whose batch axes broadcast with those of `a`.
        kind: "iou" for intersection over union, or its generalized, distance or complete form: "giou", "diou", "ciou".

    Returns:
        (..., N, M) in float32, or float64 if an input is.
    """
    a, b = checked("a", a, "(..., N, 4)"), checked("b", b, "(..., M, 4)")
    _arguments.check_batches(a=a.shape[:-2], b=b.shape[:-2])
    return _pairwise(a, b, _arguments.choice("kind", kind, get_args(Kind)))


def checked(name: str, value: ArrayLike, shape: str = "(..., 4)") -> Array:
    boxes = _arguments.array(name, value, "floats or integers")
    _arguments.check_fits(name, boxes)
    if boxes.ndim < shape.count(",") or boxes.shape[-1] != 4:
        raise ValueError(f"{name} must have shape {shape}, got {boxes.shape}")
    return boxes


def _float_dtype(*arrays: Array) -> np.dtype[Any]:
    return _arguments.compute_dtype(*(x.dtype for x in arrays))


def _coding_inputs(name: str, value: ArrayLike, anchors: ArrayLike, weights: ArrayLike) -> tuple[Array, Array, Array]:
    value, anchors = checked(name, value), checked("anchors", anchors)
    _arguments.check_batches(**{name: value.shape[:-1]}, anchors=anchors.shape[:-1])
    weights = _arguments.numbers("weights", weights, _float_dtype(value, anchors), value, _WEIGHT)
    if weights.shape != (4,):
        raise ValueError(f"weights must be four numbers, got shape {weights.shape}")
    return value, anchors, weights


def _halves(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return x[..., :2], x[..., 2:]


def _alike(*arrays: jax.Array) -> list[jax.Array]:
    """With one float dtype and one rank."""
    dtype, rank = _float_dtype(*arrays), max(x.ndim for x in arrays)
    return [_arguments.with_rank(x.astype(dtype), rank) for x in arrays]


def _convert_halves(first: jax.Array, second: jax.Array, old: Format, new: Format) -> Sequence[jax.Array]:
    if old == "yxyx":
        first, second = first[..., ::-1], second[..., ::-1]
    elif old != "xyxy":
        first, second = (first, first + second) if old == "xywh" else (first - second / 2, first + second / 2)
    if new == "yxyx":
        first, second = first[..., ::-1], second[..., ::-1]
    elif new != "xyxy":
        first, second = first if new == "xywh" else first / 2 + second / 2, second - first
    return first, second


@functools.partial(jax.jit, static_argnums=(1, 2))
def _convert(boxes: jax.Array, old: Format, new: Format) -> jax.Array:
    is_float = _arguments.holds(boxes.dtype, "floats")
    has_halves = is_float or "cxcywh" in (old, new)
    values = jnp.asarray(boxes.astype(_float_dtype(boxes)) if has_halves else _arguments.as_indices(boxes))
    if old != new:
        values = jnp.concatenate(_convert_halves(*_halves(values), old, new), -1)
    return values.astype(boxes.dtype) if is_float else values


def _at_least(x: jax.Array, low: jax.typing.ArrayLike) -> jax.Array:
    """Unlike jnp.maximum, it passes the whole gradient where x is on the bound, as a box on an edge often is."""
    return jnp.where(x < low, low, x)


def _at_most(x: jax.Array, high: jax.typing.ArrayLike) -> jax.Array:
    return jnp.where(x > high, high, x)


@jax.jit
def _clip(boxes: jax.Array, size: jax.Array) -> jax.Array:
    size = size if boxes.ndim == 1 else _arguments.with_rank(size[..., None, :], boxes.ndim)
    if boxes.dtype.itemsize == 2 and _arguments.holds(boxes.dtype, "floats"):  # Rounding up would leave the image.
        (fraction, exponent), bits = jnp.frexp(size), jnp.finfo(boxes.dtype).nmant + 1
        size = jnp.minimum(jnp.ldexp(jnp.floor(fraction * 2**bits), exponent - bits), float(jnp.finfo(boxes.dtype).max))
    limits = jnp.concatenate([size[..., ::-1]] * 2, -1).astype(boxes.dtype)  # Narrow integers saturate.
    return _at_most(_at_least(boxes, 0), limits)


@jax.jit
def _encode(boxes: jax.Array, anchors: jax.Array, weights: jax.Array) -> jax.Array:
    boxes, anchors, weights = _alike(boxes, anchors, weights)
    (centre, size), (origin, unit) = (_convert_halves(*_halves(x), "xyxy", "cxcywh") for x in (boxes, anchors))
    size, unit = _at_least(size, _LEAST_SIDE), _at_least(unit, _LEAST_SIDE)
    shift_weights, scale_weights = _halves(weights)
    return jnp.concatenate([shift_weights * ((centre - origin) / unit), scale_weights * jnp.log(size / unit)], -1)


@jax.jit
def _decode(deltas: jax.Array, anchors: jax.Array, weights: jax.Array, max_log_scale: jax.Array) -> jax.Array:
    deltas, anchors, weights = _alike(deltas, anchors, weights)
    shift, log_scale = map(jnp.divide, _halves(deltas), _halves(weights))
    origin, unit = _convert_halves(*_halves(anchors), "xyxy", "cxcywh")
    scale = jnp.exp(_at_most(log_scale, max_log_scale))
    return jnp.concatenate(_convert_halves(origin + shift * unit, scale * unit, "cxcywh", "xyxy"), -1)


@functools.partial(jax.jit, static_argnums=2)
def _pairwise(a: jax.Array, b: jax.Array, kind: Kind) -> jax.Array:
    a, b = _alike(a, b)
    return overlap([a[..., :, None, i] for i in range(4)], [b[..., None, :, i] for i in range(4)], kind)


def overlap(a: Sequence[jax.Array], b: Sequence[jax.Array], kind: Kind = "iou") -> jax.Array:
    """Of boxes given as four coordinates each, which broadcast."""

    def sides(box: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        return _at_least(box[2] - box[0], 0), _at_least(box[3] - box[1], 0)

    def area(box: Sequence[jax.Array]) -> jax.Array:
        return jnp.multiply(*sides(box))

    def share(part: jax.Array, whole: jax.Array) -> jax.Array:
        return part / jnp.where(whole == 0, 1, whole)

    def angle(box: Sequence[jax.Array]) -> jax.Array:
        width, height = sides(box)
        return jnp.arctan2(width, jnp.where(width + height == 0, 1, height))

    common = area([*map(jnp.maximum, a[:2], b[:2]), *map(jnp.minimum, a[2:], b[2:])])
    union = area(a) + area(b) - common
    iou = share(common, union)
    if kind == "iou":
        return iou
    hull = [*map(jnp.minimum, a[:2], b[:2]), *map(jnp.maximum, a[2:], b[2:])]
    if kind == "giou":
        return iou - share(area(hull) - union, area(hull))

    distance = sum(((a[i] + a[i + 2]) / 2 - (b[i] + b[i + 2]) / 2) ** 2 for i in (0, 1))
    diou = iou - distance / (sum(side**2 for side in sides(hull)) + _EPSILON)
    if kind == "diou":
        return diou
    mismatch = 4 / math.pi**2 * (angle(a) - angle(b)) ** 2
    # Rounding can put the IoU of equal boxes just over 1.
    return diou - lax.stop_gradient(mismatch / (_at_least(1 - iou, 0) + mismatch + _EPSILON)) * mismatch
