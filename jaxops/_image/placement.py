"""Where `letterbox` put an image."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from jaxops import _arguments
from jaxops._arguments import Array, ArrayLike
from jaxops._boxes import geometry
from jaxops._image import regions


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Placement:
    """The map from a source image to its letterbox: `result = source * scale + offset` on each axis. A pytree.

    Attributes:
        source_region: (..., 4) int32 corners x1, y1, x2, y2 of the part of the source that was read.
        result_region: (..., 4) int32 corners of the part of the result that it became. The rest is padding.
    """

    source_region: jax.Array
    result_region: jax.Array

    @property
    def scale(self) -> jax.Array:
        """(..., 2) float32, x first. It is 1 if the crop was empty."""
        (_, source), (_, result) = (_axes(x, jnp.float32) for x in (self.source_region, self.result_region))
        return result / source

    @property
    def offset(self) -> jax.Array:
        """(..., 2) float32, x first: where the source's corner (0, 0) lands."""
        (source, _), (result, _) = (_axes(x, jnp.float32) for x in (self.source_region, self.result_region))
        return result - source * self.scale

    def to_source(self, boxes: ArrayLike, *, clip: bool = True) -> jax.Array:
        """Maps boxes from the letterbox to the whole source image.

        Args:
            boxes: (..., N, 4) corners x1, y1, x2, y2.
            clip: Whether to keep them inside `source_region`.

        Returns:
            (..., N, 4) float32, or float64 for float64 boxes.
        """
        return _move(self._checked(boxes), self.result_region, self.source_region, _arguments.flag("clip", clip))

    def from_source(self, boxes: ArrayLike) -> jax.Array:
        """Maps boxes from the whole source image to the letterbox: the inverse of `to_source` without clipping."""
        return _move(self._checked(boxes), self.source_region, self.result_region, False)

    def _checked(self, boxes: ArrayLike) -> Array:
        boxes = geometry.checked("boxes", boxes, "(..., N, 4)")
        _arguments.check_batches(boxes=boxes.shape[:-2], placement=self.source_region.shape[:-1])
        return boxes


jax.export.register_pytree_node_serialization(
    Placement, serialized_name="jaxops.Placement", serialize_auxdata=lambda _: b"", deserialize_auxdata=lambda _: ()
)


def _axes(region: jax.Array, dtype: jax.typing.DTypeLike) -> tuple[jax.Array, jax.Array]:
    start, extent = regions.start_and_extent(region)
    return start.astype(dtype), jnp.where((extent > 0).all(-1, keepdims=True), extent, 1).astype(dtype)


@functools.partial(jax.jit, static_argnames="clip")
def _move(boxes: jax.Array, old: jax.Array, new: jax.Array, clip: bool) -> jax.Array:
    dtype, rank = _arguments.compute_dtype(boxes.dtype), max(boxes.ndim, old.ndim + 1)

    def per_corner(x: jax.Array) -> jax.Array:
        return _arguments.with_rank(jnp.concatenate([x, x], -1)[..., None, :].astype(dtype), rank)

    old_start, old_extent, new_start, new_extent = map(per_corner, (*_axes(old, dtype), *_axes(new, dtype)))
    fraction = (_arguments.with_rank(boxes.astype(dtype), rank) - old_start) / old_extent
    moved = new_start + fraction * new_extent
    return jnp.clip(moved, new_start, per_corner(new[..., 2:])) if clip else moved
