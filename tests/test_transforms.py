"""NMS under JAX's transformations, and alongside itself."""

import concurrent.futures
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import boxes_reference
import jaxops
import workloads
from boxes_reference import kept_rows

BOXES, SCORES = (np.stack(x) for x in zip(*(workloads.clustered(60, seed, 4) for seed in range(6)), strict=True))
EXPECTED = [boxes_reference.nms(*image) for image in zip(BOXES, SCORES, strict=True)]


def rows_by_image(found):
    indices = np.asarray(found.indices)
    return [row[row >= 0].tolist() for row in indices.reshape(-1, indices.shape[-1])]


def test_leading_axes_and_broadcast_options(implementation):
    thresholds, classes = np.array([[0.2], [0.6]]), np.arange(60) % 2
    boxes, scores = BOXES.reshape(2, 3, 60, 4), SCORES.reshape(2, 3, 60)
    found = jaxops.nms(
        boxes, scores, thresholds, classes=classes, score_threshold=[0, 0.1, 0.2], implementation=implementation
    )
    assert rows_by_image(found) == [
        boxes_reference.nms(boxes[i, j], scores[i, j], thresholds[i, 0], classes, score_threshold=j / 10)
        for i, j in np.ndindex(2, 3)
    ]
    np.testing.assert_array_equal(found.classes, np.where(found.valid, found.indices % 2, -1))


def test_nested_vmap_is_one_call(implementation):
    function = functools.partial(jaxops.nms, implementation=implementation)
    for in_axes in [(2, None, None), (None, None, 0), (None, 1, None)]:
        function = jax.vmap(function, in_axes)
    arguments = (BOXES[:2].transpose(1, 2, 0), SCORES[:3].T, np.float32([0.1, 0.3, 0.5, 0.7]))
    assert rows_by_image(function(*arguments)) == [
        boxes_reference.nms(boxes, scores, threshold)
        for scores, threshold, boxes in itertools.product(SCORES[:3], arguments[2], BOXES[:2])
    ]
    if implementation == "native":
        text = jax.jit(function).lower(*arguments).as_text()
        (call,) = (line for line in text.splitlines() if "@jaxops_" in line)
        assert "tensor<1x1x2x60x4xf32>" in call  # Not copied for each threshold.
        assert "while" not in text


def test_ten_alternating_vmaps(implementation):
    function = functools.partial(jaxops.nms, implementation=implementation)
    for level in range(10):
        function = jax.vmap(function, (0, None) if level % 2 else (None, 0))
    picks = np.arange(32).reshape([2] * 5) % 6
    found = function(BOXES[picks, :9], SCORES[picks, :9])
    answers = {pair: boxes_reference.nms(BOXES[pair[0], :9], SCORES[pair[1], :9]) for pair in np.ndindex(6, 6)}
    assert rows_by_image(found) == [answers[picks[at[::2]], picks[at[1::2]]] for at in np.ndindex(*[2] * 10)]


def test_scan_and_checkpoint(implementation):
    function = jax.checkpoint(lambda image: jaxops.nms(*image, implementation=implementation))
    assert rows_by_image(jax.lax.map(function, (BOXES, SCORES))) == EXPECTED


def test_without_jit(implementation):
    with jax.disable_jit():
        assert kept_rows(jaxops.nms(BOXES[0], SCORES[0], implementation=implementation)) == EXPECTED[0]


def test_lists_and_views(implementation):
    assert kept_rows(jaxops.nms(BOXES[0].tolist(), SCORES[0].tolist(), implementation=implementation)) == EXPECTED[0]
    y_first, strided = np.asfortranarray(BOXES[0])[:, [1, 0, 3, 2]], SCORES.T.copy()[:, 0]
    assert kept_rows(jaxops.nms(y_first, strided, implementation=implementation)) == EXPECTED[0]


def test_new_thresholds_do_not_recompile(caplog):
    boxes, scores = jnp.asarray(BOXES[0]), jnp.asarray(SCORES[0])
    jaxops.nms(boxes, scores, 0.11, score_threshold=0.01)
    with jax.log_compiles():
        found = jaxops.nms(boxes, scores, 0.22, score_threshold=0.02)
    assert "Compiling" not in caplog.text
    assert kept_rows(found) == boxes_reference.nms(BOXES[0], SCORES[0], 0.22, score_threshold=0.02)


def test_constant_inputs_leak_no_tracer():
    boxes, scores = jnp.asarray(BOXES[0]), jnp.asarray(SCORES[0])
    inside = jax.jit(lambda: jaxops.nms(boxes, scores, 0.123))()
    assert (
        kept_rows(inside)
        == kept_rows(jaxops.nms(boxes, scores, 0.123))
        == boxes_reference.nms(BOXES[0], SCORES[0], 0.123)
    )


def test_deleting_new_live_arrays_breaks_no_later_call():
    boxes, scores = jnp.asarray(BOXES[0]), jnp.asarray(SCORES[0])
    before = {id(x): x for x in jax.live_arrays()}
    expected = kept_rows(jaxops.nms(boxes, scores, 0.321))
    for x in jax.live_arrays():
        if id(x) not in before:
            x.delete()
    assert kept_rows(jaxops.nms(boxes, scores, 0.321)) == expected


def test_gradient_reaches_kept_rows_only(implementation):
    def total(boxes, scores, threshold):
        found = jaxops.nms(boxes, scores, threshold, implementation=implementation)
        return found.boxes.sum() + 2 * found.scores.sum()

    boxes, scores, threshold = jax.vmap(jax.grad(total, (0, 1, 2)), (0, 0, None))(BOXES, SCORES, 0.5)
    kept = np.array([np.isin(np.arange(60), rows) for rows in EXPECTED])
    np.testing.assert_array_equal(boxes, np.repeat(kept[..., None], 4, -1))
    np.testing.assert_array_equal(scores, 2 * kept)
    np.testing.assert_array_equal(threshold, 0)


@pytest.mark.parametrize("box_dtype", ["int32", "float64"])
def test_gradient_where_the_kernel_sees_converted_inputs(box_dtype, implementation, x64):
    boxes = BOXES[0].astype(box_dtype)
    gradient = jax.grad(lambda s: jaxops.nms(boxes, s, implementation=implementation).scores.sum())(SCORES[0])
    assert gradient.dtype == np.float32
    np.testing.assert_array_equal(gradient, np.isin(np.arange(60), boxes_reference.nms(boxes, SCORES[0])))


def test_derivatives_to_second_order(implementation, x64):
    def function(boxes, scores):
        found = jaxops.multiclass_nms(boxes, scores, max_output=40, implementation=implementation)
        return found.boxes * found.scores[:, None] ** 2

    scores = np.random.default_rng(0).permutation(36).reshape(12, 3) / 36
    check_grads(jax.jit(function), (BOXES[0, :12].astype(np.float64), scores), order=2, eps=1e-5)


@functools.cache
def large_scene():
    boxes, scores = workloads.scattered(9000)
    return boxes, scores, boxes_reference.nms(boxes, scores)


def test_many_threaded_calls_in_one_program(kernel):
    """More calls than threads, each wanting helpers from the pool that it runs on."""
    boxes, scores, expected = large_scene()
    program = jax.jit(lambda b, s: [jaxops.nms(b, s, score_threshold=-i, implementation=kernel) for i in range(32)])
    for _ in range(2):  # On a GPU, the second run replays a graph.
        assert [kept_rows(found) for found in program(boxes, scores)] == [expected] * 32


def test_calls_from_many_python_threads(kernel):
    boxes, scores, expected = large_scene()
    inputs = jax.device_put((boxes, scores), jax.config.jax_default_device)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda _: kept_rows(jaxops.nms(*inputs, implementation=kernel)), range(24))
        assert list(results) == [expected] * 24
