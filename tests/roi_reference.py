"""RoI align straight from its definition, in NumPy. Positions are rounded as torchvision's are, and sums in float64."""

import math

import numpy as np


def _weights(low, high, scale, bins, cells, sampling_ratio, aligned):
    """(bins, cells): the mean over each bin's samples of their bilinear weights."""
    real = type(low)
    start, end = (x * real(scale) - real(0.5 * aligned) for x in (low, high))
    bin_size = max(end - start, real(not aligned)) / real(bins)
    samples = sampling_ratio or math.ceil(bin_size)
    weights = np.zeros((bins, cells))
    for index in range(bins):
        at = start + real(index) * bin_size + (np.arange(samples, dtype=real) + real(0.5)) * bin_size / real(samples)
        at = at[(at >= -1) & (at <= cells)].clip(0, cells - 1)
        weights[index] = np.maximum(1 - np.abs(at[:, None] - np.arange(cells, dtype=float)), 0).sum(0) / max(samples, 1)
    return weights


def levels_of(boxes, scales, canonical_size=224, canonical_level=4):
    with np.errstate(all="ignore"):
        side = np.sqrt(np.prod(boxes[:, 2:].astype(float) - boxes[:, :2], 1))
        level = np.floor(canonical_level + np.log2(side / canonical_size) + 1e-6) + math.log2(scales[0])
    return np.nan_to_num(level).clip(0, len(scales) - 1).astype(int)


def roi_align(levels, boxes, cotangent, scales, sampling_ratio=0, aligned=True, **pyramid):
    """The bins of one image, channels last, and the gradient of each level."""
    pooled, gradients = np.zeros(cotangent.shape), [np.zeros(x.shape) for x in levels]
    for i, (box, level) in enumerate(zip(boxes, levels_of(boxes, scales, **pyramid), strict=True)):
        if np.isfinite(box).all() and (box[2:] >= box[:2]).all() and levels[level].size and pooled.size:
            down, across = (
                _weights(*box[1 - axis :: 2], scales[level], bins, levels[level].shape[axis], sampling_ratio, aligned)
                for axis, bins in enumerate(cotangent.shape[1:3])
            )
            rows, columns = down.any(0), across.any(0)  # The rest of the map has no weight, and only costs time.
            down, across, cells = down[:, rows], across[:, columns], np.ix_(rows, columns)
            pooled[i] = across @ np.tensordot(down, levels[level][cells].astype(float), 1)
            gradients[level][cells] += np.tensordot(down.T, across.T @ cotangent[i].astype(float), 1)
    return pooled, gradients
