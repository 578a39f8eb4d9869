"""RoI align as users get it without jaxops."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import workloads
from harness import Contender, cpu_share, installed, with_gradient

_IMAGE = (800, 1216)


@dataclasses.dataclass(frozen=True)
class Job:
    count: int = 1000
    bins: int = 7
    ratio: int = 2
    channels: int = 256
    stride: int = 4  # Of the first level.
    level_count: int = 1
    images: int = 1
    objects: int = 40
    padding: int = 0  # How many of the boxes are zeros.
    dtype: Any = jnp.float32
    channels_first: bool = False
    gradient: bool = False

    def with_gradient(self) -> "Job":
        return dataclasses.replace(self, gradient=True)

    def on(self, device: jax.Device) -> "Job":
        return dataclasses.replace(self, images=cpu_share((2 * self.images,), device)[0]) if _is_cpu(device) else self

    @property
    def aligned(self) -> bool:
        return self.level_count == 1  # torchvision's pyramid has no choice.

    @property
    def scales(self) -> list[float]:
        return [1 / (self.stride << i) for i in range(self.level_count)]

    @functools.cached_property
    def levels(self) -> list[np.ndarray]:
        rng, sides = np.random.default_rng(0), [[int(side * scale) for side in _IMAGE] for scale in self.scales]
        shapes = [(self.channels, *s) if self.channels_first else (*s, self.channels) for s in sides]
        return [rng.random((self.images, *shape), np.float32).astype(self.dtype) for shape in shapes]

    @functools.cached_property
    def boxes(self) -> np.ndarray:
        boxes = np.stack([workloads.clustered(self.count, seed, self.objects)[0] for seed in range(self.images)])
        boxes[:, self.count - self.padding :] = 0
        return boxes

    def program(self, function: Callable[..., jax.Array]) -> Callable[..., Any]:
        return jax.jit(with_gradient(function, self.level_count) if self.gradient else function)

    def answer(self, result: Any) -> np.ndarray:
        """Some of the result, or of the first level's gradient."""
        return np.asarray(result[0] if self.gradient else result).ravel()[::7].astype(np.float32)


def _is_cpu(device: jax.Device) -> bool:
    return device.platform == "cpu"


def peers(job: Job, device: jax.Device, inputs: Any) -> Iterator[Contender]:
    if job.ratio:  # Adaptive sampling has no fixed shapes.
        for name, is_unrolled in (("plain JAX", False), ("plain JAX, unrolled", True)):
            program = job.program(jax.vmap(functools.partial(_plain_jax, job, is_unrolled)))
            yield Contender(name, functools.partial(program, *inputs), job.answer, is_peer=True)
    if installed("torchvision"):
        yield _torchvision(job, "cpu" if _is_cpu(device) else "cuda")


def _plain_jax(job: Job, is_unrolled: bool, *inputs: jax.Array) -> jax.Array:
    """Four gathers from the flattened levels for all samples, or for each. Which is faster depends on the device."""
    *levels, boxes = inputs
    if job.channels_first:
        levels = [jnp.moveaxis(x, 0, -1) for x in levels]
    table = jnp.concatenate([x.reshape(-1, job.channels) for x in levels])
    side = jnp.sqrt((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))
    level = jnp.floor(4 + jnp.log2(side / 224) + 1e-6 - np.log2(job.stride)).clip(0, len(levels) - 1).astype(int)
    sides = jnp.array([x.shape[:2] for x in levels])
    starts = (jnp.cumsum(sides.prod(1)) - sides.prod(1))[level, None, None]
    heights, widths = sides[level].T
    x1, y1, x2, y2 = boxes.T * jnp.array(job.scales)[level] - 0.5 * job.aligned

    def taps(low: jax.Array, high: jax.Array, cells: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
        size, last = jnp.maximum(high - low, float(not job.aligned)), cells[:, None] - 1
        at = low[:, None] + size[:, None] * (jnp.arange(job.bins * job.ratio) + 0.5) / (job.bins * job.ratio)
        inside, at = (at >= -1) & (at <= last + 1), jnp.clip(at, 0, last)
        cell = at.astype(int)
        return [(cell, inside * (1 - at + cell)), (jnp.minimum(cell + 1, last), inside * (at - cell))]

    def samples(rows: slice, columns: slice) -> jax.Array:
        return sum(
            table.at[starts + y[:, rows, None] * widths[:, None, None] + x[:, None, columns]].get(mode="clip")
            * (down[:, rows, None] * across[:, None, columns])[..., None]
            for y, down in taps(y1, y2, heights)
            for x, across in taps(x1, x2, widths)
        )

    if is_unrolled:
        turns = [slice(i, None, job.ratio) for i in range(job.ratio)]
        total = sum(samples(rows, columns) for rows in turns for columns in turns)
    else:
        total = samples(slice(None), slice(None)).reshape(-1, *(job.bins, job.ratio) * 2, job.channels).sum((2, 4))
    pooled = (total / job.ratio**2).astype(job.dtype)
    return jnp.moveaxis(pooled, -1, 1) if job.channels_first else pooled


def _torchvision(job: Job, device: str) -> Contender:
    """It gets channels first, which is all that it takes, and float32, as it would round the boxes to a half type."""
    import torch
    from torchvision import ops

    arrays = [x if job.channels_first else np.moveaxis(x, -1, 1) for x in job.levels]
    levels = [
        torch.tensor(np.ascontiguousarray(x, np.float32), device=device).requires_grad_(job.gradient) for x in arrays
    ]
    boxes = list(torch.tensor(job.boxes, device=device))
    rois = torch.cat([torch.cat([torch.full_like(x[:, :1], i), x], 1) for i, x in enumerate(boxes)])
    pyramid = ops.MultiScaleRoIAlign([str(i) for i in range(len(levels))], job.bins, job.ratio)

    def call() -> torch.Tensor:
        if len(levels) == 1:
            result = ops.roi_align(levels[0], rois, job.bins, job.scales[0], job.ratio, job.aligned)
        else:
            result = pyramid({str(i): x for i, x in enumerate(levels)}, boxes, [_IMAGE] * job.images)
        return torch.autograd.grad(result, levels, result.detach())[0] if job.gradient else result

    def answer(result: torch.Tensor) -> np.ndarray:
        array = (result if job.channels_first else result.movedim(1, -1)).cpu().numpy()
        return job.answer([array] if job.gradient else array)

    return Contender("torchvision", call, answer, True, lambda _: device == "cuda" and torch.cuda.synchronize())
