"""Turns the description of an op into a JAX primitive: shapes, batching, sharding, lowering and registration.

Every operand and result of an op has the same `batch_rank` leading axes, where an operand's size 1 broadcasts. The
rest are the axes of one item, which is all that an op's description deals with.
"""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jaxops import _arguments, _build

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
        broadcasts: Whether the kernels follow operands that broadcast. If not, they get copies.
    """

    target: str
    results: Callable[..., Sequence[jax.ShapeDtypeStruct]]
    plain: Callable[..., Sequence[jax.Array]]
    attributes: Callable[..., Mapping[str, Any]]
    cuda_scratch: Callable[..., Sequence[jax.ShapeDtypeStruct]] = lambda *operands, options: ()
    broadcasts: bool = True


def define(op: Op) -> Primitive:
    """Creates the op's primitive, to be called through `bind`."""
    primitive = Primitive(op.target)
    primitive.multiple_results = True
    primitive.def_abstract_eval(functools.partial(_batched_avals, op.results))
    compiled = jax.jit(primitive.bind, static_argnames=("batch_rank", "implementation", "options"))
    primitive.def_impl(jax.disable_jit(False)(compiled))
    batching.primitive_batchers[primitive] = functools.partial(_batch, primitive)

    mlir.register_lowering(primitive, functools.partial(_lower, op, None))
    for platform in _FFI_PLATFORMS:
        mlir.register_lowering(primitive, functools.partial(_lower, op, platform), platform=platform)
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


def unbroadcast(cotangent: jax.Array, operand: ShapedArray, batch_rank: int) -> jax.Array:
    """Sums a cotangent over the batch axes along which its operand was broadcast."""
    axes = tuple(axis for axis in range(batch_rank) if operand.shape[axis] != cotangent.shape[axis])
    return cotangent.sum(axes, keepdims=True) if axes else cotangent


def sharded_like(like: jax.Array, function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Gives the result of `function` the explicit sharding of `like`, for ops such as gathers that cannot infer one."""
    sharding = jax.typeof(like).sharding
    if not sharding.mesh.explicit_axes:
        return function
    return jax.sharding.auto_axes(function, axes=sharding.mesh.explicit_axes, out_sharding=sharding)


def _batch(
    primitive: Primitive, operands: Sequence[jax.Array], axes: Sequence[int | None], *, batch_rank: int, **params: Any
) -> tuple[Sequence[jax.Array], list[int]]:
    leading = [
        jnp.expand_dims(x, 0) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands, axes, strict=True)
    ]
    results = bind(primitive, *leading, batch_rank=batch_rank + 1, **params)
    return results, [0] * len(results)


def _items(avals: Sequence[Any], batch_rank: int) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(x.shape[batch_rank:], x.dtype) for x in avals]


def _batched_avals(
    describe: Callable[..., Sequence[jax.ShapeDtypeStruct]],
    *operands: ShapedArray,
    batch_rank: int,
    implementation: Implementation,
    options: Any,
) -> list[ShapedArray]:
    """Puts the operands' batch axes, with their explicit sharding, before each shape that `describe` gives."""
    batch = lax.broadcast_shapes(*(x.shape[:batch_rank] for x in operands))
    specs = [tuple(x.sharding.spec) for x in operands]
    by_axis = [{spec[axis] for spec in specs} - {None} for axis in range(batch_rank)]
    if any(len(names) > 1 for names in by_axis) or any(name for spec in specs for name in spec[batch_rank:]):
        raise ValueError(
            "jaxops can shard only batch axes, and each alike in all inputs, got "
            f"{', '.join(x.str_short() for x in operands)}. Use jax.sharding.reshard first."
        )
    mesh = max((x.sharding.mesh for x in operands), key=lambda mesh: len(mesh.axis_names))
    sharding = NamedSharding(mesh, PartitionSpec(*(next(iter(names), None) for names in by_axis)))
    return [
        operands[0].update(shape=(*batch, *item.shape), dtype=item.dtype, weak_type=False, sharding=sharding)
        for item in describe(*_items(operands, batch_rank), options=options)
    ]


def _lower(op: Op, platform: str | None, ctx: mlir.LoweringRuleContext, *operands: Any, **params: Any) -> Any:
    implementation = params["implementation"]
    if implementation != "xla" and platform in _build.EXTENSIONS:
        return _lower_kernel(op, platform, ctx, operands, params)
    advice = "Reinstall it with nvcc on PATH and JAXOPS_CUDA=ON to get its CUDA kernels."
    if implementation == "native":
        reason = f"this build of jaxops is for CPU only. {advice}" if platform else "jaxops has them for CPU and CUDA."
        raise ValueError(f"implementation='native' needs a kernel for this platform, but {reason}")
    if implementation is None and platform == "cuda":
        _warn_once(f"jaxops was built for CPU only, so it runs much slower plain JAX on this GPU. {advice}")

    def plain(*arrays: jax.Array) -> Sequence[jax.Array]:
        function = functools.partial(op.plain, options=params["options"])
        for _ in range(params["batch_rank"]):
            function = jax.vmap(function)
        return function(*_broadcast(arrays, params["batch_rank"]))

    return _lower_jax(plain, ctx, operands)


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
        outputs += _batched_avals(op.cuda_scratch, *inputs, **params)

    symbolic = any(jax.export.is_symbolic_dim(size) for x in (*inputs, *outputs) for size in x.shape)
    partitioned = batch_rank > 0 and not symbolic and _may_be_partitioned(ctx)
    # XLA would split a size-1 axis too, and leave every shard but the first with zeros.
    if partitioned or not op.broadcasts or batch_rank > _MAX_BROADCAST_RANK:
        operands = _lower_jax(lambda *arrays: _broadcast(arrays, batch_rank), ctx, operands)
        inputs = [ShapedArray(outputs[0].shape[:batch_rank] + x.shape[batch_rank:], x.dtype) for x in inputs]

    sharding = _sharding_attributes(inputs, outputs, batch_rank) if partitioned else None
    attributes = op.attributes(*_items(inputs, batch_rank), options=options)
    call = jax.ffi.ffi_lowering(op.target, extra_attributes=sharding)
    results: Any = call(ctx.replace(avals_in=inputs, avals_out=outputs), *operands, **attributes)
    return list(results)[: len(ctx.avals_out)]


def _may_be_partitioned(ctx: mlir.LoweringRuleContext) -> bool:
    context = ctx.module_context.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        return set(context.mesh.axis_names) != set(context.manual_axes)
    # An exported program may later be called on more devices than it was exported for.
    return context.num_devices > 1 or ctx.module_context.lowering_parameters.for_export


def _sharding_attributes(inputs: Sequence[Any], outputs: Sequence[Any], batch_rank: int) -> dict[str, Any]:
    """Tells XLA's partitioners that each device can run the call on its own part of the batch."""
    sizes = list(outputs[0].shape[:batch_rank])

    def name(factor: int) -> str:  # Shardy's names are i to z, then z_1, z_2, ...
        return chr(ord("i") + factor) if factor < 18 else f"z_{factor - 17}"

    def factors(aval: Any) -> str:
        own = range(len(sizes), len(sizes) + aval.ndim - batch_rank)
        sizes.extend(aval.shape[batch_rank:])
        return f"[{', '.join(map(name, itertools.chain(range(batch_rank), own)))}]"

    mapping = "->".join(f"({', '.join(map(factors, avals))})" for avals in (inputs, outputs))
    extents = ", ".join(f"{name(factor)}={size}" for factor, size in enumerate(sizes))
    return {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(batch_rank)}),
        "sdy.sharding_rule": mlir.ir.Attribute.parse(f"#sdy.op_sharding_rule<{mapping} {{{extents}}}, custom>"),
    }


def _broadcast(arrays: Sequence[jax.Array], batch_rank: int) -> list[jax.Array]:
    batch = lax.broadcast_shapes(*(x.shape[:batch_rank] for x in arrays))
    return [jnp.broadcast_to(x, (*batch, *x.shape[batch_rank:])) for x in arrays]


def _lower_jax(function: Callable[..., Any], ctx: mlir.LoweringRuleContext, operands: Sequence[Any]) -> Any:
    """Lowers JAX code that knows nothing of meshes. XLA then shards it as its operands are sharded."""
    unsharded = [ShapedArray(x.shape, x.dtype) for x in ctx.avals_in]  # type: ignore[attr-defined]
    with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
        return mlir.lower_fun(function)(ctx.replace(avals_in=unsharded), *operands)
