"""`max_pool`, `avg_pool` and their adaptive forms."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops import _arguments, _maps, _primitive
from jaxops._arguments import Array, ArrayLike
from jaxops._maps import Sizes
from jaxops._pooling import pool, pool_plain, window
from jaxops._pooling.pool import Options, Task
from jaxops._pooling.window import Padding, Window
from jaxops._primitive import Implementation


def max_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    relu: bool = False,
    return_indices: bool = False,
    channel_axis: int = -1,
    implementation: Implementation = None,
) -> Any:
    """The maximum of each window, as Flax's `max_pool` gives it.

    Padding is ignored, and a window that holds a NaN gives NaN. The first maximum, or first NaN, in row-major order
    gets the index and the whole gradient.

    Args:
        inputs: (..., *spatial, C) or (..., C, *spatial), of floats, integers or bools.
        window_shape: A size for each of one to three spatial axes. One integer means a 2-D square, and needs `strides`.
        strides: An integer, or one for each axis. By default 1.
        padding: "VALID", "SAME", "SAME_LOWER", an integer, or an integer or (low, high) pair for each axis.
        dilation: The distance between a window's cells: an integer, or one for each axis.
        ceil_mode: Whether to keep a last window that runs past the padded input, as in PyTorch.
        relu: Whether to pool `relu(inputs)`, in the same pass.
        return_indices: Whether to return where each maximum is.
        channel_axis: The last axis, or the one before the spatial axes.
        implementation: "native" for the kernels, "xla" for plain JAX, or None for the faster of the two.
            The kernels take floats, int8 and uint8.

    Returns:
        The maxima, in the layout and dtype of `inputs`. With `return_indices`, also int32 indices of the same shape,
        which are flat over the spatial axes.
    """
    checked = _sliding(inputs, window_shape, strides, padding, dilation, ceil_mode, channel_axis)
    return _checked_max(*checked, relu, return_indices, implementation)


def avg_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    count_include_pad: bool = True,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    channel_axis: int = -1,
    implementation: Implementation = None,
) -> jax.Array:
    """The mean of each window, as Flax's `avg_pool` gives it. The other arguments are those of `max_pool`.

    Args:
        count_include_pad: Whether padding counts as zeros. What `ceil_mode` adds past the padding never counts.

    Returns:
        The means, in the layout of `inputs`, and in its dtype or float32 for integers and bools.
    """
    checked = _sliding(inputs, window_shape, strides, padding, dilation, ceil_mode, channel_axis)
    return _average(*checked, _arguments.flag("count_include_pad", count_include_pad), implementation)


def adaptive_max_pool(
    inputs: ArrayLike,
    output_size: Sizes,
    *,
    return_indices: bool = False,
    channel_axis: int = -1,
    implementation: Implementation = None,
) -> Any:
    """Like `max_pool`, with windows chosen as in PyTorch to give `output_size`.

    Along an axis of n cells pooled to m, window i runs from `floor(i * n / m)` to before `ceil((i + 1) * n / m)`.

    Args:
        output_size: A size for each of one to three spatial axes. One integer means a 2-D square.
    """
    return _checked_max(*_adaptive(inputs, output_size, channel_axis), False, return_indices, implementation)


def adaptive_avg_pool(
    inputs: ArrayLike, output_size: Sizes, *, channel_axis: int = -1, implementation: Implementation = None
) -> jax.Array:
    """Like `avg_pool`, with the windows of `adaptive_max_pool`."""
    return _average(*_adaptive(inputs, output_size, channel_axis), False, implementation)


def _sliding(
    inputs: ArrayLike, window_shape: Any, strides: Any, padding: Any, dilation: Any, ceil_mode: Any, channel_axis: Any
) -> tuple[Array, Window, bool]:
    taps = window.window_taps(window_shape, strides)
    x, cells, planar = _maps.feature_maps(inputs, len(taps), channel_axis)
    return x, window.poolable(window.sliding(cells, taps, strides, padding, dilation, ceil_mode)), planar


def _adaptive(inputs: ArrayLike, output_size: Any, channel_axis: Any) -> tuple[Array, Window, bool]:
    counts = _maps.sizes("output_size", output_size, minimum=0)
    x, cells, planar = _maps.feature_maps(inputs, len(counts), channel_axis)
    return x, window.poolable(window.adaptive(cells, counts)), planar


def _checked_max(
    x: Array, whole: Window, planar: bool, relu: Any, return_indices: Any, implementation: Implementation
) -> Any:
    if _arguments.flag("return_indices", return_indices):
        _maps.check_indexable("with return_indices, the spatial shape of inputs", whole.cells)
    return maximum(x, whole, planar, _arguments.flag("relu", relu), bool(return_indices), implementation)


@functools.partial(jax.jit, static_argnums=range(1, 6))
def maximum(
    x: jax.Array, whole: Window, planar: bool, relu: bool, return_indices: bool, implementation: Implementation
) -> Any:
    implementation = _primitive.for_dtype(implementation, "inputs", x.dtype, "floats, int8 or uint8")
    options = functools.partial(Options, planar=planar, dtype=x.dtype, implementation=implementation)
    best, whole, restore = _arrange(x, whole, planar, implementation)
    passes = whole.passes()
    if not return_indices:
        for part in passes:
            (best,) = pool.bind(best, options=options(Task.MAX, part, relu=relu and part is passes[-1]))
        return restore(best)

    best, codes = pool.bind(best, options=options(Task.ARGMAX, passes[0]))
    indices = pool_plain.named_indices(codes, passes[0], planar)
    for part in passes[1:]:
        best, codes = pool.bind(best, options=options(Task.ARGMAX, part))
        (indices,) = pool.bind(indices, codes, options=options(Task.PICK, part, dtype=indices.dtype))
    if relu and x.dtype != np.bool_:  # A window with nothing positive is all zeros, of which the first wins.
        indices = jnp.where(best <= 0, pool_plain.first_indices(whole, best.ndim, planar), indices)
        best = jax.nn.relu(best)
    return restore(best), restore(indices)


@functools.partial(jax.jit, static_argnums=range(1, 5))
def _average(
    x: jax.Array, whole: Window, planar: bool, count_padding: bool, implementation: Implementation
) -> jax.Array:
    average = functools.partial(_average_in_passes, whole=whole, planar=planar, count_padding=count_padding)
    as_asked = functools.partial(average, implementation=implementation)
    if implementation is None and whole.is_global:  # On a GPU, XLA has a quick mean, and fuses it with its neighbours.
        return lax.platform_dependent(x, cuda=functools.partial(average, implementation="xla"), default=as_asked)
    return as_asked(x)


def _average_in_passes(
    x: jax.Array, whole: Window, planar: bool, count_padding: bool, implementation: Implementation
) -> jax.Array:
    dtype = x.dtype if x.dtype in _arguments.FLOATS else np.dtype(np.float32)
    means, whole, restore = _arrange(x.astype(dtype), whole, planar, implementation)
    passes = whole.passes()
    for part in passes:
        stored = dtype if part is passes[-1] else _arguments.compute_dtype(dtype)
        options = Options(Task.AVERAGE, part, planar, stored, implementation, count_padding=count_padding)
        (means,) = pool.bind(means, options=options)
    return restore(means)


def _arrange(
    x: jax.Array, whole: Window, planar: bool, implementation: Implementation
) -> tuple[jax.Array, Window, Callable[[jax.Array], jax.Array]]:
    """The primitive's operand and window, and a function that gives its results the shape that the caller expects."""
    rank, total = len(whole.axes), math.prod(whole.cells)
    batch, channels = (x.shape[:-rank], ()) if planar else (x.shape[: -rank - 1], x.shape[-1:])
    shape = (*batch, *whole.windows, *channels)
    # Global pooling is quicker along one axis, until its few results leave a kernel's threads idle.
    most = 2**30 if implementation == "xla" else 2**16 if math.prod(channels) == 1 else 2**10
    if whole.is_global and not jax.export.is_symbolic_dim(total) and total <= most:
        whole = window.adaptive((total,), (1,))
    return x.reshape(*batch, *whole.cells, *channels), whole, lambda result: result.reshape(shape)
