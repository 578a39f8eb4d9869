"""Turns the description of an op into a JAX primitive: shapes, batching, sharding, lowering and registration.

Every operand and result of an op has the same `batch_rank` leading axes, where an operand's size 1 broadcasts. The
rest are the axes of one item, which is all that an op's description deals with.

A lookup is an op whose last operand holds positions in the others, of shape (*batch, *queries, coordinates). Its result
has the query axes too. They are like batch axes that the other operands share, and for which they are never copied. If
`options.adjoint`, the first operand has them in place of the results, which are sums over them.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.sharding import AbstractMesh

from jaxops import _arguments, _build, _sharding

Implementation = Literal["native", "xla"] | None

_FFI_PLATFORMS = {"cpu": "cpu", "cuda": "CUDA"}
_MAX_BROADCAST_RANK = 8  # What Batched in src/common/batched.h can follow.


@dataclasses.dataclass(frozen=True)
class Op:
    """The description of an op. Its functions take one item's operands, or their shapes, and the op's `options`.

    Attributes:
        target: The FFI target. Exported programs store it, so a changed signature needs a new one.
        results: The shapes and dtypes of the results.
        plain: The implementation in plain JAX.
        attributes: The handler's attributes. None may depend on the batch, as a handler sees only its shard.
        cuda_scratch: The shapes and dtypes of further results, which the CUDA handler uses as working memory.
        prefers_plain: Whether plain JAX is the faster on a `platform` that has kernels, and so the default. It sees
            no batch, which vmap and sharding change, and no symbolic size.
        broadcasts: Whether the kernels follow operands that broadcast. If not, they get copies.
        is_lookup: Whether it has query axes, which its functions see as part of an item.
    """

    target: str
    results: Callable[..., Sequence[jax.ShapeDtypeStruct]]
    plain: Callable[..., Sequence[jax.Array]]
    attributes: Callable[..., Mapping[str, Any]]
    cuda_scratch: Callable[..., Sequence[jax.ShapeDtypeStruct]] = lambda *operands, options: ()
    prefers_plain: Callable[..., bool] = lambda *operands, options, platform: False
    broadcasts: bool = True
    is_lookup: bool = False


def define(op: Op) -> Primitive:
    """Creates the op's primitive, to be called through `bind`."""
    primitive = Primitive(op.target)
    primitive.multiple_results = True
    primitive.def_abstract_eval(functools.partial(_batched_avals, op))
    compiled = jax.jit(primitive.bind, static_argnames=("batch_rank", "implementation", "options"))
    primitive.def_impl(jax.disable_jit(False)(compiled))
    batching.primitive_batchers[primitive] = functools.partial(_batch, op, primitive)

    mlir.register_lowering(primitive, functools.partial(_lower, op, primitive, None))
    for platform in _FFI_PLATFORMS:
        mlir.register_lowering(primitive, functools.partial(_lower, op, primitive, platform), platform=platform)
    for platform, extension in _build.EXTENSIONS.items():
        jax.ffi.register_ffi_target(op.target, extension.targets[op.target], platform=_FFI_PLATFORMS[platform])
    jax.ffi.register_ffi_target_as_batch_partitionable(op.target)
    return primitive


def bind(
    primitive: Primitive, *operands: jax.Array, batch_rank: int, implementation: Implementation, options: Any
) -> Sequence[jax.Array]:
    """Applies a primitive. `options` holds its static arguments, and must be hashable."""
    _arguments.choice("implementation", implementation, (None, "native", "xla"))
    # Inside shard_map, all operands must vary over the same mesh axes.
    varying = [jax.typeof(x).manual_axis_type.varying for x in operands]
    union = frozenset().union(*varying)
    unified = [
        x if axes == union else lax.pcast(x, tuple(union - axes), to="varying")
        for x, axes in zip(operands, varying, strict=True)
    ]
    return primitive.bind(*unified, batch_rank=batch_rank, implementation=implementation, options=options)


def look_up(
    lookup: Callable[[Sequence[jax.Array], jax.Array, int], jax.Array],
    tables: Sequence[jax.Array],
    batch: tuple[int, ...],
    positions: jax.Array,
    positions_rank: int,
) -> jax.Array:
    """Calls lookup(tables, positions, batch_rank), where the tables' `batch` broadcasts with the first
    `positions_rank` axes of the positions. Axes along which there is one table become query axes."""
    rank = max(len(batch), positions_rank)
    positions = jnp.expand_dims(positions, range(rank - positions_rank))
    places = [rank + axis for axis in range(-len(batch), 0) if batch[axis] != 1]
    front = range(len(places))
    tables = [table.squeeze([axis for axis, count in enumerate(batch) if count == 1]) for table in tables]
    return jnp.moveaxis(lookup(tables, jnp.moveaxis(positions, places, front), len(places)), front, places)


def for_dtype(implementation: Implementation, name: str, dtype: Any, holding: str) -> Implementation:
    """Plain JAX, where the kernels do not take this dtype. `holding` names those that they do."""
    if _arguments.holds(dtype, holding):
        return implementation
    if implementation == "native":
        raise TypeError(f"implementation='native' takes {name} of {holding}, got dtype {dtype}")
    return "xla" if implementation is None else implementation


def unbroadcast(cotangent: jax.Array, operand: ShapedArray, batch_rank: int) -> jax.Array:
    """Sums a cotangent over the batch axes along which its operand was broadcast, and shards it as that is."""
    axes = tuple(axis for axis in range(batch_rank) if operand.shape[axis] != cotangent.shape[axis])
    summed = cotangent.sum(axes, keepdims=True) if axes else cotangent
    is_alike = tuple(jax.typeof(summed).sharding.spec) == tuple(operand.sharding.spec)
    return (
        summed
        if is_alike
        else jax.sharding.reshard(summed, operand.sharding.update(mesh=jax.typeof(summed).sharding.mesh))
    )


def sharded_like(like: jax.Array, function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Gives the result of `function` the explicit sharding of `like`, for ops such as gathers that cannot infer one."""
    sharding = jax.typeof(like).sharding
    if not sharding.mesh.explicit_axes:
        return function
    return jax.sharding.auto_axes(function, axes=sharding.mesh.explicit_axes, out_sharding=sharding)


def _batch(
    op: Op,
    primitive: Primitive,
    operands: Sequence[jax.Array],
    axes: Sequence[Any],
    *,
    batch_rank: int,
    **params: Any,
) -> tuple[Sequence[jax.Array], list[int]]:
    if op.is_lookup and not params["options"].adjoint and all(axis is None for axis in axes[:-1]):
        positions = jnp.moveaxis(operands[-1], axes[-1], batch_rank)
        return bind(primitive, *operands[:-1], positions, batch_rank=batch_rank, **params), [batch_rank]
    leading = [
        jnp.expand_dims(x, 0) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands, axes, strict=True)
    ]
    if op.is_lookup and params["options"].adjoint:  # Its kernels take what they sum as one dense array.
        leading[0] = _broadcast(leading, 1)[0]
    results = bind(primitive, *leading, batch_rank=batch_rank + 1, **params)
    return results, [0] * len(results)


def _items(avals: Sequence[Any], batch_rank: int) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(x.shape[batch_rank:], x.dtype) for x in avals]


def _batched_avals(
    op: Op, *operands: ShapedArray, batch_rank: int, implementation: Implementation, options: Any
) -> list[ShapedArray]:
    """Puts the operands' batch axes, with their explicit sharding, before the shape of each result."""
    batch = lax.broadcast_shapes(*(x.shape[:batch_rank] for x in operands))
    *ranks, result_rank = _splittable_ranks(op, operands, batch_rank, options)
    sharding = _sharding.explicit(operands, ranks, result_rank)
    return [
        operands[0].update(shape=(*batch, *item.shape), dtype=item.dtype, weak_type=False, sharding=sharding)
        for item in op.results(*_items(operands, batch_rank), options=options)
    ]


def _splittable_ranks(op: Op, operands: Sequence[Any], batch_rank: int, options: Any) -> list[int]:
    """How many batch and query axes each operand has, and then the results."""
    ranks = [batch_rank] * (len(operands) + 1)
    if op.is_lookup:
        ranks[-2] = ranks[0 if options.adjoint else -1] = operands[-1].ndim - 1
    return ranks


def _lower(
    op: Op, primitive: Primitive, platform: str | None, ctx: mlir.LoweringRuleContext, *operands: Any, **params: Any
) -> Any:
    implementation = params["implementation"]
    if op.is_lookup and _sharding.may_be_partitioned(ctx):
        ranks = _splittable_ranks(op, ctx.avals_in, params["batch_rank"], params["options"])
        ranks += ranks[-1:] * (len(ctx.avals_out) - 1)
        if lowered := _sharding.lower_lookup(functools.partial(primitive.bind, **params), ranks, ctx, operands):
            return lowered
    if implementation is None and platform and not _is_symbolic((*ctx.avals_in, *ctx.avals_out)):
        items = _items(ctx.avals_in, params["batch_rank"])
        implementation = "xla" if op.prefers_plain(*items, options=params["options"], platform=platform) else None
    if implementation != "xla" and platform in _build.EXTENSIONS:
        return _lower_kernel(op, platform, ctx, operands, params)
    advice = "Reinstall it with nvcc on PATH and JAXOPS_CUDA=ON to get its CUDA kernels."
    if implementation == "native":
        reason = f"this build of jaxops is for CPU only. {advice}" if platform else "jaxops has them for CPU and CUDA."
        raise ValueError(f"implementation='native' needs a kernel for this platform, but {reason}")
    if implementation is None and platform == "cuda":
        _warn_once(f"jaxops was built for CPU only, so it runs much slower plain JAX on this GPU. {advice}")

    plain = functools.partial(op.plain, options=params["options"])
    return _lower_jax(functools.partial(_map, plain, params["batch_rank"]), ctx, operands)


def _is_symbolic(avals: Sequence[Any]) -> bool:
    return any(jax.export.is_symbolic_dim(size) for x in avals for size in x.shape)


def _map(function: Callable[..., Sequence[jax.Array]], batch_rank: int, *arrays: jax.Array) -> Sequence[jax.Array]:
    """Over the batch axes, with no copy of what broadcasts."""
    if not batch_rank:
        return function(*arrays)
    batch = lax.broadcast_shapes(*(x.shape[:1] for x in arrays))
    axes = [0 if x.shape[:1] == batch else None for x in arrays]
    inner = functools.partial(_map, function, batch_rank - 1)
    return jax.vmap(inner, axes)(*(x.squeeze(0) if axis is None else x for x, axis in zip(arrays, axes, strict=True)))


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _lower_kernel(
    op: Op, platform: str, ctx: mlir.LoweringRuleContext, operands: Sequence[Any], params: Mapping[str, Any]
) -> Any:
    batch_rank, options = params["batch_rank"], params["options"]
    inputs: Sequence[Any] = ctx.avals_in
    outputs: list[Any] = list(ctx.avals_out)
    if platform == "cuda":
        scratch = op.cuda_scratch(*_items(inputs, batch_rank), options=options)
        outputs += [ShapedArray((*outputs[0].shape[:batch_rank], *item.shape), item.dtype) for item in scratch]

    partitioned = batch_rank > 0 and not _is_symbolic((*inputs, *outputs)) and _sharding.may_be_partitioned(ctx)
    partitioned &= not (op.is_lookup and _sharding.shares_a_table(inputs, batch_rank))
    # XLA would split a size-1 axis too, and leave every shard but the first with zeros.
    if partitioned or not op.broadcasts or batch_rank > _MAX_BROADCAST_RANK:
        operands = _lower_jax(lambda *arrays: _broadcast(arrays, batch_rank), ctx, operands)
        inputs = [ShapedArray(outputs[0].shape[:batch_rank] + x.shape[batch_rank:], x.dtype) for x in inputs]

    sharding = _sharding.attributes(inputs, outputs, batch_rank) if partitioned else None
    attributes = op.attributes(*_items(inputs, batch_rank), options=options)
    call = jax.ffi.ffi_lowering(op.target, extra_attributes=sharding)
    results: Any = call(ctx.replace(avals_in=inputs, avals_out=outputs), *operands, **attributes)
    return list(results)[: len(ctx.avals_out)]


def _broadcast(arrays: Sequence[jax.Array], batch_rank: int) -> list[jax.Array]:
    batch = lax.broadcast_shapes(*(x.shape[:batch_rank] for x in arrays))
    return [jnp.broadcast_to(x, (*batch, *x.shape[batch_rank:])) for x in arrays]


def _lower_jax(function: Callable[..., Any], ctx: mlir.LoweringRuleContext, operands: Sequence[Any]) -> Any:
    """Lowers JAX code that knows nothing of meshes. XLA then shards it as its operands are sharded."""
    unsharded = [ShapedArray(x.shape, x.dtype) for x in ctx.avals_in]  # type: ignore[attr-defined]
    with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
        return mlir.lower_fun(function)(ctx.replace(avals_in=unsharded), *operands)
