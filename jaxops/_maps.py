"""Checks of feature maps and of sizes along their spatial axes, for pooling and RoI align."""

import math
from collections.abc import Sequence
from typing import Any

import jax

from jaxops import _arguments
from jaxops._arguments import Array, ArrayLike

Sizes = int | Sequence[int]


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) > 0


def sizes(name: str, value: Any, rank: int | None = None, minimum: int = 1, symbolic: bool = False) -> tuple[Any, ...]:
    """A static integer for each spatial axis. Without a `rank`, it sets their number, and one integer means two."""
    given = value if is_sequence(value) else (value,) * (rank or 2)
    if len(given) not in ((rank,) if rank else (1, 2, 3)):
        wanted = f"one entry for each of the {rank} spatial axes" if rank else "one, two or three entries"
        raise ValueError(f"{name} must be an integer or have {wanted}, got {value!r}")
    return tuple((_arguments.size if symbolic else _arguments.integer)(name, size, minimum) for size in given)


def feature_maps(
    inputs: ArrayLike, rank: int, channel_axis: Any, name: str = "inputs", holding: str = "floats, integers or bools"
) -> tuple[Array, tuple[int, ...], bool]:
    """`inputs` as an array, the sizes of its `rank` spatial axes, and whether its channels come before those."""
    x = _arguments.array(name, inputs, holding)
    _arguments.check_fits(name, x)
    if x.ndim <= rank:
        raise ValueError(
            f"{name} must have {rank} spatial axes and one for channels, got shape {x.shape}. "
            f"Give it one channel with {name}[..., None]."
        )
    axis = _arguments.integer("channel_axis", channel_axis)
    if axis in (-1, x.ndim - 1):
        return x, x.shape[-rank - 1 : -1], False
    if axis in (-rank - 1, x.ndim - rank - 1):
        return x, x.shape[-rank:], True
    raise ValueError(
        f"channel_axis must be the last axis or the one before the {rank} spatial axes (-1 or {-rank - 1}), got {axis} "
        f"for {name} of shape {x.shape}"
    )


def check_indexable(name: str, cells: tuple[int, ...]) -> None:
    if not jax.export.is_symbolic_dim(total := math.prod(cells)) and total >= 2**31:
        raise ValueError(f"{name} must have fewer than 2**31 cells, for int32 indices, got {cells}")
