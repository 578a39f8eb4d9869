"""`max_unpool` and its primitive.

The operands of one item are values and int32 indices, each (positions, C). The adjoint takes (cells, C) in place of the
values, and gives each position the cell that it won, or 0.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad

from jaxops import _arguments, _maps, _primitive
from jaxops._arguments import ArrayLike
from jaxops._maps import Sizes
from jaxops._primitive import Implementation


def max_unpool(
    inputs: ArrayLike,
    indices: ArrayLike,
    output_size: Sizes,
    *,
    channel_axis: int = -1,
    implementation: Implementation = None,
) -> jax.Array:
    """Writes each value at its index, among zeros.

    Of values that share an index, the last in row-major order is written and gets the gradient. An index out of range
    is dropped.

    Args:
        inputs: (..., *spatial, C) or (..., C, *spatial), of floats, integers or bools.
        indices: Integers of the same shape, flat over `output_size`, as `max_pool` returns them.
        output_size: A size for each of one to three spatial axes. One integer means a 2-D square.
        channel_axis: The last axis, or the one before the spatial axes.
        implementation: As in `max_pool`.

    Returns:
        An array in the layout and dtype of `inputs`, of spatial shape `output_size`.
    """
    cells = _maps.sizes("output_size", output_size, minimum=0, symbolic=True)
    values, positions, planar = _maps.feature_maps(inputs, len(cells), channel_axis)
    indices = _arguments.array("indices", indices, "integers")
    if indices.shape != values.shape:
        raise ValueError(f"indices must have the shape of inputs, {values.shape}, got {indices.shape}")
    _maps.check_indexable("output_size", cells)
    _maps.check_indexable("the spatial shape of inputs", positions)
    if indices.dtype.itemsize > 4:  # Before jit narrows them, which would wrap a huge one into range.
        indices = indices.clip(None if indices.dtype.kind == "u" else -1, np.iinfo(np.int32).max)
    return _max_unpool(values, indices, cells, planar, implementation)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _max_unpool(
    values: jax.Array, indices: jax.Array, cells: tuple[int, ...], planar: bool, implementation: Implementation
) -> jax.Array:
    batch_rank = values.ndim - len(cells) - (not planar)
    operands = [lax.collapse(x[..., None] if planar else x, batch_rank, -1) for x in (values, indices.astype(np.int32))]
    options = _Options(math.prod(cells), adjoint=False)
    result = _bind(*operands, batch_rank=batch_rank, implementation=implementation, options=options)
    return result.reshape(*values.shape[:batch_rank], *cells, *values.shape[batch_rank + len(cells) :])


class _Options(NamedTuple):
    cells: int
    adjoint: bool


def _bind(*operands: jax.Array, **params: Any) -> jax.Array:
    return _primitive.bind(_unpool_p, *operands, **params)[0]


def _results(values: Any, indices: Any, *, options: _Options) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(indices.shape if options.adjoint else (options.cells, indices.shape[1]), values.dtype)]


def _winners(values: Any, indices: Any, *, options: _Options) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct((options.cells, indices.shape[1]), np.int32)]


def _plain(values: jax.Array, indices: jax.Array, *, options: _Options) -> list[jax.Array]:
    if 0 in (*indices.shape, options.cells):
        return [jnp.zeros_like(_results(values, indices, options=options)[0])]
    take = functools.partial(jnp.take_along_axis, axis=0, wrap_negative_indices=False)
    positions, channels = (lax.broadcasted_iota(np.int32, indices.shape, axis) for axis in (0, 1))
    nobody = jnp.full((options.cells, indices.shape[1]), -1, np.int32)
    winners = nobody.at[indices, channels].max(positions, mode="drop", wrap_negative_indices=False)
    if options.adjoint:
        winners = jnp.where(take(winners, indices, fill_value=-1) == positions, indices, -1)
    return [take(values, winners, fill_value=0)]


def _attributes(*operands: Any, options: _Options) -> dict[str, Any]:
    return {"adjoint": options.adjoint}


def _jvp(primals: Sequence[jax.Array], tangents: Sequence[Any], **params: Any) -> Any:
    return [_bind(*primals, **params)], [_bind(tangents[0], primals[1], **params)]


def _transpose(
    cotangents: Sequence[Any], values: Any, indices: jax.Array, *, options: _Options, **params: Any
) -> list[jax.Array | None]:
    if isinstance(cotangents[0], ad.Zero):
        return [None, None]
    cotangent = _bind(cotangents[0], indices, options=options._replace(adjoint=not options.adjoint), **params)
    return [_primitive.unbroadcast(cotangent, values.aval, params["batch_rank"]), None]


_op = _primitive.Op("jaxops_unpool_v1", _results, _plain, _attributes, _winners, broadcasts=False)
_unpool_p = _primitive.define(_op)
ad.primitive_jvps[_unpool_p] = _jvp
ad.primitive_transposes[_unpool_p] = _transpose
