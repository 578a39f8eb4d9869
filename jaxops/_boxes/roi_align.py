"""`roi_align` and `multiscale_roi_align`."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops import _arguments, _maps, _primitive
from jaxops._arguments import Array, ArrayLike
from jaxops._boxes import geometry, roi
from jaxops._boxes.roi_plain import Options
from jaxops._primitive import Implementation

_MAX_LEVELS = 8
_MAX_SIDE = 2**24  # float32 can name every cell.
_MAX_SAMPLING_RATIO = 1024


def roi_align(
    features: ArrayLike,
    boxes: ArrayLike,
    output_size: _maps.Sizes,
    *,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    valid: ArrayLike | None = None,
    channel_axis: int = -1,
    implementation: Implementation = None,
) -> jax.Array:
    """Pools each box of a feature map to a fixed size, as torchvision's `roi_align` does.

    A box is cut into h x w bins, and each bin is the mean of a grid of bilinear samples. A box that is inverted, or has
    a NaN or infinite coordinate, gives zeros. The gradient reaches `features` only.

    Args:
        features: (..., H, W, C) floats.
        boxes: (..., R, 4) corners x1, y1, x2, y2. Their batch axes broadcast with those of `features`.
        output_size: (h, w), or one integer for a square.
        spatial_scale: Turns the boxes' units into cells: 1 / 16 for a map with a stride of 16 pixels.
        sampling_ratio: The samples along each side of a bin. 0 or less takes about one for each cell.
        aligned: Whether cell i has its centre at i + 0.5. If not, it is at i, and boxes are at least one cell wide and
            high. torchvision's pretrained detectors need `aligned=False, sampling_ratio=2`.
        valid: (..., R) bools. Boxes where it is false give zeros, and cost almost nothing.
        channel_axis: -1, or -3 for features (..., C, H, W).
        implementation: "native" for the kernels, "xla" for plain JAX, or None for the faster of the two.

    Returns:
        (..., R, h, w, C), or (..., R, C, h, w) with channels first, in the dtype of `features`.
    """
    scales = (_arguments.positive("spatial_scale", spatial_scale),)
    return _align(
        [features], boxes, output_size, scales, (0.0,), sampling_ratio, aligned, valid, channel_axis, implementation
    )


def multiscale_roi_align(
    features: Sequence[ArrayLike],
    boxes: ArrayLike,
    output_size: _maps.Sizes,
    *,
    spatial_scales: Sequence[float],
    sampling_ratio: int = 0,
    aligned: bool = True,
    valid: ArrayLike | None = None,
    canonical_size: float = 224,
    canonical_level: int = 4,
    channel_axis: int = -1,
    implementation: Implementation = None,
) -> jax.Array:
    """`roi_align` on a feature pyramid, where each box reads the one level that suits its size.

    That is level `floor(canonical_level + log2(sqrt(area) / canonical_size) + 1e-6)`, or the nearest that is given. A
    map with a scale of 2**-k is level k.

    Args:
        features: A list or tuple of up to eight maps, each (..., H, W, C) with its own H and W.
        boxes: (..., R, 4) corners x1, y1, x2, y2, in pixels.
        output_size: As in `roi_align`.
        spatial_scales: The `spatial_scale` of each map, such as (1/4, 1/8, 1/16, 1/32). Each is half the one before.
        sampling_ratio: As in `roi_align`.
        aligned: As in `roi_align`.
        valid: As in `roi_align`.
        canonical_size: The side of the smallest square box that reads `canonical_level`.
        canonical_level: See `canonical_size`.
        channel_axis: As in `roi_align`.
        implementation: As in `roi_align`.

    Returns:
        As `roi_align` does, in the dtype that the maps promote to.
    """
    if not isinstance(features, Sequence):
        advice = " Pass list(features.values())." if isinstance(features, Mapping) else ""
        raise TypeError(f"features must be a list or tuple of maps, got {type(features).__name__}.{advice}")
    if not 1 <= len(features) <= _MAX_LEVELS:
        raise ValueError(f"features must have 1 to {_MAX_LEVELS} levels, got {len(features)}")
    if not _maps.is_sequence(spatial_scales) or len(spatial_scales) != len(features):
        raise ValueError(f"spatial_scales must have a scale for each of {len(features)} levels, got {spatial_scales!r}")
    scales = tuple(_arguments.positive("spatial_scales", scale) for scale in spatial_scales)
    size = _arguments.positive("canonical_size", canonical_size)
    areas = _least_areas(scales, size, _arguments.integer("canonical_level", canonical_level))
    return _align(
        features, boxes, output_size, scales, areas, sampling_ratio, aligned, valid, channel_axis, implementation
    )


@functools.lru_cache(maxsize=64)
def _least_areas(scales: tuple[float, ...], canonical_size: float, canonical_level: int) -> tuple[float, ...]:
    """The rule for levels, solved for the area, so that no device's logarithm decides it."""
    if not all(math.isclose(a, 2 * b, rel_tol=1e-6) for a, b in itertools.pairwise(scales)):
        raise ValueError(f"each of spatial_scales must be half the one before, got {scales}")
    with np.errstate(over="ignore"):
        return tuple(((canonical_size * np.exp2(-np.log2(scales) - canonical_level - 1e-6)) ** 2).tolist())


def _align(
    features: Sequence[ArrayLike],
    boxes: ArrayLike,
    output_size: Any,
    scales: tuple[float, ...],
    least_areas: tuple[float, ...],
    sampling_ratio: int,
    aligned: bool,
    valid: ArrayLike | None,
    channel_axis: int,
    implementation: Implementation,
) -> jax.Array:
    levels, sides, layouts = zip(
        *(_maps.feature_maps(x, 2, channel_axis, "features", "floats") for x in features), strict=True
    )
    boxes = geometry.checked("boxes", boxes, "(..., R, 4)")
    if valid is not None:
        valid = _arguments.array("valid", valid, "bools")
    sampling_ratio = max(_arguments.integer("sampling_ratio", sampling_ratio), 0)
    if sampling_ratio > _MAX_SAMPLING_RATIO:
        raise ValueError(f"sampling_ratio must be at most {_MAX_SAMPLING_RATIO}, got {sampling_ratio}")
    bins = _maps.sizes("output_size", output_size, 2, minimum=0)
    options = Options(sides, scales, least_areas, bins, sampling_ratio, _arguments.flag("aligned", aligned), layouts[0])
    return _roi_align(levels, boxes, valid, options, implementation)


def _check_shapes(levels: Sequence[Array], boxes: Array, options: Options) -> None:
    if len({(x.shape[:-3], x.shape[-3 if options.channels_first else -1]) for x in levels}) > 1:
        shapes = ", ".join(str(x.shape) for x in levels)
        raise ValueError(f"all levels of features must have the same batch axes and channels, got shapes {shapes}")
    _arguments.check_batches(features=levels[0].shape[:-3], boxes=boxes.shape[:-2])
    for x, sides in zip(levels, options.level_sides, strict=True):
        if any(isinstance(size, int) and size > _MAX_SIDE for size in x.shape[-3:]):
            raise ValueError(f"the height, width and channels of features must be at most 2**24, got {x.shape[-3:]}")
        _maps.check_indexable("a map of features", sides)


def _is_worth_transposing(boxes: Any, channels: Any, options: Options) -> bool:
    """The kernels are several times faster with channels last, which pays for a copy of a map that they read enough."""
    bins, cells = boxes * math.prod(options.bins), sum(map(math.prod, options.level_sides))
    return all(isinstance(size, int) for size in (bins, cells, channels)) and channels >= 16 and bins * 8 > cells


@functools.partial(jax.jit, static_argnums=(3, 4))
def _roi_align(
    levels: Sequence[jax.Array],
    boxes: jax.Array,
    valid: jax.Array | None,
    options: Options,
    implementation: Implementation,
) -> jax.Array:
    _check_shapes(levels, boxes, options)
    dtypes = {x.dtype for x in levels}
    levels = [x if len(dtypes) == 1 else x.astype(_arguments.compute_dtype(*dtypes)) for x in levels]
    boxes = lax.stop_gradient(boxes.astype(_arguments.compute_dtype(*dtypes)))
    if valid is not None:
        batch = lax.broadcast_shapes(levels[0].shape[:-3], boxes.shape[:-2])
        _arguments.per_box("valid", valid, "bools", (*batch, boxes.shape[-2]))
        inverted, rank = jnp.array([1, 1, 0, 0], boxes.dtype), max(boxes.ndim, valid.ndim + 1)
        valid, boxes, inverted = (_arguments.with_rank(x, rank) for x in (valid[..., None], boxes, inverted))
        boxes = jnp.where(valid, boxes, inverted)

    def lookup(levels: Sequence[jax.Array], boxes: jax.Array, batch_rank: int) -> jax.Array:
        count = math.prod(boxes.shape[batch_rank:-1])
        _maps.check_indexable("the boxes of an image times output_size", (count, *options.bins))
        bind = functools.partial(roi.bind, batch_rank=batch_rank, implementation=implementation)
        if options.channels_first and _is_worth_transposing(count, levels[0].shape[-3], options):
            transposed = [jnp.moveaxis(x, -3, -1) for x in levels]
            return jnp.moveaxis(bind(*transposed, boxes, options=options._replace(channels_first=False))[0], -1, -3)
        return bind(*levels, boxes, options=options)[0]

    return _primitive.look_up(lookup, levels, levels[0].shape[:-3], boxes, boxes.ndim - 2)
