"""Seeded inputs for the benchmarks and the tests. Boxes are float32 corners in pixels."""

import numpy as np
import scipy.sparse

Scene = tuple[np.ndarray, np.ndarray]  # Boxes and scores.


def _boxes(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.hstack([centres - sizes / 2, centres + sizes / 2]).astype(np.float32)


def _random_objects(rng: np.random.Generator, count: int, extent: float) -> tuple[np.ndarray, np.ndarray]:
    """Centres, and sizes from 3% to 50% of the image."""
    log_scales = rng.uniform(np.log(0.03), np.log(0.5), (count, 1))
    log_aspects = rng.normal(0, 0.3, (count, 2))
    return rng.uniform(0, extent, (count, 2)), extent * np.exp(log_scales + log_aspects)


def clustered(count: int, seed: int = 0, objects: int = 40, extent: float = 1024.0) -> Scene:
    """Like a detector's head: noisy guesses at a few objects, scored by their error, and as much faint clutter."""
    rng = np.random.default_rng(seed)
    centres, sizes = _random_objects(rng, objects, extent)
    targets = rng.integers(objects, size=count)
    errors = rng.normal(0, 1, (count, 4)) * rng.uniform(0.02, 0.35, (count, 1))
    shifts, stretches = np.hsplit(errors, 2)
    boxes = _boxes(centres[targets] + shifts * sizes[targets], sizes[targets] * np.exp(stretches))
    confidences = rng.uniform(0.5, 1, objects)
    scores = np.exp(-2 * np.linalg.norm(errors, 1, axis=1)) * confidences[targets]

    clutter = np.flatnonzero(rng.random(count) < 0.5)
    boxes[clutter] = _boxes(*_random_objects(rng, clutter.size, extent))
    scores[clutter] = rng.beta(1, 30, clutter.size)
    return boxes, (scores + 1e-6).astype(np.float32)


def scattered(count: int, seed: int = 0, extent: float = 1024.0) -> Scene:
    """Like a crowd seen from above: boxes about as large as the gaps between them, of which most survive."""
    rng = np.random.default_rng(seed)
    spacing = extent / np.sqrt(count)
    sizes = spacing * np.exp(rng.normal(0, 0.3, (count, 2)))
    centres = rng.uniform(0, extent, (count, 2))
    return _boxes(centres, sizes), rng.uniform(0.01, 1, count).astype(np.float32)


def chain(count: int) -> Scene:
    """A row of boxes with IoU 0.6 between neighbours, so that each one's fate depends on all before it."""
    boxes = np.outer(np.arange(count), [2, 0, 2, 0]) + np.array([0, 0, 8, 8])
    return boxes.astype(np.float32), np.linspace(1, 0.01, count, dtype=np.float32)


def detector_batch(images: int, anchors: int = 8400, classes: int = 80, seed: int = 0) -> Scene:
    """Like a one-stage detector: scores (images, anchors, classes), high for one class that depends on the place."""
    rng = np.random.default_rng(seed)
    scenes = [clustered(anchors, rng.integers(2**31), objects=12, extent=640.0) for _ in range(images)]
    boxes, best = (np.stack(part) for part in zip(*scenes, strict=True))
    regions = (boxes[..., :2] + boxes[..., 2:]) // 320
    labels = (regions @ np.array([7, 13])) % classes
    noise = best[..., None] * rng.random((images, anchors, classes), np.float32) ** 40 * 0.05
    return boxes, np.where(labels[..., None] == np.arange(classes), best[..., None], noise)


def crop_boxes(images: int, height: int, width: int, seed: int = 0) -> np.ndarray:
    """Random resized crops as int32 corners: 8% to 100% of the image, with aspect ratios from 3/4 to 4/3."""
    rng = np.random.default_rng(seed)
    areas = rng.uniform(0.08, 1, images) * height * width
    aspects = np.exp(rng.uniform(-0.287, 0.287, images))
    room = np.array([[width], [height]])
    sides = np.minimum(np.sqrt([areas * aspects, areas / aspects]), room).astype(int)
    starts = np.stack([rng.integers(0, slack + 1) for slack in room - sides])
    return np.concatenate([starts, starts + sides]).T.astype(np.int32, order="C")


def photos(images: int, height: int, width: int, channels: int, seed: int = 0) -> np.ndarray:
    """uint8 images of smooth waves and grain, each different."""
    rng = np.random.default_rng(seed)
    down, across = (np.sin(np.arange(side)[:, None] * rng.uniform(2, 40, channels) / side) for side in (height, width))
    grain = rng.integers(0, 16, (height, width, channels), np.uint8)
    first = (90 + 80 * down[:, None].astype(np.float32) * across.astype(np.float32)).astype(np.uint8) + grain
    return first + (np.arange(images) % 64).astype(np.uint8)[:, None, None, None]


def sparse_matrix(
    shape: tuple[int, int], entries: int, skew: str | None = None, seed: int = 0
) -> scipy.sparse.csr_array:
    """float32 CSR with about that many entries, in sorted, unique columns.

    Rows are of about one length; or with `skew`, their lengths follow a "power law", or the middle "one row" has 90%.
    """
    rng = np.random.default_rng(seed)
    rows, columns = shape
    weights = rng.pareto(1.2, rows) if skew == "power law" else np.ones(rows)
    if skew == "one row":
        weights[rows // 2] = 9 * rows
    lengths = np.minimum(rng.poisson(entries * weights / weights.sum()), columns)
    indptr = np.append(0, lengths.cumsum()).astype(np.int32)
    # Each entry falls somewhere in its own stretch of the row.
    ranks, counts = np.arange(indptr[-1]) - np.repeat(indptr[:-1], lengths), np.repeat(lengths, lengths)
    indices = rng.integers(ranks * columns // counts, (ranks + 1) * columns // counts, dtype=np.int32)
    return scipy.sparse.csr_array((rng.standard_normal(indptr[-1], np.float32), indices, indptr), shape)
