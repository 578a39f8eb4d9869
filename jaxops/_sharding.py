"""How a primitive's call is split among devices. A rank here counts the leading axes that can be split."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec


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


def lower_split_queries(
    lookup: Callable[..., Sequence[jax.Array]],
    ranks: Sequence[int],
    ctx: mlir.LoweringRuleContext,
    operands: Sequence[Any],
) -> Any:
    """Lowers a lookup so that each device serves a part of the queries, or gives None if they are not to be split.

    XLA would split only axes that every operand has, so this uses `shard_map`. That needs to know the sharding. Where
    types do not state it, and there is no batch to split instead, the queries go to as many devices as divide them.
    """
    inputs: Sequence[Any] = ctx.avals_in
    mesh, batch_rank, rank = _mesh(inputs), min(ranks), max(ranks)
    shape = lax.broadcast_shapes(*(x.shape[:batch_rank] for x in inputs)) + inputs[-1].shape[batch_rank:rank]
    stated = explicit(inputs, ranks[:-1], rank).spec
    names = [() if name is None else name if isinstance(name, tuple) else (name,) for name in stated]
    manual = {*mesh.explicit_axes, *(mesh.auto_axes if shape[:batch_rank] == (1,) * batch_rank else ())}
    for name in (name for name in mesh.auto_axes if name in manual):
        for axis, size in enumerate(shape):
            if size % math.prod(mesh.shape[other] for other in (*names[axis], name)) == 0:
                names[axis] += (name,)
                break
    across_queries = sum(names[batch_rank:], ())
    if not across_queries:
        return None

    def local(*arrays: jax.Array) -> Sequence[jax.Array]:
        results = lookup(*arrays)
        return lax.psum(results, across_queries) if ranks[-1] == batch_rank else results

    def split(*arrays: jax.Array) -> Sequence[jax.Array]:
        *in_specs, out_spec = [
            PartitionSpec(*(names[axis] or None if x.shape[axis] == shape[axis] else None for axis in range(count)))
            for x, count in zip((*inputs, *ctx.avals_out), ranks, strict=True)
        ]
        stating = [PartitionSpec(*(_only(entry, mesh.explicit_axes) for entry in spec)) for spec in in_specs]
        placed = jax.sharding.reshard(list(arrays), stating) if mesh.explicit_axes else arrays
        mapped = jax.shard_map(local, in_specs=tuple(in_specs), out_specs=out_spec, axis_names=manual, check_vma=False)
        return mapped(*placed)

    with jax.sharding.use_abstract_mesh(mesh):
        return mlir.lower_fun(split)(ctx, *operands)


def _only(entry: Any, names: Sequence[str]) -> tuple[str, ...] | None:
    return tuple(name for name in (entry if isinstance(entry, tuple) else (entry,)) if name in names) or None


def _mesh(operands: Sequence[Any]) -> AbstractMesh:
    return max((x.sharding.mesh for x in operands), key=lambda mesh: len(mesh.axis_names))
