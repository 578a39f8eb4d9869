"""Checks of the arguments that the image functions share."""

from typing import Any

import numpy as np

from jaxops import _arguments
from jaxops._arguments import Array, ArrayLike

_NONZERO = _arguments.Rule("nonzero", lambda x: x != 0)


def images(value: ArrayLike, holding: str | None) -> Array:
    checked = _arguments.array("images", value, holding)
    if checked.ndim < 3:
        raise ValueError(
            f"images must have axes for height, width and channels, got shape {checked.shape}. "
            "Give a grey image one channel with images[..., None]."
        )
    return checked


def per_channel(name: str, value: ArrayLike, images: Array, dtype: np.dtype[Any]) -> Array:
    """A scalar or (..., C) operand for a result of `dtype`. The caller checks C."""
    real = _arguments.compute_dtype(images.dtype, dtype)
    checked = _arguments.numbers(name, value, real, images, _NONZERO if name == "std" else None)
    if checked.ndim > 1:
        leading = f"{name} of shape {checked.shape} is read as (..., C), so its leading axes"
        _arguments.check_broadcasts(leading, checked.shape[:-1], images.shape[:-3], "the batch shape")
    return checked


def check_channels(images: Array, axis: int, **operands: Array) -> None:
    for name, x in operands.items():
        if x.ndim and x.shape[-1] not in (1, images.shape[axis]):
            raise ValueError(
                f"{name} must have one value, or one for each of the {images.shape[axis]} channels, got "
                f"{x.shape[-1]}. The channels are axis {axis} of images, whose shape is {images.shape}."
            )
