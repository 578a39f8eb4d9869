"""How a primitive's call is split among devices. A rank here counts the leading axes that can be split."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

_Names = tuple[str, ...]  # The mesh axes that split one axis of an array.


def explicit(operands: Sequence[Any], ranks: Sequence[int], result_rank: int) -> NamedSharding:
    """The sharding that a result's type states."""
    specs = [tuple(x.sharding.spec) for x in operands]
    leading = [spec[:rank] for spec, rank in zip(specs, ranks, strict=True)]
    by_axis = [set(names) - {None} for names in itertools.zip_longest(*leading)]
    others = [name for spec, rank in zip(specs, ranks, strict=True) for name in spec[rank:]]
    if any(len(names) > 1 for names in by_axis) or any(others):
        raise ValueError(
            "jaxops can shard only batch axes, and each alike in all inputs, got "
            f"{', '.join(x.str_short() for x in operands)}. Use jax.sharding.reshard first."
        )
    return NamedSharding(_mesh(operands), PartitionSpec(*(next(iter(names), None) for names in by_axis[:result_rank])))


def may_be_partitioned(ctx: mlir.LoweringRuleContext) -> bool:
    context = ctx.module_context.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        return set(context.mesh.axis_names) != set(context.manual_axes)
    # An exported program may later be called on more devices than it was exported for.
    return context.num_devices > 1 or ctx.module_context.lowering_parameters.for_export


def attributes(inputs: Sequence[Any], outputs: Sequence[Any], batch_rank: int) -> dict[str, Any]:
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


def shares_a_table(operands: Sequence[Any], batch_rank: int) -> bool:
    """Whether one of a lookup's operands, other than its positions, broadcasts along the batch."""
    batch = lax.broadcast_shapes(*(x.shape[:batch_rank] for x in operands))
    return any(x.shape[:batch_rank] != batch for x in operands[:-1])


def lower_lookup(
    lookup: Callable[..., Sequence[jax.Array]],
    ranks: Sequence[int],
    ctx: mlir.LoweringRuleContext,
    operands: Sequence[Any],
) -> Any:
    """Splits a lookup along axes that some operand lacks, which XLA cannot do. It gives None if there is no need."""
    avals: Sequence[Any] = (*ctx.avals_in, *ctx.avals_out)
    if any(size == 0 or jax.export.is_symbolic_dim(size) for x in avals for size in x.shape):
        return None  # Older JAX fails to compile a shard_map of such sizes.
    inputs, batch_rank, mesh = avals[: len(operands)], min(ranks), _mesh(avals)
    devices = getattr(ctx.module_context.axis_context, "num_devices", 1)
    if mesh.empty and devices > 1:  # As when only jit's own arguments name a mesh.
        mesh = AbstractMesh((devices,), ("devices",), (AxisType.Auto,))
    batch = avals[-1].shape[:batch_rank]
    shape = batch + inputs[-1].shape[batch_rank:-1]

    is_shared = shares_a_table(inputs, batch_rank)
    suits_batch = any(size % mesh.shape[name] == 0 for name in mesh.auto_axes if mesh.shape[name] > 1 for size in batch)
    guessed = mesh.auto_axes if is_shared or not suits_batch else ()
    stated = [_names(entry) for entry in explicit(inputs, ranks[: len(inputs)], len(shape)).spec]
    names = _deal(guessed, mesh, shape, stated)
    across_queries = sum(names[batch_rank:], ())
    if not (across_queries or (is_shared and any(names))):
        return None

    def specs(names: Sequence[_Names]) -> tuple[PartitionSpec, ...]:
        return tuple(
            PartitionSpec(*(names[axis] or None if x.shape[axis] == shape[axis] else None for axis in range(rank)))
            for x, rank in zip(avals, ranks, strict=True)
        )

    def local(*arrays: jax.Array) -> Sequence[jax.Array]:
        if not across_queries or ranks[-1] != batch_rank:
            return lookup(*arrays)
        dtype = arrays[0].dtype  # A half type is rounded after the sum over the devices.
        parts = lookup(arrays[0].astype(np.float32 if dtype.itemsize < 4 else dtype), *arrays[1:])
        return [x.astype(dtype) for x in lax.psum(parts, across_queries)]

    def split(*arrays: jax.Array) -> Sequence[jax.Array]:
        placed = jax.sharding.reshard(arrays, specs(stated)[: len(inputs)]) if mesh.explicit_axes else arrays
        manual, spec = {*mesh.explicit_axes, *guessed}, specs(names)
        given, wanted = spec[: len(inputs)], spec[-1]
        return jax.shard_map(local, in_specs=given, out_specs=wanted, axis_names=manual, check_vma=False)(*placed)

    with jax.sharding.use_abstract_mesh(mesh):
        return mlir.lower_fun(split)(ctx, *operands)


def _deal(mesh_axes: _Names, mesh: AbstractMesh, shape: Sequence[int], stated: Sequence[_Names]) -> list[_Names]:
    """A guess at a sharding that no type states: each mesh axis goes to the first axis that it still divides."""
    names = list(stated)
    for name in mesh_axes:
        for axis, size in enumerate(shape):
            if size % math.prod(mesh.shape[other] for other in (*names[axis], name)) == 0:
                names[axis] += (name,)
                break
    return names


def _names(entry: Any) -> _Names:
    return () if entry is None else entry if isinstance(entry, tuple) else (entry,)


def _mesh(operands: Sequence[Any]) -> AbstractMesh:
    return max((x.sharding.mesh for x in operands), key=lambda mesh: len(mesh.axis_names))
