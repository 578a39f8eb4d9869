"""Soft-NMS against its definition and OpenCV."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
import workloads
from boxes_reference import check_soft_nms, kept_rows

BOXES = np.float32([[0, 0, 4, 4], [0, 0, 4, 2], [9, 9, 10, 10]])
SCORES = np.float32([0.9, 0.8, 0.6])
DECAY = math.exp(-0.25 / 0.5)


def test_an_overlap_lowers_a_score(implementation):
    found = jaxops.soft_nms(BOXES, SCORES, max_output=4, implementation=implementation)
    assert kept_rows(found) == [0, 2, 1]
    np.testing.assert_allclose(found.scores, [0.9, 0.6, 0.8 * DECAY, 0], rtol=1e-6)
    assert found.scores[1] == SCORES[2]


@pytest.mark.parametrize("seed", range(12))
def test_random_scenes(seed, implementation):
    rng = np.random.default_rng(seed)
    count = int(rng.choice([1, 17, 130, 700, 2500]))
    boxes, scores = (workloads.clustered if seed % 3 else workloads.scattered)(count, seed)
    boxes[3::19] = boxes[3::19, ::-1]
    boxes[5::23, rng.integers(4)] = rng.choice([np.nan, np.inf, -np.inf])
    scores[7::29] = rng.choice([np.nan, 0, -1])
    options = {
        "sigma": float(rng.choice([0.05, 0.5, 3])),
        "score_threshold": float(rng.choice([-1, 0.001, 0.2])),
        "classes": rng.integers(-2, 3, count) if seed % 2 else None,
        "valid": rng.random(count) < 0.7 if seed % 4 == 0 else None,
    }
    found = jaxops.soft_nms(
        boxes, scores, max_output=int(rng.choice([1, 40, 200])), implementation=implementation, **options
    )
    check_soft_nms(found, boxes, scores, tolerance=1e-4, **options)


@pytest.mark.parametrize("box_dtype", ["int32", "float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("score_dtype", ["float16", "bfloat16", "float32", "float64"])
def test_dtypes(box_dtype, score_dtype, implementation, x64):
    boxes, scores = workloads.clustered(90)
    boxes, scores = boxes.astype(jnp.dtype(box_dtype)), scores.astype(jnp.dtype(score_dtype))
    found = jaxops.soft_nms(boxes, scores, max_output=50, implementation=implementation)
    assert (found.boxes.dtype, found.scores.dtype) == (box_dtype, score_dtype)
    check_soft_nms(found, boxes, scores, tolerance=1e-12 if score_dtype == "float64" else 1e-5)


@pytest.mark.parametrize(("images", "count"), [(1, 70_000), (3, 20_000), (140, 300), (2, 9000)])
def test_large_inputs(images, count, kernel):
    boxes, scores = map(np.stack, zip(*(workloads.clustered(count, seed) for seed in range(images)), strict=True))
    found = jax.device_get(jaxops.soft_nms(boxes, scores, max_output=30, score_threshold=0.02, implementation=kernel))
    for i in range(images):
        check_soft_nms(jax.tree.map(lambda x, i=i: x[i], found), boxes[i], scores[i], score_threshold=0.02)


@pytest.mark.parametrize("count", [70, 20_000])
def test_ties_go_to_the_lower_index(count, implementation):
    soft_nms = functools.partial(jaxops.soft_nms, max_output=70, score_threshold=0, implementation=implementation)
    copies = soft_nms(np.tile(BOXES[0], (count, 1)), np.full(count, 0.5), sigma=4)
    assert kept_rows(copies) == list(range(70))
    np.testing.assert_allclose(copies.scores, 0.5 * np.exp(-np.arange(70) / 4), rtol=1e-4)
    rows = np.arange(count)
    apart = soft_nms(BOXES[0] + 5 * rows[:, None], np.where(rows % (count // 35) == 1, 0.75, 0.5))
    assert kept_rows(apart) == np.argsort(rows % (count // 35) != 1, kind="stable")[:70].tolist()


def test_empty_boxes_are_kept_once_and_lower_nothing(implementation):
    boxes = [[1, 1, 1, 1], [1, 1, 1, 1], [0, 0, 3e38, 3e38], [np.nan, 0, 4, 4], [4, 4, 0, 0], [0, 0, 4, 4]]
    scores = np.float32([np.inf, 0.9, 0.8, 0.7, 0.6, 0.5])
    found = jaxops.soft_nms(boxes, scores, max_output=8, implementation=implementation)
    assert kept_rows(found) == list(range(6))
    np.testing.assert_array_equal(found.scores[:6], scores)


def test_the_threshold_is_strict_and_holds_after_decay(implementation):
    soft_nms = functools.partial(jaxops.soft_nms, BOXES, SCORES, max_output=3, implementation=implementation)
    assert kept_rows(soft_nms(score_threshold=0.5)) == [0, 2]
    assert kept_rows(soft_nms(score_threshold=0.6)) == [0]


@pytest.mark.parametrize(("shape", "max_output"), [((0,), 3), ((5,), 0), ((0, 5), 2), ((2, 0), 2)])
def test_empty_axes(shape, max_output, implementation):
    found = jaxops.soft_nms(np.ones((*shape, 4)), np.ones(shape), max_output=max_output, implementation=implementation)
    assert found.boxes.shape == (*shape[:-1], max_output, 4)
    assert not found.count.any()
    assert (found.indices == -1).all()
    assert not found.scores.any()


def test_traced_values_each_have_a_result(implementation):
    def run(sigma, threshold):
        return jaxops.soft_nms(
            BOXES, SCORES, max_output=3, sigma=sigma, score_threshold=threshold, implementation=implementation
        ).indices

    sigmas, thresholds = np.float32([[0.5, 0], [0, 0], [-1, -1], [np.nan, 0], [np.inf, 0], [0.5, np.nan]]).T
    assert jax.vmap(run)(sigmas, thresholds).tolist() == [[0, 2, 1], *[[0, 2, -1]] * 2, *[[0, 1, 2]] * 2, [-1] * 3]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_decay_is_a_constant_to_the_gradient(dtype, implementation):
    def run(boxes, scores):
        found = jaxops.soft_nms(boxes, scores, max_output=4, score_threshold=0.1, implementation=implementation)
        return found.boxes.sum().astype(dtype), (found.scores**2).sum()

    scores = dtype([0.9, 0.8, 0.05])
    (to_boxes, unmoved), (also_unmoved, to_scores) = jax.jacrev(run, (0, 1))(BOXES, scores)
    np.testing.assert_array_equal(to_boxes, [[1] * 4, [1] * 4, [0] * 4])
    np.testing.assert_allclose(to_scores, [1.8, 1.6 * DECAY**2, 0], rtol=3e-3)
    assert not unmoved.any()
    assert not also_unmoved.any()
    curvature = jax.hessian(lambda s: run(BOXES, s)[1])(scores)
    np.testing.assert_allclose(curvature, np.diag([2, 2 * DECAY**2, 0]), rtol=3e-3)


@pytest.mark.peers
def test_matches_opencv(implementation):
    cv2 = pytest.importorskip("cv2")
    boxes, scores = workloads.clustered(400)
    boxes = boxes.round().astype(np.int32)
    rectangles = np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1)
    decayed, rows = cv2.dnn.softNMSBoxes(rectangles, scores, 0.05, 0, 0, 0.5)
    found = jaxops.soft_nms(boxes, scores, max_output=400, score_threshold=0.05, implementation=implementation)
    assert kept_rows(found) == rows.tolist()
    np.testing.assert_allclose(found.scores[: len(rows)], decayed, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sigma": 0}, ValueError, "sigma must be positive, got 0"),
        ({"sigma": math.nan}, ValueError, "sigma must be positive, got nan"),
        ({"sigma": [0.5, 0.5]}, ValueError, "sigma must broadcast"),
        ({"max_output": -1}, ValueError, "max_output must be at least 0"),
        ({"max_output": None}, TypeError, "max_output must be a static integer"),
        ({"classes": [0.5] * 3}, TypeError, "classes must hold integers"),
        ({"valid": [True]}, ValueError, "valid must have one value for each box"),
        ({"scores": SCORES[:2]}, ValueError, r"got \(3, 4\) and \(2,\)"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        jaxops.soft_nms(**{"boxes": BOXES, "scores": SCORES, "max_output": 2} | options)
