"""The primitive under `roi_align` and `multiscale_roi_align`: a lookup, which is linear in the features.

The operands of one item are the levels, each (H, W, C), and then boxes (*queries, 4) in the type that the levels
compute in. The result is their bins, (*queries, h, w, C). With `channels_first`, C comes before the two sides in both.
The adjoint takes the bins in place of the levels, and gives the levels.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from jaxops import _arguments, _primitive
from jaxops._boxes import roi_plain
from jaxops._boxes.roi_plain import Options


def bind(*operands: jax.Array, **params: Any) -> Sequence[jax.Array]:
    return _primitive.bind(_roi_align_p, *operands, **params)


def _channels(source: Any, options: Options) -> Any:
    return source.shape[-3 if options.channels_first else -1]


def _results(source: Any, *others: Any, options: Options) -> list[jax.ShapeDtypeStruct]:
    def with_channels(sides: Sequence[Any]) -> tuple[Any, ...]:
        channels = _channels(source, options)
        return (channels, *sides) if options.channels_first else (*sides, channels)

    pooled = (*others[-1].shape[:-1], *with_channels(options.bins))
    shapes = map(with_channels, options.level_sides) if options.adjoint else [pooled]
    return [jax.ShapeDtypeStruct(shape, source.dtype) for shape in shapes]


def _attributes(*operands: Any, options: Options) -> dict[str, Any]:
    return {
        "scales": np.array(options.scales, np.float64),
        "least_areas": np.array(options.least_areas, np.float64),
        "sampling_ratio": np.int32(options.sampling_ratio),
        "aligned": options.aligned,
        "channels_first": options.channels_first,
        "adjoint": options.adjoint,
    }


def _scratch(*operands: Any, options: Options) -> list[jax.ShapeDtypeStruct]:
    """For order_bins in src/boxes/cuda/roi_order.cuh, which only many bins of one map are worth."""
    bins = math.prod((*operands[-1].shape[:-1], *options.bins))
    may_sort = isinstance(bins, int) and bins >= 8192 and len(options.scales) == 1
    if options.adjoint or options.channels_first or not may_sort:
        return []
    return [jax.ShapeDtypeStruct((1028 + bins * 3 // 4, 4), np.int32)]


def _jvp(primals: Sequence[jax.Array], tangents: Sequence[Any], **params: Any) -> Any:
    return bind(*primals, **params), bind(*map(ad.instantiate_zeros, tangents[:-1]), primals[-1], **params)


def _is_tiled(bins: jax.Array, boxes: jax.Array, batch_rank: int, options: Options) -> bool:
    """Whether the gradient suits src/boxes/cuda/roi_tiles.cu, the one CUDA kernel that sums half types in float32.

    Each of its tiles searches all the boxes.
    """
    channels, count = _channels(bins, options), math.prod(boxes.shape[batch_rank:-1])
    if options.channels_first or not (isinstance(channels, int) and isinstance(count, int)):
        return False
    return channels % 4 == 0 and channels >= 64 and count <= 3200


def _transpose(cotangents: Sequence[Any], *operands: Any, options: Options, **params: Any) -> list[jax.Array | None]:
    *sources, boxes = operands
    if all(isinstance(x, ad.Zero) for x in cotangents):
        return [None] * len(operands)
    given = [ad.instantiate_zeros(x) for x in cotangents]
    dtype = given[0].dtype
    if not (options.adjoint or _is_tiled(given[0], boxes, params["batch_rank"], options)):
        given = [given[0].astype(_arguments.compute_dtype(dtype))]
    backs = bind(*given, boxes, options=options._replace(adjoint=not options.adjoint), **params)
    return [
        _primitive.unbroadcast(back, x.aval, params["batch_rank"]).astype(dtype) if ad.is_undefined_primal(x) else None
        for back, x in zip(backs, sources, strict=True)
    ] + [None]


def _prefers_plain(source: Any, *others: Any, options: Options, platform: str) -> bool:
    """The CPU kernel fills its vectors with channels. XLA would copy a pyramid, or a map of bfloat16, whole."""
    if platform != "cpu" or options.adjoint or len(options.scales) > 1 or source.dtype == jnp.bfloat16:
        return False
    return _channels(source, options) == 1 and options.sampling_ratio in (1, 2)


_op = _primitive.Op(
    "jaxops_roi_align_v1", _results, roi_plain.run, _attributes, _scratch, _prefers_plain, is_lookup=True
)
_roi_align_p = _primitive.define(_op)
ad.primitive_jvps[_roi_align_p] = _jvp
ad.primitive_transposes[_roi_align_p] = _transpose
