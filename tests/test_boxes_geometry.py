"""The box helpers on known answers, empty boxes and every dtype. test_regions_peers.py compares with torchvision."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
import workloads

FORMATS = {"xyxy": [1, 2, 4, 8], "yxyx": [2, 1, 8, 4], "xywh": [1, 2, 3, 6], "cxcywh": [2.5, 5, 3, 6]}
BOXES = workloads.clustered(24)[0].reshape(2, 3, 4, 4)
EMPTY = np.float32([[0, 0, 0, 0], [5, 5, 5, 5], [1, 1, 1, 9], [1, 1, 9, 1], [9, 9, 1, 1], [9, 1, 1, 9]])


@pytest.mark.parametrize(("old", "new"), list(itertools.product(FORMATS, repeat=2)))
def test_convert(old, new):
    assert jaxops.box_convert(FORMATS[old], old, new).tolist() == FORMATS[new]


def test_convert_keeps_dtypes_where_it_can():
    assert jaxops.box_convert(np.uint8([200, 200, 100, 100]), "xywh", "xyxy").tolist() == [200, 200, 300, 300]
    assert jaxops.box_convert([1, 2, 3, 4], "xywh", "xyxy").dtype == np.int32
    assert jaxops.box_convert([1, 2, 3, 4], "xyxy", "cxcywh").dtype == np.float32
    far = jaxops.box_convert(np.float16([40000, 0, 60000, 2]), "xyxy", "cxcywh")
    np.testing.assert_array_equal(far, np.float16([50000, 1, 20000, 2]), strict=True)


def test_clip():
    assert jaxops.box_clip([-3, -1, 50, 50], (20, 30)).tolist() == [0, 0, 30, 20]
    np.testing.assert_array_equal(jaxops.box_clip([np.nan, -np.inf, np.inf, 1.5], (2, 3)), [np.nan, 0, 3, 1.5])
    narrow = jaxops.box_clip(np.uint8([[1, 2, 250, 251]]), (100, 1000))
    np.testing.assert_array_equal(narrow, np.uint8([[1, 2, 250, 100]]), strict=True)
    assert jaxops.box_clip(jnp.full(4, 2000, jnp.bfloat16), (799, 1335)).tolist() == [1328, 796] * 2
    assert jaxops.box_clip(jnp.full(4, np.inf, jnp.float16), (2051, 1e6)).tolist() == [65504, 2050] * 2
    sizes = np.array([[100, 200], [300, 400], [500, 600]])
    expected = np.clip(BOXES, 0, np.tile(sizes[:, None, ::-1], 2))
    np.testing.assert_array_equal(jax.jit(jaxops.box_clip)(BOXES, sizes), expected)
    np.testing.assert_array_equal(jax.jit(jaxops.box_clip)(BOXES[:, 0], (100, 200)), expected[:, 0])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("iou", 1 / 11),
        ("giou", 1 / 11 - 4 / 15),
        ("diou", 1 / 11 - 5 / 34),
        ("ciou", 1 / 11 - 5 / 34 - (v := (2 / math.pi * (math.atan(1) - math.atan(0.5))) ** 2) ** 2 / (10 / 11 + v)),
    ],
)
def test_iou(kind, expected):
    np.testing.assert_allclose(
        jaxops.box_iou([[0, 0, 2, 2]], [[1, 1, 3, 5], [0, 0, 2, 2]], kind=kind), [[expected, 1]], 1e-6
    )
    each = [[jaxops.box_iou(a, b, kind=kind) for a, b in zip(row, BOXES[0, :, :2], strict=True)] for row in BOXES]
    np.testing.assert_allclose(jaxops.box_iou(BOXES, BOXES[0, :, :2], kind=kind), each, atol=1e-6)
    assert jaxops.box_iou(BOXES[..., :0, :], BOXES, kind=kind).shape == (2, 3, 0, 4)


@pytest.mark.parametrize("kind", ["iou", "giou", "diou", "ciou", "encode", "decode"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_empty_boxes_give_finite_values_and_gradients(kind, dtype):
    boxes = np.concatenate([EMPTY, [[0, 0, 10, 10]]]).astype(dtype)
    function = functools.partial(jaxops.box_iou, kind=kind)
    if kind.endswith("code"):
        function = lambda a, b: getattr(jaxops, f"box_{kind}")(a[:, None], b)  # noqa: E731
    assert np.isfinite(function(boxes, boxes)).all()
    gradients = jax.grad(lambda a, b: function(a, b).sum(), (0, 1))(*[boxes.astype(np.float32)] * 2)
    assert np.isfinite(gradients).all()
    assert not jaxops.box_iou(boxes[:-1], boxes).any()


def test_nan_stays_in_its_own_row():
    iou = jaxops.box_iou([[np.nan, 0, 2, 2], [0, 0, 2, 2]], [[0, 0, 2, 1]])
    np.testing.assert_array_equal(iou, [[np.nan], [0.5]])


def test_coding():
    deltas = jaxops.box_encode([2, 0, 10, 2], [0, 0, 4, 4], weights=(10, 10, 5, 5))
    np.testing.assert_allclose(deltas, [10, -2.5, 5 * math.log(2), -5 * math.log(2)], 1e-6)
    anchors, weights = BOXES[0, 0], np.float32([10, 8, 5, 4])
    back = jax.jit(lambda w: jaxops.box_decode(jaxops.box_encode(BOXES, anchors, weights=w), anchors, weights=w))(
        weights
    )
    np.testing.assert_allclose(back, BOXES, atol=2e-3)
    np.testing.assert_allclose(jaxops.box_decode([0, 0, 1e30, np.inf], [-8, -8, 8, 8]), [-500, -500, 500, 500], 1e-6)
    assert jaxops.box_decode([0, 0, 9, 9], [0, 0, 2, 2], max_log_scale=0).tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float16", "bfloat16", "float32", "float64"])
def test_narrow_types_compute_in_float32(dtype, x64):
    a, b = jnp.array([[0, 0, 250, 250]], dtype), np.float16([[0, 0, 500, 250]])
    results = jaxops.box_iou(a, b), jaxops.box_encode(a, b), jaxops.box_decode(0 * a, b)
    assert {x.dtype.name for x in results} == {"float64" if dtype == "float64" else "float32"}
    np.testing.assert_allclose(np.concatenate(results, 1), [[0.5, -0.25, 0, -math.log(2), 0, 0, 0, 500, 250]], 1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jaxops.box_convert(EMPTY, "xyxy", "center"), ValueError, "out_format must be one of 'xyxy'"),
        (lambda: jaxops.box_convert(EMPTY.T, "xyxy", "xywh"), ValueError, r"shape \(..., 4\), got \(4, 6\)"),
        (lambda: jaxops.box_convert(1.0, "xyxy", "xywh"), ValueError, r"shape \(..., 4\), got \(\)"),
        (lambda: jaxops.box_convert(EMPTY > 0, "xyxy", "xywh"), TypeError, "boxes must hold floats or integers"),
        (lambda: jaxops.box_clip(EMPTY, (4, 4, 3)), ValueError, r"size must be \(height, width\)"),
        (lambda: jaxops.box_clip(EMPTY, (4, -1)), ValueError, "size must be in .* got -1"),
        (lambda: jaxops.box_clip(EMPTY, np.ones((6, 2))), ValueError, "the batch of size must broadcast"),
        (lambda: jaxops.box_clip(BOXES[:, 0], (np.ones(2), np.ones(2))), ValueError, "size .*stack"),
        (lambda: jaxops.box_iou(EMPTY[0], EMPTY), ValueError, r"a must have shape \(..., N, 4\)"),
        (lambda: jaxops.box_iou(BOXES, BOXES[0, :2]), ValueError, "must broadcast together"),
        (lambda: jaxops.box_iou(EMPTY, EMPTY, kind="IoU"), ValueError, "kind must be one of"),
        (lambda: jaxops.box_encode(EMPTY, EMPTY[:2]), ValueError, r"\(6,\) for boxes, \(2,\) for anchors"),
        (lambda: jaxops.box_encode(EMPTY, EMPTY, weights=(1, 1)), ValueError, "weights must be four numbers"),
        (lambda: jaxops.box_decode(EMPTY, EMPTY, weights=(1, 1, 0, 1)), ValueError, "weights must be positive"),
        (lambda: jaxops.box_decode(EMPTY, EMPTY, max_log_scale=math.nan), ValueError, "max_log_scale must be in"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
