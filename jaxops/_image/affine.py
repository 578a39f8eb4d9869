"""The primitive under `normalize` and `to_tensor`, whose arithmetic the resampler ends with too.

The operands of one image:
    image: (H, W, C), or (C, H, W) with `planar_source`.
    mean, std: (C,) or (1,), of the type that the image and the result compute in.

The result is `(image - mean) / std`, after dividing the image by 255 if asked. With a zero mean that is linear, and
its transpose is the same primitive with the layouts and dtypes exchanged.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad

from jaxops import _arguments, _primitive

_KERNEL_DTYPES = _arguments.FLOATS | {np.dtype(name) for name in ("uint8", "uint16", "int16", "int32")}


@dataclasses.dataclass(frozen=True)
class Options:
    dtype: np.dtype[Any]
    planar_source: bool = False
    planar_result: bool = False
    divide_by_255: bool = False


@functools.partial(jax.jit, static_argnums=(3, 4))
def affine(
    images: jax.Array,
    mean: jax.Array | float,
    std: jax.Array | float,
    options: Options,
    implementation: _primitive.Implementation,
) -> jax.Array:
    """Applies the primitive to the operands above. `mean` and `std` may lack leading axes."""
    batch_rank, real = images.ndim - 3, _arguments.compute_dtype(images.dtype, options.dtype)
    if images.dtype not in _KERNEL_DTYPES:
        images = images.astype(real)
    statistics = [_arguments.with_rank(jnp.asarray(x, real), batch_rank + 1) for x in (mean, std)]
    return _bind(images, *statistics, batch_rank=batch_rank, implementation=implementation, options=options)


def plain(image: jax.Array, mean: jax.Array, std: jax.Array, *, options: Options) -> list[jax.Array]:
    values = image.astype(mean.dtype)
    if options.planar_source != options.planar_result:
        values = jnp.moveaxis(values, 0, 2) if options.planar_source else jnp.moveaxis(values, 2, 0)
    if options.divide_by_255:
        # XLA divides by multiplying with a rounded reciprocal, which misses half of all bytes. This one has two parts.
        values = values * (257 / 65536) + values * (1 / 255 / 65536)
    mean, gain = (along_channels(x, options.planar_result) for x in (mean, 1 / std))
    return [((values - mean) * gain).astype(options.dtype)]


def along_channels(statistic: jax.Array, planar: bool) -> jax.Array:
    """From (..., C) to a shape that broadcasts over images."""
    return statistic[..., None, None] if planar else statistic[..., None, None, :]


def zero(operand: jax.Array) -> jax.Array:
    """One value in place of a per-channel operand. XLA would launch a kernel to fill a longer array."""
    return jnp.asarray(np.zeros((1,) * operand.ndim, operand.dtype))


def jvp(
    bind: Callable[..., jax.Array],
    primals: Sequence[jax.Array],
    tangents: Sequence[Any],
    linear_operands: Sequence[jax.Array],
    other_terms: Sequence[jax.Array] = (),
    *,
    options: Any,
    **params: Any,
) -> tuple[list[jax.Array], list[jax.Array]]:
    """The JVP of a primitive whose first operand is an image and whose last two are the mean and std.

    Args:
        linear_operands: Operands after the image that make the primitive linear in it.
        other_terms: What the tangents of other operands add to the result, before its division by std.
    """
    std, (image_tangent, *_, mean_tangent, std_tangent) = primals[-1], tangents
    planar, terms = options.planar_result, [term / along_channels(std, options.planar_result) for term in other_terms]
    # The gradient of std sums over the result, so it gets one that is not yet rounded to a half type.
    precise = options if isinstance(std_tangent, ad.Zero) else dataclasses.replace(options, dtype=std.dtype)
    result = bind(*primals, options=precise, **params)
    if not isinstance(mean_tangent, ad.Zero):
        terms.append(_scale_channels(jnp.ones_like(result, std.dtype), -mean_tangent / std, planar))
    if not isinstance(std_tangent, ad.Zero):
        terms.append(_scale_channels(result, -std_tangent / std, planar))

    if isinstance(image_tangent, ad.Zero):
        terms.append(jnp.zeros_like(result, std.dtype))  # For its shape and sharding.
    else:
        linear = dataclasses.replace(options, dtype=std.dtype) if terms else options
        terms.append(bind(image_tangent, *linear_operands, options=linear, **params))
    return [result.astype(options.dtype)], [sum(terms[1:], terms[0]).astype(options.dtype)]


def _scale_channels(images: jax.Array, factors: jax.Array, planar: bool) -> jax.Array:
    """Spelled so that its transpose sums whole rows. XLA is several times slower to sum pixels of a few channels."""
    factors = along_channels(factors, planar)
    if planar:
        return images * factors
    row = jnp.broadcast_to(factors, (*factors.shape[:-2], *images.shape[-2:]))
    return (lax.collapse(images, -2) * lax.collapse(row, -2)).reshape(images.shape)


def _bind(*operands: jax.Array, **params: Any) -> jax.Array:
    return _primitive.bind(_affine_p, *operands, **params)[0]


def _jvp(primals: Sequence[jax.Array], tangents: Sequence[Any], **params: Any) -> Any:
    _, mean, std = primals
    return jvp(_bind, primals, tangents, [zero(mean), std], **params)


def _transpose(
    cotangents: Sequence[Any], image: Any, mean: jax.Array, std: jax.Array, *, options: Options, **params: Any
) -> list[jax.Array | None]:
    if isinstance(cotangents[0], ad.Zero):
        return [None] * 3
    back = Options(image.aval.dtype, options.planar_result, options.planar_source, options.divide_by_255)
    cotangent = _bind(cotangents[0], mean, std, options=back, **params)
    return [_primitive.unbroadcast(cotangent, image.aval, params["batch_rank"]), None, None]


def _results(image: jax.ShapeDtypeStruct, *statistics: Any, options: Options) -> list[jax.ShapeDtypeStruct]:
    shift = options.planar_source - options.planar_result
    return [jax.ShapeDtypeStruct(image.shape[shift:] + image.shape[:shift], options.dtype)]


def _attributes(*operands: Any, options: Options) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("planar_source", "planar_result", "divide_by_255")}


def _prefers_plain(image: jax.ShapeDtypeStruct, *statistics: Any, options: Options, platform: str) -> bool:
    """XLA fuses it with the steps around it. The kernels gain only in moving channels, and on CPU on integers."""
    channels = image.shape[0 if options.planar_source else 2]
    moves = options.planar_source != options.planar_result and channels > 1
    if platform == "cuda":
        return not moves or channels <= 4 or options.planar_source
    if image.dtype in _arguments.FLOATS:
        return not moves
    return not 1 < channels < 64 or options.dtype == np.float16 or (moves and 4 < channels <= 32)


_affine_p = _primitive.define(
    _primitive.Op("jaxops_normalize_v1", _results, plain, _attributes, prefers_plain=_prefers_plain)
)
ad.primitive_jvps[_affine_p] = _jvp
ad.primitive_transposes[_affine_p] = _transpose
