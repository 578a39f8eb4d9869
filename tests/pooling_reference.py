"""Pooling in NumPy, one window at a time, and random geometries to try it on."""

import dataclasses
import itertools
import math

import jax
import numpy as np

import jaxops


@dataclasses.dataclass
class Geometry:
    """Arrays here are (batch, *cells, C). The methods move the channels for jaxops and back."""

    batch: int
    cells: tuple
    channels: int
    taps: tuple | None = None
    strides: tuple | None = None
    padding: tuple | None = None
    dilation: tuple | None = None
    ceil_mode: bool = False
    output_size: tuple | None = None  # In place of the five above.
    planar: bool = False

    def __post_init__(self):
        rank = len(self.cells)
        self.strides = self.strides or (1,) * rank
        self.padding = self.padding or ((0, 0),) * rank
        self.dilation = self.dilation or (1,) * rank

    @property
    def shape(self):
        return (self.batch, *self.cells, self.channels)

    def windows(self, axis):
        """Each window's positions along an axis, as far as the padding goes."""
        size = self.cells[axis]
        if self.output_size:
            count = self.output_size[axis]
            return [range(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        (low, high), stride, dilation = self.padding[axis], self.strides[axis], self.dilation[axis]
        extent, found = (self.taps[axis] - 1) * dilation + 1, []
        for start in itertools.count(-low, stride):
            excess = start + extent - size - high
            if excess > 0 and not (self.ceil_mode and excess < stride and start < size):
                return found
            found.append(range(start, min(start + extent, size + high), dilation))

    def is_valid(self):
        by_axis = [self.windows(axis) for axis in range(len(self.cells))]
        inside = (any(0 <= i < n for i in w) for n, windows in zip(self.cells, by_axis, strict=True) for w in windows)
        return all(by_axis) and all(inside)

    @property
    def pooled_shape(self):
        return (self.batch, *(len(self.windows(axis)) for axis in range(len(self.cells))), self.channels)

    def flat_windows(self):
        """For each window in row-major order, its flat cells and its size with padding."""
        for ranges in itertools.product(*map(self.windows, range(len(self.cells)))):
            inside = [[i for i in each if 0 <= i < size] for each, size in zip(ranges, self.cells, strict=True)]
            yield np.ravel_multi_index(np.ix_(*inside), self.cells).ravel(), math.prod(map(len, ranges))

    def call(self, kind, x, **options):
        if self.planar:
            x, options = jax.numpy.moveaxis(x, -1, 1), {**options, "channel_axis": 1}
        if self.output_size:
            result = getattr(jaxops, f"adaptive_{kind}_pool")(x, self.output_size, **options)
        else:
            options |= {"dilation": self.dilation, "ceil_mode": self.ceil_mode}
            result = getattr(jaxops, f"{kind}_pool")(x, self.taps, self.strides, self.padding, **options)
        return jax.tree.map(lambda y: jax.numpy.moveaxis(y, 1, -1), result) if self.planar else result


def _flat(x):
    return np.asarray(x, np.float64).reshape(len(x), -1, x.shape[-1])


def max_pool(geometry, x, cotangent, relu=False):
    """The maxima, their indices and the gradient."""
    x, cotangent = np.maximum(_flat(x), 0) if relu else _flat(x), _flat(cotangent)
    indices = np.stack([cells[x[:, cells].argmax(1)] for cells, _ in geometry.flat_windows()], 1)  # NaN wins argmax.
    best, gradient = np.take_along_axis(x, indices, 1), np.zeros_like(x)
    item, _, channel = np.indices(indices.shape)
    np.add.at(gradient, (item, indices, channel), np.where(best > 0, cotangent, 0) if relu else cotangent)
    return best.reshape(geometry.pooled_shape), indices.reshape(geometry.pooled_shape), gradient.reshape(geometry.shape)


def avg_pool(geometry, x, cotangent, count_include_pad=True):
    """The means and the gradient."""
    x, cotangent = _flat(x), _flat(cotangent)
    means, gradient = np.zeros_like(cotangent), np.zeros_like(x)
    for i, (cells, padded) in enumerate(geometry.flat_windows()):
        divisor = padded if count_include_pad else len(cells)
        means[:, i] = x[:, cells].sum(1) / divisor
        gradient[:, cells] += cotangent[:, i, None] / divisor
    return means.reshape(geometry.pooled_shape), gradient.reshape(geometry.shape)


def random_geometry(rng, symmetric=False):
    """With `symmetric`, its padding is what PyTorch allows."""

    def draw(low, high):
        return tuple(rng.integers(low, np.add(high, 1), rank).tolist())

    while True:
        rank = int(rng.choice([1, 2, 2, 3]))
        largest = rng.choice([[9, 60, 700], [6, 20, 40], [4, 7, 11]][rank - 1])
        channels = int(rng.choice([1, 2, 3, 4, 7, 8, 12, 17, 36, 70]))
        geometry = Geometry(int(rng.integers(1, 6)), draw(1, largest), channels, planar=rng.random() < 0.4)
        if rng.random() < 0.25:
            geometry.output_size = draw(1, rng.choice([1, 3, largest // 2, largest + 2]))
            return geometry
        geometry.taps = draw(1, rng.choice([3, 5, largest]))
        geometry.strides = draw(1, rng.choice([1, 2, 4]))
        geometry.dilation = draw(1, rng.choice([1, 1, 1, 4]))
        geometry.ceil_mode = rng.random() < 0.4
        lows = draw(0, np.array(geometry.taps) // (2 if symmetric else 1))
        geometry.padding = tuple(zip(lows, lows if symmetric else draw(0, geometry.taps), strict=True))
        if geometry.is_valid():
            return geometry


def tied_values(rng, shape, dtype=np.float32, special=True):
    """Few distinct values, so that most windows have ties, and perhaps some NaNs and infinities."""
    spread = rng.choice([2, 10, 100])
    x = rng.integers(-spread, spread, shape).astype(np.float64)
    if not jax.numpy.issubdtype(dtype, np.floating):
        return x.astype(np.int64).astype(dtype)
    if special and rng.random() < 0.5:
        for value, share in ((np.nan, 0.02), (np.inf, 0.01), (-np.inf, rng.choice([0.1, 0.95])), (-0.0, 0.05)):
            x[rng.random(shape) < share] = value
    return x.astype(dtype)
