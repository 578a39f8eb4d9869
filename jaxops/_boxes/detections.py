"""The fixed-size result of NMS."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from jaxops._arguments import ArrayLike, with_rank
from jaxops._primitive import sharded_like


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Detections:
    """Kept boxes in order of score, padded to a fixed length M. A pytree.

    Attributes:
        boxes: (..., M, 4), in the input's dtype; 0 in padding.
        scores: (..., M), in the input's dtype; 0 in padding.
        classes: (..., M) int32; 0 where no classes were given; -1 in padding.
        indices: (..., M) int32, each box's row in the input; -1 in padding.
        count: (...) int32, the number of boxes before the padding.
    """

    boxes: jax.Array
    scores: jax.Array
    classes: jax.Array
    indices: jax.Array
    count: jax.Array

    @property
    def valid(self) -> jax.Array:
        """(..., M) bool: false in padding."""
        return self.indices >= 0

    def take(self, x: ArrayLike, fill: jax.typing.ArrayLike = 0) -> jax.Array:
        """Picks the kept rows of per-box data, such as masks or keypoints.

        Args:
            x: (..., N, *rest), with the batch axes and the rows of the input to NMS.
            fill: The value of padding rows.

        Returns:
            (..., M, *rest), in the dtype of `x`.
        """
        x = jnp.asarray(x)
        batch = self.indices.shape[:-1]
        if x.ndim <= len(batch) or x.shape[: len(batch)] != batch:
            raise ValueError(f"x must have shape (..., N, *rest) with the batch shape {batch}, got {x.shape}")
        return rows_or_fill(x, self.indices, fill)


jax.export.register_pytree_node_serialization(
    Detections, serialized_name="jaxops.Detections", serialize_auxdata=lambda _: b"", deserialize_auxdata=lambda _: ()
)


@jax.jit
def rows_or_fill(x: jax.Array, rows: jax.Array, fill: jax.typing.ArrayLike) -> jax.Array:
    """Rows (..., M) of x (..., N, *rest), and `fill` for each row that `x` lacks, such as -1."""
    axis = rows.ndim - 1
    padding = with_rank(jnp.asarray(fill).astype(x.dtype), x.ndim)
    if x.shape[axis] == 0:
        x = jnp.pad(x, [(0, int(i == axis)) for i in range(x.ndim)])
        rows = jnp.full_like(rows, -1)
    rows = jnp.expand_dims(rows, range(rows.ndim, x.ndim))
    present = (rows >= 0) & (rows < x.shape[axis])
    take = functools.partial(jnp.take_along_axis, axis=axis, mode="clip", wrap_negative_indices=False)
    return jnp.where(present, sharded_like(rows, take)(x, rows), padding)
