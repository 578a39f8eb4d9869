"""The selection primitive under all three NMS functions. It returns positions, so gradients come from JAX's gather.

The operands of one image:
    boxes: (N, W), or (N * C, W) with a box for each candidate. The corners are four columns from `box_column` on.
    scores: (N, W'). The C = `scores_per_row` columns from `score_column` on are candidates; C is 1 or W'.
    iou_threshold, score_threshold: scalars of the types that boxes and scores compute in.
    classes, valid: (N,) int32 and (N,) bool. Each is optional, and known by its dtype.

The results are the kept candidates' flat positions in (N, C), padded with -1, and their count.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim, min_dim

from jaxops import _arguments, _primitive
from jaxops._boxes import select_plain

MAX_CANDIDATES = 2**30


@dataclasses.dataclass(frozen=True)
class Options:
    top_k: int
    max_output: int
    box_column: int = 0
    score_column: int = 0
    scores_per_row: int = 1
    class_per_column: bool = False


def select(
    boxes: jax.Array,
    scores: jax.Array,
    iou_threshold: jax.Array,
    score_threshold: jax.Array,
    classes: jax.Array | None,
    valid: jax.Array | None,
    options: Options,
    implementation: _primitive.Implementation,
) -> tuple[jax.Array, jax.Array]:
    """Runs NMS on the operands above. All but `boxes` and `scores` may lack leading batch axes."""
    candidates = scores.shape[-2] * options.scores_per_row
    for name, size in (("the number of scores in an image", candidates), ("max_output", options.max_output)):
        if not jax.export.is_symbolic_dim(size) and size > MAX_CANDIDATES:
            raise ValueError(f"{name} must be at most 2**30, got {size}")
    if jnp.issubdtype(boxes.dtype, jnp.integer):
        boxes = boxes.astype(jnp.float32)
    if boxes.dtype == jnp.float64:  # Widening is exact, and saves a build of each kernel.
        scores, score_threshold = _widen(scores), _widen(score_threshold)

    batch_rank = scores.ndim - 2
    operands = [boxes, scores, *(_arguments.with_rank(x, batch_rank) for x in (iou_threshold, score_threshold))]
    operands += [_arguments.with_rank(x, batch_rank + 1) for x in (classes, valid) if x is not None]
    kept, count = _primitive.bind(
        _select_p, *map(lax.stop_gradient, operands), batch_rank=batch_rank, implementation=implementation, options=options
    )
    return kept, count


def _widen(x: jax.Array) -> jax.Array:
    return select_plain.flush(x).astype(jnp.float64)


def _results(*operands: jax.ShapeDtypeStruct, options: Options) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct((options.max_output,), np.int32), jax.ShapeDtypeStruct((), np.int32)]


def _attributes(options: Options) -> dict[str, Any]:
    integers = ("top_k", "box_column", "score_column", "scores_per_row")
    return {name: np.int64(getattr(options, name)) for name in integers} | {"class_per_column": options.class_per_column}


def _cuda_scratch(
    boxes: jax.ShapeDtypeStruct, scores: jax.ShapeDtypeStruct, *others: jax.ShapeDtypeStruct, options: Options
) -> list[jax.ShapeDtypeStruct]:
    """The budget that Workspace in src/boxes/cuda/workspace.cuh divides up: a row for each candidate of a batch."""
    candidates = scores.shape[0] * options.scores_per_row
    # Batches of a 32nd of the candidates bound the number of passes over the scores.
    batch = min_dim(options.top_k, max_dim(max_dim(options.max_output, 16384), candidates // 32))
    rows = min_dim(candidates, max_dim(2 * batch, 4096))
    return [jax.ShapeDtypeStruct((rows + 4, 32 * max(4, scores.dtype.itemsize)), np.uint8)]


def _plain(
    boxes: jax.Array,
    scores: jax.Array,
    iou_threshold: jax.Array,
    score_threshold: jax.Array,
    *optional: jax.Array,
    options: Options,
) -> tuple[jax.Array, jax.Array]:
    rows, columns = scores.shape[0], options.scores_per_row
    if 0 in (rows * columns, options.top_k, options.max_output):
        return jnp.full(options.max_output, -1, jnp.int32), jnp.int32(0)
    given = {x.dtype.kind: x for x in optional}
    scores = scores[:, options.score_column : options.score_column + columns]
    ranked = select_plain.rank(scores, score_threshold, given.get("b"), options.top_k)
    row, column = jnp.divmod(ranked, columns)
    corners = boxes[row if boxes.shape[0] == rows else ranked, options.box_column : options.box_column + 4]
    labels = column if options.class_per_column else given["i"][row] if "i" in given else jnp.zeros_like(row)
    return select_plain.suppress(ranked, corners, labels, iou_threshold, options.max_output)


_select_p = _primitive.define(_primitive.Op("jaxops_nms_v1", _results, _plain, _attributes, _cuda_scratch))
