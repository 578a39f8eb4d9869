"""The selection primitives under the NMS functions.

The operands of one image:
    boxes: (N, W), or (N * C, W) with a box for each candidate. The corners are four columns from `box_column` on.
    scores: (N, W'). The C = `scores_per_row` columns from `score_column` on are candidates; C is 1 or W'.
    iou_threshold, score_threshold: scalars of the types that boxes and scores compute in.
    classes, valid: (N,) int32 and (N,) bool. Each is optional, and known by its dtype. Without `classes`, a
        candidate's class is its place among the C.

The results are the fields of Detections, where `boxes` holds whole rows of that operand: `output_rows` of them,
padded with `padding`.

Soft-NMS takes sigma for `iou_threshold`, and one score a row. Its last result is the decayed scores, in the one type
that its boxes and scores compute in.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim, min_dim

from jaxops import _arguments, _primitive
from jaxops._boxes import select_plain, soft_plain
from jaxops._boxes.detections import Detections, rows_or_fill

MAX_CANDIDATES = 2**30


class Options(NamedTuple):
    top_k: int
    max_output: int
    output_rows: int
    padding: int = 0
    box_column: int = 0
    score_column: int = 0
    scores_per_row: int = 1
    class_agnostic: bool = False
    soft: bool = False


def select(
    boxes: jax.Array,
    scores: jax.Array,
    iou_threshold: jax.Array,
    score_threshold: jax.Array,
    classes: jax.Array | None,
    valid: jax.Array | None,
    options: Options,
    implementation: _primitive.Implementation,
) -> Detections:
    """Runs NMS on the operands above. All but `boxes` and `scores` may lack leading batch axes."""
    candidates = scores.shape[-2] * options.scores_per_row
    for name, size in (("the number of scores in an image", candidates), ("max_output", options.max_output)):
        if not jax.export.is_symbolic_dim(size) and size > MAX_CANDIDATES:
            raise ValueError(f"{name} must be at most 2**30, got {size}")

    # Scores follow float64 boxes, and soft boxes float64 scores. That is exact, and saves builds of the kernels.
    is_wide = boxes.dtype == jnp.float64 or (options.soft and scores.dtype == jnp.float64)

    def widen(x: jax.Array) -> jax.Array:
        return select_plain.flush(x).astype(jnp.float64) if is_wide and x.dtype != jnp.float64 else x

    batch_rank = scores.ndim - 2
    operands = [
        widen(boxes.astype(jnp.float32) if jnp.issubdtype(boxes.dtype, jnp.integer) else boxes),
        widen(scores),
        _arguments.with_rank(iou_threshold, batch_rank),
        _arguments.with_rank(widen(score_threshold), batch_rank),
        *(_arguments.with_rank(x, batch_rank + 1) for x in (classes, valid) if x is not None),
    ]
    results = _primitive.bind(
        _soft_p if options.soft else _select_p,
        *map(lax.stop_gradient, operands),
        batch_rank=batch_rank,
        implementation=implementation,
        options=options,
    )
    found = Detections(*results[:5])

    columns = options.scores_per_row
    kept = found.indices if columns == 1 else jnp.where(found.valid, found.indices * columns + found.classes, -1)
    kept_boxes, kept_scores = _gather(boxes, scores, kept, options)
    if options.soft:
        decayed, original = results[5], found.scores.astype(results[5].dtype)
        is_lower = decayed < original  # Padding and infinite scores have no quotient.
        decay = jnp.where(is_lower, decayed, 1) / jnp.where(is_lower, original, 1)
        kept_scores = (kept_scores.astype(decay.dtype) * decay).astype(scores.dtype)
        found = dataclasses.replace(found, scores=decayed.astype(scores.dtype))
    return dataclasses.replace(found, boxes=_prefer(found.boxes, kept_boxes), scores=_prefer(found.scores, kept_scores))


def _gather(boxes: jax.Array, scores: jax.Array, kept: jax.Array, options: Options) -> tuple[jax.Array, jax.Array]:
    """The rows and scores of the `kept` candidates."""
    rows = pad_rows(_box_rows(boxes, scores, kept, options), options)
    return rows_or_fill(boxes, rows, options.padding), rows_or_fill(_candidates(scores, options), kept, 0)


def _box_rows(boxes: jax.Array, scores: jax.Array, candidates: jax.Array, options: Options) -> jax.Array:
    return candidates if boxes.shape[-2] != scores.shape[-2] else candidates // max(options.scores_per_row, 1)


def _candidates(scores: jax.Array, options: Options) -> jax.Array:
    columns = scores[..., options.score_column : options.score_column + options.scores_per_row]
    return lax.collapse(columns, scores.ndim - 2)


def pad_rows(rows: jax.Array, options: Options) -> jax.Array:
    """From `max_output` to `output_rows`, with -1."""
    return jnp.pad(
        rows, [(0, 0)] * (rows.ndim - 1) + [(0, options.output_rows - options.max_output)], constant_values=-1
    )


@jax.custom_jvp
def _prefer(from_kernel: jax.Array, from_jax: jax.Array) -> jax.Array:
    """Of two equal arrays, the first, with the second's derivatives. XLA then never computes the second.

    Where the kernel worked on a converted input, only the second has the caller's dtype.
    """
    return from_kernel if from_kernel.dtype == from_jax.dtype else from_jax


_prefer.defjvp(lambda primals, tangents: (_prefer(*primals), tangents[1]))


def _results(
    boxes: jax.ShapeDtypeStruct, scores: jax.ShapeDtypeStruct, *others: jax.ShapeDtypeStruct, options: Options
) -> list[jax.ShapeDtypeStruct]:
    return [
        jax.ShapeDtypeStruct((options.output_rows, boxes.shape[1]), boxes.dtype),
        *(jax.ShapeDtypeStruct((options.max_output,), dtype) for dtype in (scores.dtype, np.int32, np.int32)),
        jax.ShapeDtypeStruct((), np.int32),
        *[jax.ShapeDtypeStruct((options.max_output,), _arguments.compute_dtype(scores.dtype))] * options.soft,
    ]


def _attributes(boxes: jax.ShapeDtypeStruct, *others: jax.ShapeDtypeStruct, options: Options) -> dict[str, Any]:
    return {
        **{
            name: np.int64(getattr(options, name)) for name in ("top_k", "box_column", "score_column", "scores_per_row")
        },
        "padding_bits": np.uint64(np.array(options.padding, boxes.dtype).view(f"u{boxes.dtype.itemsize}")),
        "class_agnostic": options.class_agnostic,
    }


def _cuda_scratch(
    boxes: jax.ShapeDtypeStruct, scores: jax.ShapeDtypeStruct, *others: jax.ShapeDtypeStruct, options: Options
) -> list[jax.ShapeDtypeStruct]:
    """The budget that Workspace in src/boxes/cuda/workspace.cuh divides up: a row for each candidate of a batch."""
    candidates = scores.shape[0] * options.scores_per_row
    # Batches of a 32nd of the candidates bound the number of passes over the scores.
    batch = min_dim(options.top_k, max_dim(max_dim(options.max_output, 16384), candidates // 32))
    rows = min_dim(candidates, max_dim(2 * batch, 4096))
    return [jax.ShapeDtypeStruct((rows + 4, 32 * max(4, scores.dtype.itemsize)), np.uint8)]


def _soft_scratch(
    boxes: jax.ShapeDtypeStruct, scores: jax.ShapeDtypeStruct, *others: jax.ShapeDtypeStruct, options: Options
) -> list[jax.ShapeDtypeStruct]:
    """The budget that SoftWorkspace in src/boxes/cuda/soft_nms.cu divides up."""
    return [jax.ShapeDtypeStruct((scores.shape[0] + 1, 16 * max(4, scores.dtype.itemsize)), np.uint8)]


def _plain(
    boxes: jax.Array,
    scores: jax.Array,
    iou_threshold: jax.Array,
    score_threshold: jax.Array,
    *optional: jax.Array,
    options: Options,
) -> list[jax.Array]:
    given = {x.dtype.kind: x for x in optional}
    columns = max(options.scores_per_row, 1)

    def class_of(candidates: jax.Array) -> jax.Array:
        if "i" in given:
            return rows_or_fill(given["i"], candidates // columns, -1)
        return jnp.where(candidates < 0, -1, candidates % columns)

    valid = jnp.repeat(given["b"], options.scores_per_row) if "b" in given else None
    if options.soft:
        eligible = _candidates(scores, options) if valid is None else jnp.where(valid, _candidates(scores, options), 0)
        labels = class_of(jnp.arange(eligible.size, dtype=jnp.int32))
        kept, count, *decayed = soft_plain.suppress(
            boxes, eligible, labels, iou_threshold, score_threshold, options.max_output
        )
    else:
        ranked = select_plain.rank(_candidates(scores, options), score_threshold, valid, options.top_k)
        corners = boxes[:, options.box_column : options.box_column + 4]
        corners = rows_or_fill(corners, _box_rows(boxes, scores, ranked, options), 0)
        labels = jnp.zeros_like(ranked) if options.class_agnostic else class_of(ranked)
        kept, count, *decayed = select_plain.suppress(ranked, corners, labels, iou_threshold, options.max_output)
    return [*_gather(boxes, scores, kept, options), class_of(kept), kept // columns, count, *decayed]


_select_p = _primitive.define(_primitive.Op("jaxops_nms_v1", _results, _plain, _attributes, _cuda_scratch))
_soft_p = _primitive.define(_primitive.Op("jaxops_soft_nms_v1", _results, _plain, _attributes, _soft_scratch))
