"""The primitive under `slice_matrix` and `take_rows`: a lookup, which is linear in the matrix's values.

The operands of one item are a dense matrix, or CSR's three arrays, and then positions (*queries, coordinates). A
position is a row and a column, with a window (height, width), or only a row, with a window (width,).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.interpreters import ad

from jaxops import _primitive
from jaxops._slicing import windows_plain


class Options(NamedTuple):
    shape: tuple[int, ...]  # Of the matrix.
    size: tuple[int, ...]  # Of a window.
    adjoint: bool = False


def bind(*operands: jax.Array, **params: Any) -> jax.Array:
    return _primitive.bind(_slice_p, *operands, **params)[0]


def _results(source: Any, *indexing: Any, options: Options) -> list[jax.ShapeDtypeStruct]:
    *structure, positions = indexing
    values = structure[0].shape if structure else options.shape
    return [jax.ShapeDtypeStruct(values if options.adjoint else (*positions.shape[:-1], *options.size), source.dtype)]


def _scratch(source: Any, *indexing: Any, options: Options) -> list[jax.ShapeDtypeStruct]:
    """As src/slicing/cuda/kernels.h describes it."""
    *structure, positions = indexing
    if not structure:
        return [jax.ShapeDtypeStruct(options.shape, np.float32)] * (options.adjoint and source.dtype.itemsize < 4)
    lines = math.prod((*positions.shape[:-1], *options.size[:-1]))
    shapes = [(lines + 1, 5), (lines, options.size[-1])][: 1 + (source.dtype.itemsize < 4)]
    return [jax.ShapeDtypeStruct(shape, np.uint32) for shape in shapes]


def _plain(source: jax.Array, *indexing: jax.Array, options: Options) -> list[jax.Array]:
    (result,) = _results(source, *indexing, options=options)
    return [windows_plain.move(source, indexing[:-1], indexing[-1], result, *options)]


def _attributes(*operands: Any, options: Options) -> dict[str, Any]:
    return {"columns": np.int64(options.shape[1] if len(operands) > 2 else 0), "adjoint": options.adjoint}


def _jvp(primals: Sequence[jax.Array], tangents: Sequence[Any], **params: Any) -> Any:
    return [bind(*primals, **params)], [bind(tangents[0], *primals[1:], **params)]


def _transpose(
    cotangents: Sequence[Any], source: Any, *indexing: jax.Array, options: Options, **params: Any
) -> list[jax.Array | None]:
    (cotangent,), batch_rank = cotangents, params["batch_rank"]
    if isinstance(cotangent, ad.Zero):
        return [None] * (1 + len(indexing))
    if len(indexing) == 1 and indexing[0].shape[batch_rank:] == (2,) and not options.adjoint:
        # One dense window: the matrix is as much a window of it. The least integer stays itself, and far outside.
        back = bind(cotangent, -indexing[0], options=Options(options.size, options.shape), **params)
    else:
        # Only the dense kernels sum half types in float32 themselves, and they round before any sum over the batch.
        is_dense = len(indexing) == 1 and source.aval.shape[:batch_rank] == cotangent.shape[:batch_rank]
        sums = cotangent if options.adjoint or is_dense else cotangent.astype(windows_plain.sum_dtype(cotangent.dtype))
        back = bind(sums, *indexing, options=options._replace(adjoint=not options.adjoint), **params)
    return [_primitive.unbroadcast(back, source.aval, batch_rank).astype(cotangent.dtype), *[None] * len(indexing)]


def _prefers_plain(source: Any, *indexing: Any, options: Options, platform: str) -> bool:
    """The kernels round a dense gradient of a half type line by line, which is slow for very many or short lines."""
    if len(indexing) > 1 or not options.adjoint or source.dtype.itemsize > 2:
        return False
    share = source.size / max(math.prod(options.shape), 1)
    return (options.size[-1] < 8 and share > 0.1) or (platform == "cuda" and share > 1)


_op = _primitive.Op("jaxops_slice_v1", _results, _plain, _attributes, _scratch, _prefers_plain, is_lookup=True)
_slice_p = _primitive.define(_op)
ad.primitive_jvps[_slice_p] = _jvp
ad.primitive_transposes[_slice_p] = _transpose
