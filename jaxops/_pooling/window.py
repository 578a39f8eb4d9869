"""The description of a sliding window, which pooling and convolution share, and its checks."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxops import _arguments
from jaxops._maps import is_sequence, sizes

Padding = str | int | Sequence[int | Sequence[int]]

CENTRINGS = ("VALID", "SAME", "SAME_LOWER")
_MAX_SIDE = 2**30  # So that the kernels' positions fit in int32.


class Axis(NamedTuple):
    """The windows along one spatial axis. A cell is a position of the input, and a tap is a place within a window.

    Sizes may be symbolic, so the methods use only arithmetic.
    """

    cells: int
    windows: int
    taps: int  # The most that a window has.
    stride: int = 1
    dilation: int = 1
    low: int = 0
    high: int = 0
    adaptive: bool = False

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """The padding that the last window needs, or minus the cells that it leaves. With ceil_mode, over `high`."""
        return (self.windows - 1) * self.stride + self.extent - self.low - self.cells

    @property
    def is_global(self) -> bool:
        return (self.windows, self.taps, self.low, self.overhang) == (1, self.cells, 0, 0)

    @property
    def is_identity(self) -> bool:
        return self == Axis(self.cells, self.cells, 1)


class Window(NamedTuple):
    axes: tuple[Axis, ...]
    centring: str = "VALID"  # Whether the padding follows from the sizes.

    @property
    def cells(self) -> tuple[int, ...]:
        return tuple(axis.cells for axis in self.axes)

    @property
    def windows(self) -> tuple[int, ...]:
        return tuple(axis.windows for axis in self.axes)

    @property
    def is_global(self) -> bool:
        return all(axis.is_global for axis in self.axes)

    @property
    def is_short(self) -> bool:
        """Whether a byte can number its taps, with one value to spare."""
        taps = math.prod(axis.taps for axis in self.axes)
        return not jax.export.is_symbolic_dim(taps) and taps <= 255

    def passes(self) -> list["Window"]:
        """Itself if short, or else windows of one axis each that together do the same.

        The last axis goes first, so that the first maximum in row-major order still wins.
        """
        if self.is_short:
            return [self]
        before = [Axis(size, size, 1) for size in self.cells]
        after = [Axis(size, size, 1) for size in self.windows]
        moving = [i for i, axis in enumerate(self.axes) if not axis.is_identity]
        return [Window((*before[:i], self.axes[i], *after[i + 1 :]), self.centring) for i in reversed(moving)]


def window_taps(window_shape: Any, strides: Any, rank: int | None = None) -> tuple[int, ...]:
    checked = sizes("window_shape", window_shape, rank)
    if strides is None and not is_sequence(window_shape):
        raise ValueError(
            f"strides must be given when window_shape is one integer, got window_shape={window_shape}. "
            f"PyTorch would take strides={window_shape}, and Flax strides=1."
        )
    return checked


def sliding(
    cells: tuple[int, ...], taps: tuple[int, ...], strides: Any, padding: Any, dilation: Any, ceil_mode: Any = False
) -> Window:
    rank = len(taps)
    steps = sizes("strides", 1 if strides is None else strides, rank)
    gaps = sizes("dilation", dilation, rank)
    return _sliding(cells, taps, steps, gaps, *_padding(padding, rank), _arguments.flag("ceil_mode", ceil_mode))


@functools.lru_cache(maxsize=256)
def adaptive(cells: tuple[int, ...], windows: tuple[int, ...]) -> Window:
    """Window i runs from floor(i * cells / windows) to ceil((i + 1) * cells / windows)."""
    axes = []
    for size, count in zip(cells, windows, strict=True):
        if size == 0 and count:
            raise ValueError(f"output_size must be 0 along an empty axis, got {windows} for spatial shape {cells}")
        if not count:
            axes.append(Axis(size, 0, 1))
        elif not jax.export.is_symbolic_dim(size) and size % count == 0:
            axes.append(Axis(size, count, size // count, size // count))
        else:
            axes.append(Axis(size, count, (size + 2 * count - 2) // count, adaptive=True))
    return Window(tuple(axes))


@functools.lru_cache(maxsize=256)
def poolable(window: Window) -> Window:
    """`window`, once checked for what pooling needs and convolution does not."""
    for i, axis in enumerate(window.axes):
        spans = (axis.cells + axis.low + axis.high, axis.windows, axis.extent, axis.stride, axis.dilation)
        longest = max(span for span in spans if not jax.export.is_symbolic_dim(span))
        if longest > _MAX_SIDE:
            raise ValueError(f"a padded axis, window or stride may span at most 2**30 cells, got {longest} on axis {i}")
        if axis.windows != 0 and not axis.adaptive and _misses_the_input(axis):
            raise ValueError(
                f"padding must leave every window a cell of the input, got {(axis.low, axis.high)} on spatial axis "
                f"{i}, which has {axis.cells} cells and windows of {axis.taps} with stride {axis.stride} and dilation "
                f"{axis.dilation}"
            )
    return window


def _misses_the_input(axis: Axis) -> bool:
    if jax.export.is_symbolic_dim(axis.cells):  # Only padding that is too wide for every size can be told here.
        least = (axis.low, axis.high - axis.stride + 1)
        return any(pad >= axis.extent for pad in least if not jax.export.is_symbolic_dim(pad))
    if axis.cells == 0 or max(axis.low, axis.overhang) >= axis.extent:
        return True
    # Taps further apart than the input is long can straddle it. Remainders repeat, so a few windows decide that.
    starts = np.arange(min(axis.windows, axis.cells + 1) if axis.dilation > axis.cells else 0) * axis.stride - axis.low
    return bool((starts % axis.dilation >= axis.cells).any())


def _padding(value: Any, rank: int) -> tuple[str, tuple[tuple[int, ...], ...]]:
    if isinstance(value, str):
        return _arguments.choice("padding", value.upper(), CENTRINGS), ((0, 0),) * rank
    by_axis = value if is_sequence(value) else [value] * rank
    if len(by_axis) != rank or any(is_sequence(pair) and len(pair) != 2 for pair in by_axis):
        raise ValueError(
            f"padding must be a name, an integer, or an integer or (low, high) pair for each of the {rank} spatial "
            f"axes, got {value!r}"
        )
    return "VALID", tuple(sizes("padding", pair, 2, minimum=0) for pair in by_axis)


@functools.lru_cache(maxsize=256)
def _sliding(
    cells: tuple[int, ...],
    taps: tuple[int, ...],
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    centring: str,
    pairs: tuple[tuple[int, ...], ...],
    ceil_mode: bool,
) -> Window:
    axes = []
    for size, count, stride, dilation, (low, high) in zip(cells, taps, strides, dilations, pairs, strict=True):
        axis = Axis(size, -(-size // stride), count, stride, dilation)
        if centring != "VALID":
            total = jax.core.max_dim(axis.overhang, 0)
            low = (total + (centring == "SAME_LOWER")) // 2
            axes.append(axis._replace(low=low, high=total - low))
            continue
        slack = size + low + high - axis.extent
        windows = slack // stride + 1
        if ceil_mode:  # A last, partial window counts if it starts before the high padding.
            windows = jax.core.max_dim(windows, jax.core.min_dim(-(-slack // stride) + 1, -(-(size + low) // stride)))
        axes.append(axis._replace(windows=jax.core.max_dim(windows, 0), low=low, high=high))
    return Window(tuple(axes), centring)
