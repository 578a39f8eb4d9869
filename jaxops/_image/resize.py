"""`resize`, `preprocess` and `letterbox`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import _arguments
from jaxops._arguments import Array, ArrayLike
from jaxops._image import affine, arguments, regions, resample
from jaxops._image.placement import Placement
from jaxops._primitive import Implementation

_GREY = 114  # What detectors of the YOLO family pad with.


def resize(
    images: ArrayLike,
    size: Sequence[int],
    *,
    crop: ArrayLike | None = None,
    flip: ArrayLike = False,
    method: str = "linear",
    antialias: bool = True,
    implementation: Implementation = None,
) -> jax.Array:
    """Crops, resizes and flips images in one pass. Differentiable in float images.

    Args:
        images: (..., H, W, C), uint8 or floats. With "nearest", of any dtype.
        size: The result's (height, width).
        crop: (..., 4) integer corners x1, y1, x2, y2, end-exclusive, clipped to the image. No pixel outside counts,
            and an empty crop reads as 0. May be traced, and may add batch axes.
        flip: (...) bools that mirror the result left to right. May be traced, and may add batch axes.
        method: "nearest", "linear", "cubic" or "lanczos3".
        antialias: Whether shrinking widens the filter, as in Pillow. "nearest" never does.
        implementation: "native" for the kernels, "xla" for plain JAX, or None for the faster of the two.

    Returns:
        (..., height, width, C), in the dtype of `images`. uint8 is rounded and clamped.
    """
    copy = _radius(method) == 0
    images = arguments.images(images, None if copy else "uint8 or floats")
    if copy and not _has_whole_bytes(images.dtype):
        raise TypeError(f"images must hold bools or numbers of whole bytes, got dtype {images.dtype}")
    dtype = jax.dtypes.canonicalize_dtype(images.dtype)
    options = _options(_size(size), dtype, method, antialias, copy=copy)
    return _resize(images, *_crop_and_flip(images, crop, flip), {}, options, implementation)


def preprocess(
    images: ArrayLike,
    size: Sequence[int] | None = None,
    *,
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
    crop: ArrayLike | None = None,
    flip: ArrayLike = False,
    method: str = "linear",
    antialias: bool = True,
    dtype: jax.typing.DTypeLike = jnp.float32,
    channels_first: bool = False,
    implementation: Implementation = None,
) -> jax.Array:
    """Turns images into a model's input in one pass: `resize`, divide uint8 by 255, normalize, cast and transpose.

    Nothing is rounded between the steps. Differentiable in float images, `mean` and `std`.

    Args:
        images: (..., H, W, C), uint8 or floats. Floats are not rescaled.
        size: The result's (height, width). None keeps the size, and allows no `crop`.
        mean: A scalar or (..., C), in the units after the division by 255. May be traced.
        std: Likewise. Unless traced, it must not be zero.
        crop, flip, method, antialias: As in `resize`.
        dtype: The result's float type.
        channels_first: Whether the result is (..., C, height, width).
        implementation: As in `resize`.

    Returns:
        (..., height, width, C), unless `channels_first`.
    """
    images = arguments.images(images, "uint8 or floats")
    if size is None and crop is not None:
        raise ValueError("crop needs a size, because the result's shape cannot depend on it, got size=None")
    result_dtype = _arguments.float_dtype("dtype", dtype)
    result_size = (images.shape[-3], images.shape[-2]) if size is None else _size(size)
    options = _options(result_size, result_dtype, method, antialias, **_model_input(images, channels_first))
    statistics = _per_channel(images, result_dtype, mean=mean, std=std)
    if crop is None and result_size == images.shape[-3:-1]:
        if flip is False:
            unscaled = affine.Options(result_dtype, False, options.planar_result, options.divide_by_255)
            return affine.affine(images, statistics["mean"], statistics["std"], unscaled, implementation)
        options = dataclasses.replace(options, radius=0)  # The same result, from a quicker kernel.
    return _resize(images, *_crop_and_flip(images, crop, flip), statistics, options, implementation)


def letterbox(
    images: ArrayLike,
    size: Sequence[int],
    *,
    fill: ArrayLike | None = None,
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
    crop: ArrayLike | None = None,
    method: str = "linear",
    antialias: bool = True,
    dtype: jax.typing.DTypeLike = jnp.float32,
    channels_first: bool = False,
    implementation: Implementation = None,
) -> tuple[jax.Array, Placement]:
    """`preprocess` that keeps the aspect ratio: scales each image or crop to fit `size`, centres it, and pads.

    Args:
        images: (..., H, W, C), uint8 or floats.
        size: The result's (height, width).
        fill: The padding, a scalar or (..., C) in the units of `images`, which is normalized like them. By default
            114 for uint8 and 114 / 255 for floats. An empty crop gives padding alone. May be traced.
        mean, std, crop, method, antialias, dtype, channels_first, implementation: As in `preprocess`.

    Returns:
        The images, and the Placement that maps boxes between them and the source.
    """
    images = arguments.images(images, "uint8 or floats")
    result_dtype = _arguments.float_dtype("dtype", dtype)
    model_input = _model_input(images, channels_first)
    options = _options(_size(size), result_dtype, method, antialias, letterboxed=True, **model_input)
    if fill is None:
        fill = _GREY if images.dtype == jnp.uint8 else _GREY / 255
    constants = _per_channel(images, result_dtype, fill=fill, mean=mean, std=std)
    return _letterbox(images, _crop(images, crop), constants, options, implementation)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _resize(
    images: jax.Array,
    crop: jax.Array | None,
    flip: jax.Array,
    statistics: dict[str, jax.Array],
    options: resample.Options,
    implementation: Implementation,
) -> jax.Array:
    source = None if crop is None else _as_int32(crop)
    return resample.resample(images, options, implementation, source_region=source, flip=flip, **statistics)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _letterbox(
    images: jax.Array,
    crop: jax.Array | None,
    constants: dict[str, jax.Array],
    options: resample.Options,
    implementation: Implementation,
) -> tuple[jax.Array, Placement]:
    resample.check_limits(images, options)
    source_size = (images.shape[-3], images.shape[-2])
    source = regions.whole(source_size) if crop is None else regions.clip(_as_int32(crop), source_size)
    target = regions.fit(source, options.size)
    result = resample.resample(images, options, implementation, source_region=source, result_region=target, **constants)
    return result, Placement(*(jnp.broadcast_to(x, (*result.shape[:-3], 4)) for x in (source, target)))


def _radius(method: str) -> int:
    return resample.RADII[_arguments.choice("method", method, tuple(resample.RADII))]


def _has_whole_bytes(dtype: np.dtype[Any]) -> bool:
    if isinstance(dtype, np.dtype) and dtype.kind in "biufc":
        return True
    return jnp.issubdtype(dtype, jnp.floating) and jnp.finfo(dtype).bits >= 8


def _options(
    size: tuple[int, int], dtype: np.dtype[Any], method: str, antialias: bool, **others: bool
) -> resample.Options:
    return resample.Options(size, dtype, _radius(method), _arguments.flag("antialias", antialias), **others)


def _size(size: Any) -> tuple[int, int]:
    if not hasattr(size, "__len__") or isinstance(size, str) or getattr(size, "ndim", 1) != 1 or len(size) != 2:
        raise ValueError(f"size must be a pair (height, width), got {size!r}")
    return _arguments.integer("size", size[0], 1), _arguments.integer("size", size[1], 1)


def _model_input(images: Array, channels_first: bool) -> dict[str, bool]:
    return {
        "planar_result": _arguments.flag("channels_first", channels_first),
        "divide_by_255": images.dtype == np.uint8,
    }


def _per_channel(images: Array, dtype: np.dtype[Any], **given: ArrayLike) -> dict[str, Array]:
    checked = {name: arguments.per_channel(name, value, images, dtype) for name, value in given.items()}
    arguments.check_channels(images, -1, **checked)
    return checked


def _crop(images: Array, crop: ArrayLike | None) -> Array | None:
    if crop is None:
        return None
    corners = _arguments.array("crop", crop, "integers")
    if corners.shape[-1:] != (4,):
        raise ValueError(f"crop must have shape (..., 4), for x1, y1, x2, y2, got {corners.shape}")
    _arguments.check_batches(images=images.shape[:-3], crop=corners.shape[:-1])
    return _as_int32(corners) if isinstance(corners, np.ndarray) else corners  # jit would wrap 64-bit values.


def _crop_and_flip(images: Array, crop: ArrayLike | None, flip: ArrayLike) -> tuple[Array | None, Array]:
    corners = _crop(images, crop)
    if isinstance(flip, bool):
        return corners, _arguments.numbers("flip", int(flip), np.dtype(bool), images)
    mirrored = _arguments.array("flip", flip, "bools")
    cropped = {} if corners is None else {"crop": corners.shape[:-1]}
    _arguments.check_batches(images=images.shape[:-3], **cropped, flip=mirrored.shape)
    return corners, mirrored


def _as_int32(corners: Any) -> Any:
    if not np.can_cast(corners.dtype, np.int32):
        corners = corners.clip(0, regions.MAX_SIDE)
    return corners.astype(np.int32)
