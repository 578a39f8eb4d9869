"""`box_nms`: NMS on whole rows, with the interface of MXNet's operator."""

import functools
import math
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.core import min_dim

from jaxops import _arguments
from jaxops._arguments import ArrayLike
from jaxops._boxes import geometry, select
from jaxops._boxes.detections import rows_or_fill
from jaxops._primitive import Implementation

Format = Literal["corner", "center"]

_FORMATS: dict[Format, geometry.Format] = {"corner": "xyxy", "center": "cxcywh"}


class _Settings(NamedTuple):
    top_k: int
    coord_start: int
    score_index: int
    id_index: int
    background_id: int
    force_suppress: bool
    in_format: Format
    out_format: Format
    implementation: Implementation


def box_nms(
    data: ArrayLike,
    overlap_thresh: ArrayLike = 0.5,
    valid_thresh: ArrayLike = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
    *,
    implementation: Implementation = None,
) -> jax.Array:
    """Exact greedy NMS on rows that each hold a score, a box and anything else. Replaces MXNet's `contrib.box_nms`.

    Args:
        data: (..., N, W) floats.
        overlap_thresh: A kept box removes later ones whose IoU with it is greater. At least 0. May be traced, and may
            differ over the batch.
        valid_thresh: Only scores above it take part. May be traced, and may differ over the batch.
        topk: Only this many of the best rows take part. Negative means all.
        coord_start: The first of the four columns of the box.
        score_index: The column of the score.
        id_index: The column of the class, which is truncated to an integer. Negative means none.
        background_id: With `id_index`, rows of this class are dropped.
        force_suppress: Whether a kept box removes boxes of other classes too.
        in_format: "corner" for x1, y1, x2, y2, or "center" for cx, cy, w, h.
        out_format: The same, for the result.
        implementation: "native" for the kernels, "xla" for plain JAX, or None for the faster of the two.

    Returns:
        An array like `data`: the kept rows, best first, then rows of -1.
    """
    data = _arguments.array("data", data, "floats")
    if data.ndim < 2:
        raise ValueError(f"data must have shape (..., N, W), got {data.shape}")
    topk = _arguments.integer("topk", topk)
    settings = _Settings(
        topk if 0 <= topk < select.MAX_CANDIDATES else select.MAX_CANDIDATES,
        _arguments.integer("coord_start", coord_start, 0),
        _arguments.integer("score_index", score_index, 0),
        _arguments.integer("id_index", id_index),
        _arguments.integer("background_id", background_id),
        _arguments.flag("force_suppress", force_suppress),
        _arguments.choice("in_format", in_format, ("corner", "center")),
        _arguments.choice("out_format", out_format, ("corner", "center")),
        implementation,
    )
    dtype, batch_rank = _arguments.compute_dtype(data.dtype), data.ndim - 2
    return _box_nms(
        data,
        _arguments.per_item("overlap_thresh", overlap_thresh, dtype, data, batch_rank, _arguments.within(0, math.inf)),
        _arguments.per_item("valid_thresh", valid_thresh, dtype, data, batch_rank),
        settings,
    )


@functools.partial(jax.jit, static_argnums=3)
def _box_nms(data: jax.Array, overlap_thresh: jax.Array, valid_thresh: jax.Array, settings: _Settings) -> jax.Array:
    _check_columns(settings, data.shape[-1])
    rows, start = data.shape[-2], settings.coord_start
    dtype = _arguments.compute_dtype(data.dtype)

    # The kernels read scores and corners straight from their columns.
    boxes, box_column = data, start
    if settings.in_format == "center":
        boxes, box_column = _convert(data[..., start : start + 4].astype(dtype), "center", "corner"), 0
    classes = valid = None
    if settings.id_index >= 0:
        ids = data[..., settings.id_index].astype(dtype)
        valid = ids != float(settings.background_id)
        classes = None if settings.force_suppress else ids.astype(jnp.int32)

    options = select.Options(
        top_k=settings.top_k,
        max_output=min_dim(rows, settings.top_k),
        output_rows=rows,
        padding=-1,
        box_column=box_column,
        score_column=settings.score_index,
    )
    found = select.select(boxes, data, overlap_thresh, valid_thresh, classes, valid, options, settings.implementation)

    kept = select.pad_rows(found.indices, options)
    result = found.boxes if boxes is data else rows_or_fill(data, kept, -1)
    if settings.in_format == settings.out_format:
        return result
    converted = _convert(result[..., start : start + 4], settings.in_format, settings.out_format)
    converted = jnp.where(kept[..., None] < 0, -1, converted)
    return jnp.concatenate([result[..., :start], converted, result[..., start + 4 :]], -1)


def _check_columns(settings: _Settings, width: int) -> None:
    columns = [*range(settings.coord_start, settings.coord_start + 4), settings.score_index]
    if settings.id_index >= 0:
        columns.append(settings.id_index)
    if max(columns) >= width or len(set(columns)) < len(columns):
        raise ValueError(
            f"the four columns from coord_start={settings.coord_start}, score_index={settings.score_index} and "
            f"id_index={settings.id_index} must not overlap, and must lie within the {width} columns of data"
        )


def _convert(boxes: jax.Array, old: Format, new: Format) -> jax.Array:
    return geometry.box_convert(boxes, _FORMATS[old], _FORMATS[new])
