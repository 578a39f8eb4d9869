"""NMS straight from its definition, in NumPy."""

import jax.numpy as jnp
import numpy as np


def _flush(x, dtype=None):
    x = np.asarray(x)
    x = x.astype(dtype or (np.float64 if x.dtype == np.float64 else np.float32))
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, 0, x)


def _area(x1, y1, x2, y2):
    return _flush(_flush(np.maximum(x2 - x1, 0)) * _flush(np.maximum(y2 - y1, 0)))


@np.errstate(all="ignore")
def nms(
    boxes, scores, iou_threshold=0.5, classes=None, valid=None, score_threshold=-np.inf, top_k=None, max_output=None
):
    """The kept rows of one image, as a list."""
    boxes, scores = _flush(boxes), _flush(scores)
    threshold = _flush(iou_threshold, boxes.dtype)
    rows = np.flatnonzero((scores > _flush(score_threshold, scores.dtype)) & (True if valid is None else valid))
    rows = rows[np.argsort(-scores[rows], kind="stable")][:top_k]
    x1, y1, x2, y2 = np.ascontiguousarray(boxes[rows].T)
    labels = np.zeros(len(rows)) if classes is None else np.asarray(classes)[rows]
    areas = _area(x1, y1, x2, y2)

    alive = np.ones(len(rows), bool)
    for i in range(len(rows)):
        if not alive[i]:
            continue
        later = slice(i + 1, None)
        j = (
            i
            + 1
            + np.flatnonzero((x1[later] < x2[i]) & (x2[later] > x1[i]) & (y1[later] < y2[i]) & (y2[later] > y1[i]))
        )
        if j.size:
            low, high = np.maximum([x1[j], y1[j]], [[x1[i]], [y1[i]]]), np.minimum([x2[j], y2[j]], [[x2[i]], [y2[i]]])
            common = _area(*low, *high)
            alive[j] &= ~((_flush(common / (areas[i] + areas[j] - common)) > threshold) & (labels[j] == labels[i]))
    return rows[alive][:max_output].tolist()


def multiclass_nms(boxes, scores, iou_threshold=0.5, valid=None, class_agnostic=False, **options):
    """The kept (box, class) pairs of one image, as a list."""
    rows, classes = np.indices(scores.shape).reshape(2, -1)
    kept = nms(
        boxes[rows] if boxes.ndim == 2 else boxes[rows, classes],
        scores.ravel(),
        iou_threshold,
        None if class_agnostic else classes,
        None if valid is None else valid[rows],
        **options,
    )
    return [(rows[i], classes[i]) for i in kept]


def kept_rows(detections):
    """The same list from one image's Detections, whose padding it checks."""
    indices, count = np.asarray(detections.indices), int(detections.count)
    assert (indices[count:] == -1).all()
    return indices[:count].tolist()


@np.errstate(all="ignore")
def check_soft_nms(found, boxes, scores, sigma=0.5, classes=None, valid=None, score_threshold=0.001, tolerance=1e-5):
    """Follows the picks of one image in float64. Rounding may swap close scores, so each need only be near the best."""
    boxes, scores = np.asarray(boxes).astype(float), np.asarray(scores).astype(float)
    current = np.where((scores > 0) & (True if valid is None else valid), scores, 0)
    labels = np.zeros(len(scores), int) if classes is None else np.asarray(classes)
    areas, floor, rows = _area(*boxes.T), max(score_threshold, 0), kept_rows(found)
    for row, score in zip(rows, np.asarray(found.scores).astype(float), strict=False):
        assert current[row] >= current.max() * (1 - tolerance)
        assert current[row] > floor * (1 - tolerance)
        np.testing.assert_allclose(score, current[row], rtol=max(tolerance, jnp.finfo(found.scores.dtype).eps))
        common = _area(*np.maximum(boxes[:, :2], boxes[row, :2]).T, *np.minimum(boxes[:, 2:], boxes[row, 2:]).T)
        iou = np.nan_to_num(common / (areas + areas[row] - common))
        current *= np.where(labels == labels[row], np.exp(-(iou**2) / sigma), 1)
        current[row] = 0
    assert len(rows) == len(found.indices) or current.max(initial=0) <= max(floor * (1 + tolerance), 2e-38)
    np.testing.assert_array_equal(np.asarray(found.boxes).astype(float)[: len(rows)], boxes[rows])
    np.testing.assert_array_equal(np.asarray(found.classes)[: len(rows)], labels[rows])
    assert not np.asarray(found.boxes)[len(rows) :].any()
    assert not np.asarray(found.scores)[len(rows) :].any()
