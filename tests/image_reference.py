"""The image functions in float64 NumPy, one image at a time, by dense matrices."""

import math
from fractions import Fraction

import numpy as np

METHODS = ["nearest", "linear", "cubic", "lanczos3"]


def kernel(method, t):
    if method == "linear":
        return np.maximum(0, 1 - t)
    if method == "cubic":
        return np.select([t < 1, t < 2], [1.5 * t**3 - 2.5 * t**2 + 1, -0.5 * t**3 + 2.5 * t**2 - 4 * t + 2])
    return np.sinc(t) * np.sinc(t / 3) * (t < 3)


def matrix(inputs, outputs, method, antialias):
    if method == "nearest":
        return (np.arange(inputs) == ((2 * np.arange(outputs) + 1) * inputs // (2 * outputs))[:, None]).astype(float)
    scale = inputs / outputs
    distance = np.abs(np.arange(inputs) + 0.5 - (np.arange(outputs)[:, None] + 0.5) * scale)
    weights = kernel(method, distance / (max(scale, 1) if antialias else 1))
    return weights / weights.sum(1, keepdims=True)


def cropped(image, crop):
    x1, y1, x2, y2 = (max(int(corner), 0) for corner in crop)
    return image[y1:y2, x1:x2]


def resize(image, size, crop=None, flip=False, method="linear", antialias=True):
    """Clamped if `image` is uint8, but not rounded."""
    part = (image if crop is None else cropped(image, crop)).astype(float)
    if 0 in part.shape[:2]:
        return np.zeros((*size, image.shape[2]))
    down, across = (matrix(part.shape[axis], size[axis], method, antialias) for axis in (0, 1))
    result = across @ np.tensordot(down, part, 1)
    result = result.clip(0, 255) if image.dtype == np.uint8 else result
    return result[:, ::-1] if flip else result


def finish(values, source_dtype, mean, std, channels_first):
    values = (values / (255 if source_dtype == np.uint8 else 1) - np.asarray(mean, float)) / np.asarray(std, float)
    return np.moveaxis(values, -1, -3) if channels_first else values


def preprocess(image, size, mean=0, std=1, channels_first=False, **options):
    return finish(resize(image, size, **options), image.dtype, mean, std, channels_first)


def fitted(height, width, size):
    """The top, left, rows and columns of a letterboxed image."""
    ratio = min(Fraction(size[0], height), Fraction(size[1], width))
    rows, columns = (max(1, math.floor(side * ratio + Fraction(1, 2))) for side in (height, width))
    return (size[0] - rows) // 2, (size[1] - columns) // 2, rows, columns


def letterbox(image, size, fill, mean=0, std=1, channels_first=False, crop=None, **options):
    part = image if crop is None else cropped(image, crop)
    canvas = np.full((*size, image.shape[2]), fill, float)
    if part.size:
        top, left, rows, columns = fitted(*part.shape[:2], size)
        canvas[top : top + rows, left : left + columns] = resize(part, (rows, columns), **options)
    return finish(canvas, image.dtype, mean, std, channels_first)


def random_images(rng, shape, dtype):
    """Noise, the hardest case for a resampler's accuracy: bytes, or floats in [0, 1)."""
    return rng.integers(0, 256, shape, np.uint8) if dtype == np.uint8 else rng.random(shape).astype(dtype)


def random_crops(rng, count, height, width):
    """Most overlap the image, and many pass its edges."""
    start = rng.integers(-2, [width, height], (count, 2))
    return np.concatenate([start, start + rng.integers(1, [width + 4, height + 4], (count, 2))], -1).astype(np.int32)


def assert_close(found, expected, scale=1.0):
    """To the rounding of the dtype of `found`, plus that of arithmetic on values as large as `scale`."""
    assert found.shape == expected.shape
    rounding = {"bfloat16": 2**-8, "float16": 2**-11}.get(found.dtype.name, 0)
    error = (1e-12 if found.dtype == np.float64 else 5e-6) * scale + 0.5 * (found.dtype == np.uint8)
    np.testing.assert_allclose(np.asarray(found, float), expected, rtol=rounding, atol=error)
