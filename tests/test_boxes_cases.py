"""Small inputs with known answers: faults that other libraries have shipped, and the edges of the contract."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
import workloads
from boxes_reference import kept_rows

NAN, INF = np.nan, np.inf
SQUARE = [0, 0, 4, 4]
APART = [[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]

# Boxes, options and kept rows. Scores descend unless given.
CASES = {
    "half areas do not overflow": (np.float16([[0, 0, 400, 400], [8, 8, 400, 400]]), {}, [0]),
    "classes are not offsets": ([[0, 0, 9, 9], [-10, -10, -1, -1]], {"classes": [0, 1]}, [0, 1]),
    "large classes stay distinct": ([SQUARE] * 3, {"classes": [2**31 - 1, 2**31 - 2, 2**31 - 1]}, [0, 1]),
    "negative classes are ordinary": ([SQUARE] * 3, {"classes": [-1, -1, 0]}, [0, 2]),
    "ties go to the first": ([SQUARE] * 70, {"scores": [0.5] * 70}, [0]),
    "zeros of either sign tie": (APART, {"scores": [-0.0, 0.0, -0.0]}, [0, 1, 2]),
    "subnormal scores are zero": (APART, {"scores": [-1e-40, 0.0, 1e-40]}, [0, 1, 2]),
    "subnormal scores do not pass zero": (APART, {"scores": [1e-40, 0.0, 1e-37], "score_threshold": 0}, [2]),
    "half subnormals are not zero": (APART, {"scores": np.float16([0, 6e-8, 2e-7]), "score_threshold": 0}, [2, 1]),
    "half scores compare as float32": (APART, {"scores": np.float16([0.3, 0.2, 0.1]), "score_threshold": 0.3}, [0]),
    "an equal IoU stays": ([SQUARE, [0, 0, 4, 2]], {}, [0, 1]),
    "an IoU that rounds to the threshold stays": ([[0, 0, 10, 1], [0, 0, 3, 1]], {"iou_threshold": 0.3}, [0, 1]),
    "an equal score goes": (APART, {"scores": [0.7, 0.8, 0.6], "score_threshold": 0.7}, [1]),
    "a removed box removes nothing": ([[0, 0, 10, 10], [4, 0, 14, 10], [8, 0, 18, 10]], {"iou_threshold": 0.3}, [0, 2]),
    "unequal sizes meet": ([[0, 0, 10, 10], [0, 0, 24, 10]], {"iou_threshold": 0.4}, [0]),
    "an empty box is kept once": ([[0, 0, 2, 2], [5, 5, 5, 9], [7, 7, 9, 9]], {"max_output": 5}, [0, 1, 2]),
    "odd boxes are kept and remove nothing": (
        [[4, 4, 0, 0], [NAN, 0, 4, 4], [0, 0, INF, 4], [-INF, -INF, INF, INF], SQUARE, [4, 4, 0, 0], [0, 0, 4, NAN]],
        {"iou_threshold": 0},
        [0, 1, 2, 3, 4, 5, 6],
    ),
    "at 0, touching is not overlapping": ([SQUARE, [4, 0, 8, 4], [3.99, 3.99, 9, 9]], {"iou_threshold": 0}, [0, 1]),
    "at 1, copies stay": ([SQUARE] * 2, {"iou_threshold": 1}, [0, 1]),
    "no boxes": (np.zeros((0, 4)), {"max_output": 3}, []),
    "no output": (APART, {"max_output": 0}, []),
    "no top": (APART, {"top_k": 0, "max_output": 2}, []),
    "NaN loses": ([SQUARE] * 2, {"scores": [NAN, 0.3]}, [1]),
    "infinities and logits": (APART, {"scores": [-INF, -3.0, INF]}, [2, 1]),
    "nothing passes a NaN score threshold": (APART, {"score_threshold": NAN}, []),
    "nothing passes an infinite one": (APART, {"scores": [INF, 1, 2], "score_threshold": INF}, []),
    "top_k comes after valid": (APART, {"valid": [False, True, True], "top_k": 1}, [1]),
    "top_k comes before suppression": ([SQUARE, SQUARE, [9, 9, 10, 10]], {"top_k": 2}, [0]),
    "integer boxes do not overflow": (np.uint8([[0, 0, 200, 200], [5, 5, 200, 200], [9, 9, 1, 1]]), {}, [0, 2]),
}


@pytest.mark.parametrize("name", CASES)
def test_known_answer(name, implementation):
    boxes, options, expected = CASES[name]
    options = {"scores": np.linspace(0.9, 0.1, len(boxes)), **options}
    assert kept_rows(jaxops.nms(boxes, implementation=implementation, **options)) == expected


@pytest.mark.parametrize(("threshold", "expected"), [(-3.0, [0]), (7.0, [0, 1, 2]), (NAN, [0, 1, 2])])
def test_traced_iou_threshold_is_clipped(threshold, expected, implementation):
    function = jax.jit(
        lambda t: jaxops.nms([SQUARE, SQUARE, [3, 3, 9, 9]], [3.0, 2, 1], t, implementation=implementation)
    )
    assert kept_rows(function(threshold)) == expected


@pytest.mark.parametrize("lead", [0, 1])
def test_a_chain_alternates_across_every_tile_boundary(lead, implementation):
    boxes, scores = workloads.chain(9000)
    boxes[:lead] -= 100
    found = jaxops.nms(boxes, scores, implementation=implementation)
    assert kept_rows(found) == [*range(lead), *range(lead, 9000, 2)]


def test_very_many_copies_of_one_box(implementation):
    boxes = np.tile(np.float32(SQUARE), (370_704, 1))
    assert kept_rows(jaxops.nms(boxes, np.ones(len(boxes)), implementation=implementation)) == [0]


def test_fields_and_padding(implementation):
    boxes = jnp.array([SQUARE, [NAN, 1, 2, 3], SQUARE, [5, 5, 6, 6]], jnp.bfloat16)
    scores = np.float16([0.25, NAN, 0.5, 0.125])
    found = jaxops.nms(boxes, scores, classes=np.uint8([7, 8, 7, 200]), max_output=3, implementation=implementation)
    assert [str(x.dtype) for x in jax.tree.leaves(found)] == ["bfloat16", "float16", "int32", "int32", "int32"]
    assert found.boxes.tolist() == [SQUARE, [5, 5, 6, 6], [0, 0, 0, 0]]
    assert found.scores.tolist() == [0.5, 0.125, 0]
    assert found.classes.tolist() == [7, 200, -1]
    assert found.indices.tolist() == [2, 3, -1]
    assert found.valid.tolist() == [True, True, False]
    assert found.count == 2
    assert found.take(np.arange(8).reshape(4, 2), fill=-9).tolist() == [[4, 5], [6, 7], [-9, -9]]
    assert found.take([True] * 4).tolist() == [True, True, False]
    assert jaxops.nms(boxes, scores, implementation=implementation).classes.tolist() == [0, 0, -1, -1]


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3), (2, 5, 0), (0, 0, 0)])
def test_empty_axes(shape, implementation):
    boxes, scores = np.ones((*shape[:2], 4)), np.ones(shape)
    found = jaxops.multiclass_nms(boxes, scores, max_output=4, implementation=implementation)
    assert found.boxes.shape == (shape[0], 4, 4)
    assert found.indices.tolist() == found.classes.tolist() == [[-1] * 4] * shape[0]
    assert found.count.tolist() == [0] * shape[0]
    if 0 in shape[:2]:
        assert jaxops.box_nms(np.ones((*shape[:2], 6)), implementation=implementation).shape == (*shape[:2], 6)
