"""`sparse_max_pool` and its primitive.

The primitive has the tasks of `pool.py` for a maximum. The operands of one item are the stored values, or for SCATTER
the pooled array; CSR's indices and pointers; and the codes, where the task takes them.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad

from jaxops import _arguments, _maps, _primitive
from jaxops._maps import Sizes
from jaxops._pooling import pool, pooling, window
from jaxops._pooling.pool import Task
from jaxops._pooling.window import Padding, Window
from jaxops._primitive import Implementation
from jaxops._slicing import csr, windows
from jaxops._slicing.csr import CSR

_BLOCK_CELLS = 2**23


def sparse_max_pool(
    matrix: Any,
    image_shape: Sequence[int],
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    relu: bool = False,
    implementation: Implementation = None,
) -> jax.Array:
    """Max pooling of the images in the rows of a CSR matrix, which is never made dense as a whole.

    It equals `max_pool` of the dense images, so implicit zeros are values. The gradient reaches the stored values.

    Args:
        matrix: (..., N, C * H * W): a `CSR`, a BCSR, or SciPy's CSR, of floats, integers or bools.
        image_shape: (C, H, W).
        window_shape: As in `max_pool`, for two spatial axes. So are the other arguments.

    Returns:
        (..., N, C, h, w), in the dtype of `matrix`.
    """
    matrix = CSR.from_matrix(matrix)
    if not _maps.is_sequence(image_shape) or len(image_shape) != 3:
        raise ValueError(f"image_shape must be (channels, height, width), got {image_shape!r}")
    channels, *cells = _maps.sizes("image_shape", image_shape, 3, minimum=0)
    whole = window.poolable(
        window.sliding(tuple(cells), window.window_taps(window_shape, strides, 2), strides, padding, 1)
    )
    return _sparse_max_pool(matrix, channels, whole, _arguments.flag("relu", relu), implementation)


@functools.partial(jax.jit, static_argnums=range(1, 5))
def _sparse_max_pool(
    matrix: CSR, channels: int, whole: Window, relu: bool, implementation: Implementation
) -> jax.Array:
    parts, image = csr.canonical_parts(matrix), (channels, *whole.cells)
    _arguments.array("matrix", parts[0], "floats, integers or bools")
    columns = matrix.shape[-1]
    if math.prod(image) != columns:
        raise ValueError(f"image_shape must multiply to the matrix's {columns} columns, got {image}")
    if _suits_primitive(matrix, whole):
        dense = pool.Options(Task.MAX, whole, True, matrix.dtype, implementation, relu)
        return _bind(*parts, options=_Options(dense, channels))[0]

    def pool_block(images: jax.Array) -> list[jax.Array]:
        return [pooling.maximum(images, whole, True, relu, False, implementation)]

    return _by_blocks(pool_block, parts, image, implementation)[0]


def _suits_primitive(matrix: CSR, whole: Window) -> bool:
    """Its CUDA kernel holds a window's rows in shared memory, reads each tap, and scans a row for each tile."""
    (rows, columns), slots, (down, across) = matrix.shape[-2:], matrix.data.shape[-1], whole.axes
    return (
        matrix.dtype in _arguments.FLOATS
        and 0 not in (rows, columns, *whole.windows)
        and down.taps * across.cells <= 2**12
        and max(down.taps, across.taps) <= 8
        and columns <= 2**20
        and (jax.export.is_symbolic_dim(slots) or slots <= rows * 2**17)
    )


def _by_blocks(
    function: Callable[..., Sequence[jax.Array]],
    parts: Sequence[jax.Array],
    image: tuple[int, ...],
    implementation: Implementation,
    *others: jax.Array,
) -> Sequence[jax.Array]:
    """Applies `function` to a block of dense images at a time, and to the same rows of `others`."""
    batch_rank, rows, columns = parts[0].ndim - 1, parts[2].shape[-1] - 1, math.prod(image)
    height = _block_height(rows, columns, parts[0].shape[-1], lax.broadcast_shapes(*(x.shape[:-1] for x in parts)))

    def block(first: Any) -> Sequence[jax.Array]:
        start = _arguments.with_rank(jnp.stack([first, jnp.zeros_like(first)]), batch_rank + 1)
        options = windows.Options((rows, columns), (height, columns))
        dense = windows.bind(*parts, start, batch_rank=batch_rank, implementation=implementation, options=options)
        rest = (lax.dynamic_slice_in_dim(x, first, height, batch_rank) for x in others)
        return function(dense.reshape(*dense.shape[:-1], *image), *rest)

    def step(i: jax.Array, results: Sequence[jax.Array]) -> list[jax.Array]:
        first = jnp.minimum(i * height, rows - height)  # The last block may overlap the one before.
        pairs = zip(results, block(first), strict=True)
        return [lax.dynamic_update_slice_in_dim(whole, part, first, batch_rank) for whole, part in pairs]

    results = block(jnp.asarray(0))
    if height == rows:
        return results
    below = [(0, rows - height if axis == batch_rank else 0) for axis in range(batch_rank + 4)]
    return lax.fori_loop(1, -(-rows // height), step, [jnp.pad(x, below) for x in results])


def _block_height(rows: int, columns: int, slots: int, batch: tuple[int, ...]) -> int:
    items = math.prod(size for size in batch if not jax.export.is_symbolic_dim(size))
    cells = min(rows * columns // 8, _BLOCK_CELLS // max(items, 1))  # An eighth, as vmap may add to the batch.
    if not jax.export.is_symbolic_dim(slots):  # Each block costs launches, and in the gradient a pass over all of them.
        cells = max(cells, min(2 * slots, rows * columns // 2))
    count = max(min(rows * columns // max(cells, 1), rows), 1)
    return -(-rows // count)


class _Options(NamedTuple):
    dense: pool.Options  # For a block of images.
    channels: int

    def doing(self, task: Task) -> "_Options":
        return self._replace(dense=dataclasses.replace(self.dense, task=task))


def _bind(*operands: jax.Array, options: _Options) -> Sequence[jax.Array]:
    implementation = "xla" if options.dense.task == Task.PICK else options.dense.implementation
    return _primitive.bind(
        _sparse_pool_p, *operands, batch_rank=operands[1].ndim - 1, implementation=implementation, options=options
    )


def _results(source: Any, indices: Any, pointers: Any, *codes: Any, options: _Options) -> list[jax.ShapeDtypeStruct]:
    task, pooled = options.dense.task, (pointers.shape[0] - 1, options.channels, *options.dense.window.windows)
    dtypes = [source.dtype, np.uint8] if task == Task.ARGMAX else [source.dtype]
    return [jax.ShapeDtypeStruct(indices.shape if task == Task.SCATTER else pooled, dtype) for dtype in dtypes]


def _plain(
    source: jax.Array, indices: jax.Array, pointers: jax.Array, *codes: jax.Array, options: _Options
) -> Sequence[jax.Array]:
    if options.dense.task == Task.SCATTER:
        pick = functools.partial(_plain, options=options.doing(Task.PICK))
        return jax.vjp(lambda x: pick(x, indices, pointers, *codes)[0], jnp.zeros(indices.shape, source.dtype))[1](
            source
        )
    pool_block = functools.partial(pool.bind, options=options.dense)
    image = (options.channels, *options.dense.window.cells)
    return _by_blocks(pool_block, (source, indices, pointers), image, options.dense.implementation, *codes)


def _attributes(*operands: Any, options: _Options) -> dict[str, Any]:
    return {"window": pool.attributes(options=options.dense), "image": np.array(options.dense.window.cells, np.int32)}


def _jvp(primals: Sequence[jax.Array], tangents: Sequence[Any], *, options: _Options, **params: Any) -> Any:
    def apply(task: Task, *operands: jax.Array) -> Sequence[jax.Array]:
        return _bind(*operands, options=options.doing(task))

    return pool.jvp(apply, options.dense.task, primals, tangents[0])


def _transpose(
    cotangents: Sequence[Any], source: Any, *others: jax.Array, options: _Options, batch_rank: int, **params: Any
) -> list[jax.Array | None]:
    if isinstance(cotangents[0], ad.Zero):
        return [None] * (1 + len(others))
    back = options.doing(pool.TRANSPOSES[options.dense.task])
    (cotangent,) = _bind(cotangents[0], *others, options=back)
    return [_primitive.unbroadcast(cotangent, source.aval, batch_rank), *[None] * len(others)]


_op = _primitive.Op("jaxops_sparse_pool_v1", _results, _plain, _attributes, broadcasts=False)
_sparse_pool_p = _primitive.define(_op)
ad.primitive_jvps[_sparse_pool_p] = _jvp
ad.primitive_transposes[_sparse_pool_p] = _transpose
