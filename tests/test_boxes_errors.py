"""Bad arguments name their cause."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops

BOXES, SCORES = jnp.ones((5, 4)), jnp.ones(5)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"boxes": np.ones((5, 5))}, ValueError, r"\(\.\.\., N, 4\).*got \(5, 5\)"),
        ({"scores": np.ones((5, 1))}, ValueError, r"scores.*\(5, 1\)"),
        ({"boxes": np.ones(4), "scores": 1.0}, ValueError, "shapes"),
        ({"boxes": [[1, 2, 3, 4], [1]]}, ValueError, "boxes must be a rectangular"),
        ({"boxes": None}, TypeError, "boxes must hold floats or integers"),
        ({"scores": np.ones(5, np.int32)}, TypeError, "scores must hold floats, got dtype int32"),
        ({"classes": np.ones(5)}, TypeError, "classes must hold integers"),
        ({"classes": np.ones(4, int)}, ValueError, r"classes.*\(4,\)"),
        ({"classes": np.arange(5) << 32}, ValueError, "classes must fit in int32, got 4294967296"),
        ({"valid": np.ones(5, int)}, TypeError, "valid must hold bools"),
        ({"valid": np.ones((2, 5), bool)}, ValueError, r"valid must broadcast.*\(2, 5\)"),
        ({"iou_threshold": 1.5}, ValueError, r"iou_threshold must be in \[0, 1\], got 1.5"),
        ({"iou_threshold": jnp.array(-1.0)}, ValueError, "iou_threshold.*got -1"),
        ({"iou_threshold": np.nan}, ValueError, "iou_threshold.*got nan"),
        ({"iou_threshold": [0.5, 0.6]}, ValueError, r"iou_threshold must broadcast.*\(2,\)"),
        ({"score_threshold": None}, TypeError, "score_threshold"),
        ({"top_k": -1}, ValueError, "top_k must be at least 0, got -1"),
        ({"max_output": 2.5}, TypeError, "max_output must be a static integer, got 2.5"),
        ({"max_output": 2**40}, ValueError, r"max_output must be at most 2\*\*30"),
        ({"implementation": "cuda"}, ValueError, "implementation must be.*got 'cuda'"),
    ],
)
def test_nms(changes, error, message):
    with pytest.raises(error, match=message):
        jaxops.nms(**{"boxes": BOXES, "scores": SCORES, **changes})


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"scores": SCORES}, ValueError, r"\(\.\.\., N, C\)"),
        ({"boxes": np.ones((5, 2, 4))}, ValueError, r"boxes \(5, 2, 4\)"),
        ({"valid": np.ones((5, 3), bool)}, ValueError, "valid must have one value for each box"),
        ({"max_output": None}, TypeError, "max_output"),
        ({"class_agnostic": "yes"}, TypeError, "class_agnostic must be a static bool"),
    ],
)
def test_multiclass_nms(changes, error, message):
    with pytest.raises(error, match=message):
        jaxops.multiclass_nms(**{"boxes": BOXES, "scores": np.ones((5, 3)), "max_output": 2, **changes})


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"data": np.ones(6)}, ValueError, r"data must have shape.*\(6,\)"),
        ({"data": np.ones((3, 6), int)}, TypeError, "data must hold floats"),
        ({"data": np.ones((3, 5))}, ValueError, "within the 5 columns"),
        ({"score_index": 3}, ValueError, "score_index=3.*must not overlap"),
        ({"id_index": 1}, ValueError, "id_index=1 must not overlap"),
        ({"coord_start": -4}, ValueError, "coord_start must be at least 0"),
        ({"overlap_thresh": -0.1}, ValueError, "overlap_thresh.*got -0.1"),
        ({"in_format": "xyxy"}, ValueError, "in_format must be one of 'corner', 'center', got 'xyxy'"),
    ],
)
def test_box_nms(changes, error, message):
    with pytest.raises(error, match=message):
        jaxops.box_nms(**{"data": np.ones((3, 6)), **changes})


def test_traced_static_option():
    with pytest.raises(TypeError, match="top_k must be a static integer"):
        jax.jit(lambda k: jaxops.nms(BOXES, SCORES, top_k=k))(3)


def test_too_many_candidates():
    boxes, scores = (jax.ShapeDtypeStruct((2**20, width), np.float32) for width in (4, 2000))
    with pytest.raises(ValueError, match=r"at most 2\*\*30, got 2097152000"):
        jax.eval_shape(lambda b, s: jaxops.multiclass_nms(b, s, max_output=1), boxes, scores)


def test_take_needs_the_batch_axes():
    with pytest.raises(ValueError, match=r"batch shape \(1,\), got \(5, 2\)"):
        jaxops.nms(BOXES[None], SCORES[None]).take(np.ones((5, 2)))
