"""`nms`, `multiclass_nms` and `soft_nms`."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import min_dim

from jaxops import _arguments
from jaxops._arguments import Array, ArrayLike
from jaxops._boxes import select
from jaxops._boxes.detections import Detections
from jaxops._primitive import Implementation

_POSITIVE = _arguments.Rule("positive", lambda x: x > 0)


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: ArrayLike = 0.5,
    *,
    classes: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    score_threshold: ArrayLike = -math.inf,
    top_k: int | None = None,
    max_output: int | None = None,
    implementation: Implementation = None,
) -> Detections:
    """Exact greedy non-maximum suppression.

    Goes through the boxes by descending score, lower index first among ties, and keeps each one unless a kept box of
    its class overlaps it by more than `iou_threshold`.

    Args:
        boxes: (..., N, 4) corners x1, y1, x2, y2, floats or integers. Corners with y first work alike.
        scores: (..., N) floats. NaN is never kept.
        iou_threshold: In [0, 1]. May be traced, and may differ over the batch.
        classes: (..., N) integers within int32. Boxes of different classes never remove each other.
        valid: (..., N) bools. Boxes where it is false take no part.
        score_threshold: Only scores above it take part. May be traced, and may differ over the batch.
        top_k: Only this many of the best scores take part, counted across classes.
        max_output: The length M of the result. By default, min(N, `top_k`).
        implementation: "native" for the kernels, "xla" for plain JAX, or None for the faster of the two.

    Returns:
        The kept boxes, best first, padded to length M.
    """
    boxes, scores = _scored_boxes(boxes, scores)
    limit = _top_k(top_k)
    length = min_dim(scores.shape[-1], limit) if max_output is None else _arguments.integer("max_output", max_output, 0)
    return _nms(
        boxes,
        scores,
        *_thresholds(iou_threshold, score_threshold, boxes, scores, scores.ndim - 1),
        _classes(classes, scores.shape),
        None if valid is None else _arguments.per_box("valid", valid, "bools", scores.shape),
        select.Options(limit, length, length),
        implementation,
    )


def multiclass_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: ArrayLike = 0.5,
    *,
    max_output: int,
    valid: ArrayLike | None = None,
    score_threshold: ArrayLike = -math.inf,
    top_k: int | None = None,
    class_agnostic: bool = False,
    implementation: Implementation = None,
) -> Detections:
    """`nms` for a detector's raw output, where each pair of a box and a class is a candidate.

    Ties go to the lower box, then the lower class. A box can be kept once for each class.

    Args:
        boxes: (..., N, 4) corners, or (..., N, C, 4) for a box of its own for each class.
        scores: (..., N, C) floats.
        iou_threshold: As in `nms`.
        max_output: The length M of the result.
        valid: (..., N) bools. Boxes where it is false take no part.
        score_threshold: As in `nms`.
        top_k: Only this many of the best pairs take part.
        class_agnostic: Whether a kept box removes boxes of other classes too.
        implementation: As in `nms`.

    Returns:
        The kept pairs, best first, padded to length M. Their `indices` count boxes, not pairs.
    """
    boxes = _arguments.array("boxes", boxes, "floats or integers")
    scores = _arguments.array("scores", scores, "floats")
    if scores.ndim < 2 or boxes.shape not in ((*scores.shape[:-1], 4), (*scores.shape, 4)):
        raise ValueError(
            "scores must have shape (..., N, C), and boxes (..., N, 4) or (..., N, C, 4), "
            f"got scores {scores.shape} and boxes {boxes.shape}"
        )
    return _multiclass_nms(
        boxes,
        scores,
        *_thresholds(iou_threshold, score_threshold, boxes, scores, scores.ndim - 2),
        None if valid is None else _arguments.per_box("valid", valid, "bools", scores.shape[:-1]),
        _top_k(top_k),
        _arguments.integer("max_output", max_output, 0),
        _arguments.flag("class_agnostic", class_agnostic),
        implementation,
    )


def soft_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    max_output: int,
    sigma: ArrayLike = 0.5,
    classes: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    score_threshold: ArrayLike = 0.001,
    implementation: Implementation = None,
) -> Detections:
    """Gaussian Soft-NMS, which lowers the scores of overlapping boxes instead of removing them.

    It keeps the box with the highest current score, lower index first among ties, multiplies the other scores of its
    class by `exp(-iou**2 / sigma)`, and repeats.

    Args:
        boxes: As in `nms`.
        scores: (..., N) floats. NaN, zero and negative scores are never kept.
        max_output: The length M of the result.
        sigma: Positive. A smaller one lowers scores more. May be traced, and may differ over the batch.
        classes: As in `nms`.
        valid: As in `nms`.
        score_threshold: Only current scores above it are kept. May be traced, and may differ over the batch.
        implementation: As in `nms`.

    Returns:
        The kept boxes with their lowered scores, best first, padded to length M. Gradients treat the factor by which a
        score was lowered as a constant.
    """
    boxes, scores = _scored_boxes(boxes, scores)
    batch_rank, length = scores.ndim - 1, _arguments.integer("max_output", max_output, 0)
    return _nms(
        boxes,
        scores,
        _arguments.per_item(
            "sigma", sigma, _arguments.compute_dtype(boxes.dtype, scores.dtype), scores, batch_rank, _POSITIVE
        ),
        _arguments.per_item(
            "score_threshold", score_threshold, _arguments.compute_dtype(scores.dtype), scores, batch_rank
        ),
        _classes(classes, scores.shape),
        None if valid is None else _arguments.per_box("valid", valid, "bools", scores.shape),
        select.Options(select.MAX_CANDIDATES, length, length, soft=True),
        implementation,
    )


def _top_k(top_k: int | None) -> int:
    return select.MAX_CANDIDATES if top_k is None else min(_arguments.integer("top_k", top_k, 0), select.MAX_CANDIDATES)


def _classes(classes: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
    if classes is None:
        return None
    classes = _arguments.per_box("classes", classes, "integers", shape)
    if isinstance(classes, np.ndarray) and (wrapped := classes != classes.astype(np.int32)).any():
        raise ValueError(f"classes must fit in int32, got {classes[wrapped][0]}")
    return classes


def _scored_boxes(boxes: ArrayLike, scores: ArrayLike) -> tuple[Array, Array]:
    boxes = _arguments.array("boxes", boxes, "floats or integers")
    scores = _arguments.array("scores", scores, "floats")
    if scores.ndim < 1 or boxes.shape != (*scores.shape, 4):
        raise ValueError(
            f"boxes and scores must have shapes (..., N, 4) and (..., N), got {boxes.shape} and {scores.shape}"
        )
    return boxes, scores


def _thresholds(iou: ArrayLike, score: ArrayLike, boxes: Array, scores: Array, batch_rank: int) -> tuple[Array, Array]:
    fraction = _arguments.within(0, 1)
    return (
        _arguments.per_item("iou_threshold", iou, _arguments.compute_dtype(boxes.dtype), scores, batch_rank, fraction),
        _arguments.per_item("score_threshold", score, _arguments.compute_dtype(scores.dtype), scores, batch_rank),
    )


@functools.partial(jax.jit, static_argnums=(6, 7))
def _nms(
    boxes: jax.Array,
    scores: jax.Array,
    iou_or_sigma: jax.Array,
    score_threshold: jax.Array,
    classes: jax.Array | None,
    valid: jax.Array | None,
    options: select.Options,
    implementation: Implementation,
) -> Detections:
    classes = None if classes is None else classes.astype(jnp.int32)
    return select.select(
        boxes, scores[..., None], iou_or_sigma, score_threshold, classes, valid, options, implementation
    )


@functools.partial(jax.jit, static_argnums=(5, 6, 7, 8))
def _multiclass_nms(
    boxes: jax.Array,
    scores: jax.Array,
    iou_threshold: jax.Array,
    score_threshold: jax.Array,
    valid: jax.Array | None,
    top_k: int,
    max_output: int,
    class_agnostic: bool,
    implementation: Implementation,
) -> Detections:
    columns = scores.shape[-1]
    if jax.export.is_symbolic_dim(columns):
        raise TypeError(f"scores must have a constant number of classes, got the symbolic size {columns}")
    boxes = jax.lax.collapse(boxes, scores.ndim - 2, boxes.ndim - 1)
    options = select.Options(top_k, max_output, max_output, scores_per_row=columns, class_agnostic=class_agnostic)
    return select.select(boxes, scores, iou_threshold, score_threshold, None, valid, options, implementation)
