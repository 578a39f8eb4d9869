"""`normalize` and `to_tensor`."""

import functools

import jax
import jax.numpy as jnp

from jaxops import _arguments
from jaxops._arguments import Array, ArrayLike
from jaxops._image import affine, arguments
from jaxops._primitive import Implementation


def normalize(
    images: ArrayLike,
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
    *,
    channel_axis: int | None = None,
    dtype: jax.typing.DTypeLike | None = None,
    implementation: Implementation = None,
) -> jax.Array:
    """Computes `(images - mean) / std` for each channel. Differentiable in all three.

    Args:
        images: (..., H, W, C) or (..., C, H, W), floats or integers. Integers are not rescaled.
        mean: A scalar or (..., C). May be traced.
        std: Likewise. Unless traced, it must not be zero.
        channel_axis: -1 or -3, written negative or positive. By default, whichever of the two has length C.
        dtype: The result's float type. By default that of `images`, or float32 for integers.
        implementation: "native" for the kernels, "xla" for plain JAX, or None for the faster of the two.

    Returns:
        An array of the shape of `images`.
    """
    images = arguments.images(images, "floats or integers")
    if dtype is None:
        dtype = images.dtype if images.dtype in _arguments.FLOATS else jnp.float32
    result_dtype = _arguments.float_dtype("dtype", dtype)
    mean = arguments.per_channel("mean", mean, images, result_dtype)
    std = arguments.per_channel("std", std, images, result_dtype)
    axis = _infer_channel_axis(images, mean, std) if channel_axis is None else _channel_axis(channel_axis, images)
    arguments.check_channels(images, axis, mean=mean, std=std)
    return affine.affine(images, mean, std, affine.Options(result_dtype, axis == -3, axis == -3), implementation)


def to_tensor(
    images: ArrayLike, *, dtype: jax.typing.DTypeLike = jnp.float32, implementation: Implementation = None
) -> jax.Array:
    """Moves the channels first and divides by 255, whatever the type of `images`.

    Args:
        images: (..., H, W, C), floats or integers.
        dtype: The result's float type. In float32, every byte value gives exactly NumPy's `x / 255`.
        implementation: As in `normalize`.

    Returns:
        (..., C, H, W).
    """
    options = affine.Options(_arguments.float_dtype("dtype", dtype), planar_result=True, divide_by_255=True)
    return _to_tensor(arguments.images(images, "floats or integers"), options, implementation)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _to_tensor(images: jax.Array, options: affine.Options, implementation: Implementation) -> jax.Array:
    """Makes the statistics constants, which an eager call need not transfer."""
    return affine.affine(images, 0, 1, options, implementation)


def _channel_axis(value: int, images: Array) -> int:
    axis = _arguments.integer("channel_axis", value)
    if axis not in (-1, -3, images.ndim - 1, images.ndim - 3):
        raise ValueError(
            f"channel_axis must be -1 or -3 ({images.ndim - 1} or {images.ndim - 3}) for images of shape "
            f"{images.shape}, got {axis}"
        )
    return axis if axis < 0 else axis - images.ndim


def _infer_channel_axis(images: Array, mean: Array, std: Array) -> int:
    given = [(name, x.shape[-1]) for name, x in (("mean", mean), ("std", std)) if x.ndim and x.shape[-1] != 1]
    if not given:
        return -1
    name, channels = given[0]
    axes = [axis for axis in (-3, -1) if images.shape[axis] == channels]
    if len(axes) != 1:
        raise ValueError(
            f"{name} has {channels} channels, and {'both' if axes else 'neither'} of axes -3 and -1 of images "
            f"{'have' if axes else 'has'} that length: its shape is {images.shape}. "
            f"{'Say which' if axes else f'Check {name}, or say which'} holds the channels with channel_axis."
        )
    return axes[0]
