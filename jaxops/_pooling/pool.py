"""The primitive under the four pooling functions.

An item is (*spatial, C), or just its spatial axes if `planar`: channels that come first are a batch axis. A window of
several axes must be short.

A maximum's code is the number of its tap, with the first axis counting fastest, or all ones where a ReLU cuts it off.
The derivative of a maximum picks tangents by those codes. That and the average are linear, and each has a task that is
its transpose.
"""

import dataclasses
import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from jaxops import _arguments, _primitive
from jaxops._pooling import pool_plain
from jaxops._pooling.window import CENTRINGS, Window


class Task(enum.IntEnum):
    MAX = 0
    ARGMAX = 1  # Also gives the codes.
    AVERAGE = 2
    SPREAD = 3
    SCATTER = 4  # Also takes the codes, as PICK does.
    PICK = 5  # A gather, which is left to XLA.


_PAIRS = {Task.AVERAGE: Task.SPREAD, Task.PICK: Task.SCATTER}
TRANSPOSES = _PAIRS | {adjoint: forward for forward, adjoint in _PAIRS.items()}


@dataclasses.dataclass(frozen=True)
class Options:
    task: Task
    window: Window
    planar: bool
    dtype: np.dtype[Any]  # Of the result.
    implementation: _primitive.Implementation  # As asked for, which PICK must pass on to its transpose.
    relu: bool = False
    count_padding: bool = False


def bind(*operands: jax.Array, options: Options) -> Sequence[jax.Array]:
    batch_rank = operands[0].ndim - len(options.window.axes) - (not options.planar)
    implementation = "xla" if options.task == Task.PICK else options.implementation
    return _primitive.bind(_pool_p, *operands, batch_rank=batch_rank, implementation=implementation, options=options)


def _results(x: jax.ShapeDtypeStruct, *codes: Any, options: Options) -> list[jax.ShapeDtypeStruct]:
    window = options.window
    shape = (*(window.cells if options.task in _PAIRS.values() else window.windows), *x.shape[len(window.axes) :])
    dtypes = [options.dtype, pool_plain.code_dtype(window)] if options.task == Task.ARGMAX else [options.dtype]
    return [jax.ShapeDtypeStruct(shape, dtype) for dtype in dtypes]


def _plain(x: jax.Array, *codes: jax.Array, options: Options) -> list[jax.Array]:
    if options.planar:
        one_channel = dataclasses.replace(options, planar=False)
        return [y[..., 0] for y in _plain(*(y[..., None] for y in (x, *codes)), options=one_channel)]
    task, window, results = options.task, options.window, _results(x, options=options)  # type: ignore[arg-type]
    if 0 in x.shape or 0 in results[0].shape:
        return [jnp.zeros_like(result) for result in results]
    if task == Task.MAX:
        return [pool_plain.maximum(x, window, options.relu)]
    if task == Task.ARGMAX:
        return pool_plain.argmax(x, window, options.relu)
    if task == Task.PICK:
        return [pool_plain.pick(x, codes[0], window)]

    def forward(y: jax.Array) -> jax.Array:
        return pool_plain.pick(y, codes[0], window) if codes else pool_plain.average(y, window, options.count_padding)

    x = x.astype(_arguments.compute_dtype(x.dtype))
    if task == Task.AVERAGE:
        return [forward(x).astype(options.dtype)]
    return [jax.linear_transpose(forward, results[0].update(dtype=x.dtype))(x)[0].astype(options.dtype)]


def attributes(*operands: Any, options: Options) -> dict[str, Any]:
    axes, centring = options.window
    # The handler works out what follows from sizes, because those may be symbolic.
    columns = [
        (0 if axis.adaptive else axis.taps, axis.stride, axis.dilation)
        + ((axis.low, axis.high) if centring == "VALID" else (0, 0))
        for axis in axes
    ]
    return {
        **dict(
            zip(("taps", "strides", "dilations", "lows", "highs"), np.array(columns, np.int32).T.copy(), strict=True)
        ),
        "task": np.int32(options.task),
        "centring": np.int32(CENTRINGS.index(centring)),
        "planar": options.planar,
        "count_padding": options.count_padding,
        "relu": options.relu,
    }


def jvp(apply: Callable[..., Sequence[jax.Array]], task: Task, primals: Sequence[jax.Array], tangent: Any) -> Any:
    """The rule for any primitive with these tasks, in its first operand. `apply(task, *operands)` binds it."""
    if task in TRANSPOSES:
        return apply(task, *primals), apply(task, tangent, *primals[1:])
    best, codes = apply(Task.ARGMAX, *primals)
    (picked,) = apply(Task.PICK, tangent, *primals[1:], codes)
    if task == Task.MAX:
        return [best], [picked]
    return [best, codes], [picked, ad.Zero(jax.typeof(codes).to_tangent_aval())]


def _jvp(primals: Sequence[jax.Array], tangents: Sequence[Any], *, options: Options, **params: Any) -> Any:
    def apply(task: Task, *operands: jax.Array) -> Sequence[jax.Array]:
        return bind(*operands, options=dataclasses.replace(options, task=task))

    return jvp(apply, options.task, primals, tangents[0])


def _transpose(
    cotangents: Sequence[Any], x: Any, *codes: jax.Array, options: Options, batch_rank: int, **params: Any
) -> list[jax.Array | None]:
    if isinstance(cotangents[0], ad.Zero):
        return [None] * (1 + len(codes))
    back = dataclasses.replace(options, task=TRANSPOSES[options.task], dtype=x.aval.dtype)
    (cotangent,) = bind(cotangents[0], *codes, options=back)
    return [_primitive.unbroadcast(cotangent, x.aval, batch_rank), *[None] * len(codes)]


def _prefers_plain(x: jax.ShapeDtypeStruct, *codes: Any, options: Options, platform: str) -> bool:
    """Where windows barely overlap, the kernels have no work to share, and they still have a cost for each row."""
    task, axes = options.task, [axis for axis in options.window.axes if not axis.is_identity]
    if codes or task == Task.ARGMAX or not axes or any(axis.adaptive for axis in axes):
        return False
    if all(axis.is_global for axis in axes):
        return platform == "cuda" and task == Task.MAX and math.prod(axis.taps for axis in axes) > 49
    are_apart = all(axis.taps <= min(axis.stride, 16) for axis in axes)
    barely_overlap = are_apart or all(axis.taps <= 3 and axis.stride > 1 for axis in axes)
    has_short_rows = len(axes) > 1 and axes[-1].cells * (1 if options.planar else x.shape[-1]) <= 20
    if platform == "cpu":
        return task == Task.MAX and x.dtype == np.float32 and barely_overlap and has_short_rows
    if task == Task.SPREAD:
        return are_apart and has_short_rows and all(axis.taps <= 2 for axis in axes)
    return are_apart or (barely_overlap and (has_short_rows or x.dtype.itemsize >= 4))


_op = _primitive.Op("jaxops_pool_v1", _results, _plain, attributes, prefers_plain=_prefers_plain, broadcasts=False)
_pool_p = _primitive.define(_op)
ad.primitive_jvps[_pool_p] = _jvp
ad.primitive_transposes[_pool_p] = _transpose
