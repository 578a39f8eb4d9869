"""The primitive under `resize`, `preprocess` and `letterbox`.

The operands of one image:
    image: (H, W, C).
    source_region, result_region: (4,) int32 corners, which the kernel clips. The first is scaled onto the second.
    flip: A bool that mirrors the result's region.
    fill: The value outside the result's region, and everywhere if either region is empty. In the image's units.
    mean, std: As in affine.py, whose arithmetic comes last. These three are each (C,) or (1,).

With a zero fill and mean that is linear. Its transpose is the same primitive with `adjoint` set and the regions
exchanged, which gathers as the forward map does, so gradients need no atomics.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import max_dim
from jax.interpreters import ad

from jaxops import _arguments, _primitive
from jaxops._image import affine, regions, resample_plain

# The filters' radii, by which the kernels know them too.
RADII = {"nearest": 0, "linear": 1, "cubic": 2, "lanczos3": 3}
_MAX_ROW_VALUES = 2**27
_MAX_SHRINK = 2**14  # Longer sums would lose accuracy in float32.


@dataclasses.dataclass(frozen=True)
class Options:
    size: tuple[int, int]
    dtype: np.dtype[Any]
    radius: int
    antialias: bool
    planar_result: bool = False
    divide_by_255: bool = False
    letterboxed: bool = False  # Whether the forward map's result region comes from regions.fit, or is the whole image.
    copy: bool = False  # Copies the nearest pixels' bits, of any dtype. The fill is zero, and nothing is normalized.
    adjoint: bool = False


def resample(
    images: jax.Array,
    options: Options,
    implementation: _primitive.Implementation,
    *,
    source_region: jax.Array | None,
    result_region: jax.Array | None = None,
    flip: jax.Array | bool = False,
    fill: jax.Array | float = 0,
    mean: jax.Array | float = 0,
    std: jax.Array | float = 1,
) -> jax.Array:
    """Applies the primitive to the operands above, any of which may lack leading axes. A region of None is whole."""
    check_limits(images, options)
    source_region = regions.whole((images.shape[-3], images.shape[-2])) if source_region is None else source_region
    result_region = regions.whole(options.size) if result_region is None else result_region
    flip = jnp.asarray(flip)
    batch_rank = max(images.ndim - 3, source_region.ndim - 1, flip.ndim)
    real = np.float32 if options.copy else _arguments.compute_dtype(images.dtype, options.dtype)
    return _bind(
        _arguments.with_rank(images, batch_rank + 3),
        *(_arguments.with_rank(x, batch_rank + 1) for x in (source_region, result_region)),
        _arguments.with_rank(flip, batch_rank),
        *(_arguments.with_rank(jnp.asarray(x, real), batch_rank + 1) for x in (fill, mean, std)),
        batch_rank=batch_rank,
        implementation=implementation,
        options=options,
    )


def check_limits(images: jax.Array, options: Options) -> None:
    channels = images.shape[-1]
    for name, (height, width) in (("images", images.shape[-3:-1]), ("size", options.size)):
        limits = ((height, regions.MAX_SIDE), (width, regions.MAX_SIDE), (width * channels, _MAX_ROW_VALUES))
        if any(not jax.export.is_symbolic_dim(length) and length > limit for length, limit in limits):
            raise ValueError(
                f"{name} must have sides of at most 2**20 pixels and rows of at most 2**27 values, got "
                f"{height} x {width} pixels of {channels} channels"
            )
    for side, shrunk in zip(images.shape[-3:-1], options.size, strict=True):
        if options.antialias and options.radius and isinstance(side + shrunk, int) and side > _MAX_SHRINK * shrunk:
            raise ValueError(f"antialiasing shrinks a side at most 2**14 times, got {side} pixels to {shrunk}")


def _bind(*operands: jax.Array, **params: Any) -> jax.Array:
    return _primitive.bind(_resample_p, *operands, **params)[0]


def _jvp(primals: Sequence[jax.Array], tangents: Sequence[Any], *, options: Options, **params: Any) -> Any:
    _, source_region, result_region, flip, fill, mean, std = primals
    fill_tangent, from_fill = tangents[4], []
    if not isinstance(fill_tangent, ad.Zero):  # Only letterbox has a fill, and its two regions are empty together.
        inside = jnp.expand_dims(regions.contains(result_region, options.size), -3 if options.planar_result else -1)
        fill_tangent = affine.along_channels(fill_tangent, options.planar_result)
        from_fill = [jnp.where(inside, 0, fill_tangent / 255 if options.divide_by_255 else fill_tangent)]
    linear_operands = [source_region, result_region, flip, affine.zero(fill), affine.zero(mean), std]
    return affine.jvp(_bind, primals, tangents, linear_operands, from_fill, options=options, **params)


def _transpose(
    cotangents: Sequence[Any],
    image: Any,
    source_region: jax.Array,
    result_region: jax.Array,
    flip: jax.Array,
    *constants: jax.Array,
    options: Options,
    **params: Any,
) -> list[jax.Array | None]:
    if isinstance(cotangents[0], ad.Zero):
        return [None] * 7
    aval = image.aval
    if aval.dtype not in _arguments.FLOATS:
        raise TypeError(f"the gradient of resize needs float16, bfloat16, float32 or float64, got dtype {aval.dtype}")
    back = dataclasses.replace(
        options, size=aval.shape[-3:-1], dtype=aval.dtype, planar_result=False, copy=False, adjoint=not options.adjoint
    )
    cotangent = jnp.moveaxis(cotangents[0], -3, -1) if options.planar_result else cotangents[0]
    constants = tuple(x.astype(_arguments.compute_dtype(aval.dtype, options.dtype)) for x in constants)
    cotangent = _bind(cotangent, result_region, source_region, flip, *constants, options=back, **params)
    return [_primitive.unbroadcast(cotangent, aval, params["batch_rank"]), *[None] * 6]


def _results(image: jax.ShapeDtypeStruct, *others: Any, options: Options) -> list[jax.ShapeDtypeStruct]:
    channels = image.shape[2]
    shape = (channels, *options.size) if options.planar_result else (*options.size, channels)
    return [jax.ShapeDtypeStruct(shape, options.dtype)]


def _attributes(*operands: Any, options: Options) -> dict[str, Any]:
    flags = ("antialias", "adjoint", "planar_result", "divide_by_255", "copy")
    return {"radius": np.int32(options.radius), **{name: getattr(options, name) for name in flags}}


def _cuda_scratch(
    image: jax.ShapeDtypeStruct, *others: jax.ShapeDtypeStruct, options: Options
) -> list[jax.ShapeDtypeStruct]:
    """Room for a Plan (src/image/cuda/tile_plan.cuh), and for both axes' Taps (src/image/taps.h)."""
    if not (options.radius or options.adjoint):
        return []
    pixels = max_dim(image.shape[0], options.size[0]) + max_dim(image.shape[1], options.size[1])
    return [jax.ShapeDtypeStruct(((pixels + 32) // 4, 4 * (2 * max(options.radius, 1) + 9)), others[-1].dtype)]


def _plain(
    image: jax.Array,
    source_region: jax.Array,
    result_region: jax.Array,
    flip: jax.Array,
    fill: jax.Array,
    mean: jax.Array,
    std: jax.Array,
    *,
    options: Options,
) -> list[jax.Array]:
    source_size = (image.shape[0], image.shape[1])
    source_region = regions.clip(source_region, source_size)
    result_region = regions.clip(result_region, options.size)
    has_source = (regions.start_and_extent(source_region)[1] > 0).all()
    inside = (regions.contains(result_region, options.size) & has_source)[..., None]
    source, result = resample_plain.End(source_size, source_region), resample_plain.End(options.size, result_region)
    if options.adjoint:
        source, result = result, source
    scaling = resample_plain.Scaling(source, result, flip, options.radius, options.antialias, options.letterboxed)

    if 0 in (*image.shape, *options.size):
        values = jnp.zeros((*options.size, image.shape[2]), image.dtype if options.copy else std.dtype)
    elif options.copy:
        values = scaling.copy(image)
    else:
        values = scaling.adjoint(image, std.dtype) if options.adjoint else scaling.forward(image, std.dtype)
    if options.copy:
        return [jnp.where(inside, values, jnp.zeros((), image.dtype))]

    if image.dtype == jnp.uint8:
        values = jnp.clip(values, 0, 255)
    values = jnp.where(inside, values, affine.along_channels(fill, False))
    if options.dtype == jnp.uint8:
        values = jnp.round(values)
    last_step = affine.Options(options.dtype, False, options.planar_result, options.divide_by_255)
    return affine.plain(values, mean, std, options=last_step)


def _prefers_plain(image: jax.ShapeDtypeStruct, *others: Any, options: Options, platform: str) -> bool:
    """The kernels have a cost for each image, and filter whole rows even where a result reads few of their pixels."""
    (height, width, channels), (rows, columns) = image.shape, options.size
    if options.adjoint and not options.radius and height * width == 1:
        return True  # A scatter of one pixel, which has no sums for a GPU to reorder.
    values = max(height * width, rows * columns) * channels
    ratios = height // max(rows, 1), width // max(columns, 1)
    shrinks = max(ratios) if options.letterboxed else min(ratios)
    if platform == "cpu" and options.radius:
        steep = options.radius * {"float32": 6, "uint8": 16}.get(image.dtype.name, math.inf)
        return shrinks >= steep and not (options.antialias or options.adjoint)
    if platform == "cpu":
        is_steep = shrinks >= 6 and image.dtype not in (jnp.uint8, jnp.bfloat16)  # XLA is slower at these two.
        return not options.copy and (values <= 128 or (is_steep and not options.adjoint))
    if options.adjoint:
        return resample_plain.is_tiny((height, width), options.size, channels)
    widens = options.antialias and options.radius > 0
    has_few_taps = options.radius == 1 and not (widens and (options.letterboxed or max(ratios) >= 2))
    return values <= (8192 if has_few_taps else 2048) or (shrinks >= 2 * max(options.radius, 1) and not widens)


_op = _primitive.Op("jaxops_resample_v1", _results, _plain, _attributes, _cuda_scratch, _prefers_plain)
_resample_p = _primitive.define(_op)
ad.primitive_jvps[_resample_p] = _jvp
ad.primitive_transposes[_resample_p] = _transpose
