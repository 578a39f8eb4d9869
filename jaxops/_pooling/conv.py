"""`conv`."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops import _arguments, _maps
from jaxops._arguments import ArrayLike
from jaxops._maps import Sizes
from jaxops._pooling import window
from jaxops._pooling.window import Padding, Window


def conv(
    inputs: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    groups: int = 1,
    channel_axis: int = -1,
) -> jax.Array:
    """Cross-correlation with zero padding, through XLA. `strides`, `padding` and `dilation` are as in `max_pool`.

    Args:
        inputs: (..., *spatial, C_in) or (..., C_in, *spatial), with one to three spatial axes.
        weights: (*window, C_in / groups, C_out) with channels last, as in Flax, and (C_out, C_in / groups, *window)
            with channels first, as in PyTorch.
        bias: (C_out,).
        groups: How many equal parts the channels form. Each part of the result reads its own part of `inputs`.
        channel_axis: The last axis, or the one before the spatial axes.

    Returns:
        An array in the layout of `inputs`. Its dtype is what the float arguments promote to, or else float32.
    """
    weights = _arguments.array("weights", weights, "floats or integers")
    rank = weights.ndim - 2
    if rank not in (1, 2, 3):
        raise ValueError(f"weights must have two channel axes and one to three spatial ones, got shape {weights.shape}")
    x, cells, planar = _maps.feature_maps(inputs, rank, channel_axis)
    groups = _arguments.integer("groups", groups, 1)
    channels = x.shape[-rank - 1 if planar else -1]
    features, per_group = weights.shape[:2] if planar else weights.shape[:-3:-1]
    if per_group * groups != channels or features % groups:
        layout = "(C_out, C_in / groups, *window)" if planar else "(*window, C_in / groups, C_out)"
        raise ValueError(
            f"weights must be {layout} with C_in = {channels}, and groups = {groups} must divide C_in and C_out, got "
            f"shape {weights.shape}"
        )
    if bias is not None:
        bias = _arguments.array("bias", bias, "floats or integers")
        if bias.shape != (features,):
            raise ValueError(f"bias must have shape (C_out,) = ({features},), got {bias.shape}")
    taps = _maps.sizes("the window of weights", weights.shape[2:] if planar else weights.shape[:-2])
    return _conv(x, weights, bias, window.sliding(cells, taps, strides, padding, dilation), groups, planar)


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _conv(
    x: jax.Array, weights: jax.Array, bias: jax.Array | None, slide: Window, groups: int, planar: bool
) -> jax.Array:
    floats: list[Any] = [y for y in (x, weights, bias) if y is not None and y.dtype in _arguments.FLOATS]
    dtype = jnp.result_type(*floats or [np.float32])
    spatial = "DHW"[-len(slide.axes) :]
    layout, weight_layout = (f"NC{spatial}", f"OI{spatial}") if planar else (f"N{spatial}C", f"{spatial}IO")
    batch = x.shape[: -len(spatial) - 1]
    result = lax.conv_general_dilated(
        x.reshape(math.prod(batch), *x.shape[len(batch) :]).astype(dtype),
        weights.astype(dtype),
        window_strides=[axis.stride for axis in slide.axes],
        padding=[(axis.low, axis.high) for axis in slide.axes] if slide.centring == "VALID" else slide.centring,
        rhs_dilation=[axis.dilation for axis in slide.axes],
        dimension_numbers=(layout, weight_layout, layout),
        feature_group_count=groups,
    )
    if bias is not None:
        result += jnp.expand_dims(bias.astype(dtype), [i for i, name in enumerate(layout) if name != "C"])
    return result.reshape(*batch, *result.shape[1:])
