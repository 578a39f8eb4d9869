"""Image work as users would write it without jaxops."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import workloads
from harness import Contender, installed, to_torch, with_gradient


@dataclasses.dataclass(frozen=True)
class Job:
    """One case: `kind` is the jaxops function that does it."""

    kind: str
    shape: tuple[int, int, int, int]  # Images, height, width, channels.
    size: tuple[int, int] | None = None
    source: Any = np.uint8
    result: Any = np.float32
    augment: bool = False  # With a random crop and flip.
    method: str = "linear"
    antialias: bool = True
    channels_first: bool = False  # For "normalize", the input's too.
    neighbours: bool = False  # With an elementwise step before it and another after.
    gradient: int = 0  # How many of the images, mean and std to differentiate in.

    @functools.cached_property
    def inputs(self) -> tuple[np.ndarray, ...]:
        """Images, mean and std, then any crops and flips."""
        count, height, width, channels = self.shape
        images = workloads.photos(*self.shape).astype(self.source, copy=False)
        if jnp.issubdtype(self.source, jnp.floating):
            images /= 255
        if self.kind == "normalize" and self.channels_first:
            images = np.ascontiguousarray(np.moveaxis(images, -1, 1))
        mean, std = (np.resize(np.float32(x), channels) for x in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
        random = (workloads.crop_boxes(count, height, width), np.arange(count) % 2 == 0) if self.augment else ()
        return images, mean, std, *random

    @property
    def unit(self) -> int:
        return 255 if self.source == np.uint8 else 1

    @property
    def fitted(self) -> tuple[int, int]:
        """The size before any padding."""
        sides = np.array(self.shape[1:3])
        scaled = sides * min(self.size / sides) + 0.5 if self.kind == "letterbox" else np.array(self.size)
        return max(int(scaled[0]), 1), max(int(scaled[1]), 1)

    @property
    def padding(self) -> list[tuple[int, int]]:
        slack = np.subtract(self.size, self.fitted).tolist()
        return [(side // 2, side - side // 2) for side in slack]

    def surrounded(self, function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
        """`function` with any neighbours."""
        if self.neighbours:
            return lambda images, *others, **options: function(images * 1.1, *others, **options).clip(-2, 2)
        return function

    def program(self, function: Callable[..., jax.Array]) -> Callable[..., Any]:
        """`function`, jitted with any neighbours or gradient."""
        return jax.jit(with_gradient(function, self.gradient) if self.gradient else self.surrounded(function))


def sample(result: Any) -> np.ndarray:
    """The first images of a result, or of its gradient, to compare."""
    return np.asarray((result[0] if isinstance(result, tuple) else result)[:2], np.float32)


def plain_jax(job: Job, images: jax.Array, mean: jax.Array, std: jax.Array, *random: jax.Array) -> jax.Array:
    if job.kind == "normalize":
        shape = (-1, 1, 1) if job.channels_first else (-1,)
        return ((images - mean.reshape(shape)) / std.reshape(shape)).astype(job.result)

    def augment(image: jax.Array, crop: jax.Array, flip: jax.Array) -> jax.Array:
        scale = jnp.array(job.size) / (crop[2:] - crop[:2])[::-1]
        shape, shift = (*job.size, image.shape[-1]), -crop[1::-1] * scale
        image = jax.image.scale_and_translate(image, shape, (0, 1), scale, shift, job.method, job.antialias)
        return jnp.where(flip, image[:, ::-1], image)

    x = images if job.method == "nearest" else images.astype(np.float32)
    if job.augment:
        x = jax.vmap(augment)(x, *random)
    elif job.size:
        x = jax.image.resize(x, (len(x), *job.fitted, x.shape[-1]), job.method, job.antialias)
        x = jnp.pad(x, [(0, 0), *job.padding, (0, 0)], constant_values=114 * job.unit / 255)
    if job.kind == "resize":
        return (x.round().clip(0, 255) if job.source == np.uint8 else x).astype(job.source)
    x = ((x - mean * job.unit) / (std * job.unit)).astype(job.result)
    return jnp.moveaxis(x, -1, 1) if job.channels_first else x


def _torchvision(job: Job, device: jax.Device) -> Contender:
    import torch
    from torchvision.transforms import InterpolationMode
    from torchvision.transforms.v2 import functional

    on_gpu = device.platform != "cpu"
    images, mean, std = (to_torch(x, device) for x in job.inputs[:3])
    if not (job.kind == "normalize" and job.channels_first):
        images = images.permute(0, 3, 1, 2)  # Still channels last in memory, which is its fast layout.
    mean, std = (x[:, None, None] * job.unit for x in (mean, std))
    mode = InterpolationMode({"linear": "bilinear", "cubic": "bicubic", "nearest": "nearest-exact"}[job.method])
    resize = functools.partial(functional.resize, interpolation=mode, antialias=job.antialias)
    dtype = getattr(torch, np.dtype(job.result).name)

    def forward(x: torch.Tensor) -> torch.Tensor:
        if job.augment:
            crops, flips = (part.tolist() for part in job.inputs[3:])
            parts = [resize(image[:, y1:y2, x1:x2], job.size) for image, (x1, y1, x2, y2) in zip(x, crops, strict=True)]
            x = torch.stack([part.flip(-1) if flip else part for part, flip in zip(parts, flips, strict=True)])
        elif job.size:
            x = resize(x, job.fitted)
        if job.kind == "letterbox":
            x = torch.nn.functional.pad(x, (*job.padding[1], *job.padding[0]), value=114)
        if job.kind == "resize":
            return x
        x = x.contiguous() if job.channels_first else x
        return (x.float().sub_(mean) if job.unit == 255 else x - mean).div_(std).to(dtype)

    def with_gradient() -> torch.Tensor:
        result = forward(leaf := images.detach().requires_grad_())
        return torch.autograd.grad(result, leaf, result)[0]

    def answer(x: torch.Tensor) -> np.ndarray:
        return sample((x if job.channels_first else x.permute(0, 2, 3, 1))[:2].float().cpu().numpy())

    call = with_gradient if job.gradient else lambda: forward(images)
    return Contender("torchvision", call, answer, True, lambda _: on_gpu and torch.cuda.synchronize())


def _opencv(job: Job) -> Contender:
    """With its own antialiasing, which averages areas, and a lookup table that normalizes into a reused array."""
    import cv2

    images, mean, std = job.inputs[:3]
    table = ((np.arange(256)[:, None, None] / 255 - mean) / std).astype(np.float32)
    result = np.empty((len(images), *job.size, images.shape[-1]), np.float32)
    crops, flips = job.inputs[3:] or ([(0, 0, None, None)] * len(images), [False] * len(images))
    mode = cv2.INTER_AREA if job.antialias and job.size[0] < job.shape[1] else cv2.INTER_LINEAR
    border = [*job.padding[0], *job.padding[1], cv2.BORDER_CONSTANT]

    def call() -> np.ndarray:
        for image, (x1, y1, x2, y2), flip, into in zip(images, crops, flips, result, strict=True):
            x = cv2.resize(image[y1:y2, x1:x2], job.fitted[::-1], interpolation=mode)
            x = cv2.flip(x, 1) if flip else x
            cv2.LUT(cv2.copyMakeBorder(x, *border, value=(114,) * 4) if job.kind == "letterbox" else x, table, into)
        return result

    return Contender("OpenCV", call, sample, is_peer=True)


def peers(job: Job, device: jax.Device, inputs: tuple[jax.Array, ...]) -> Iterator[Contender]:
    # Its matrix products take seconds on large frames on a CPU.
    if device.platform != "cpu" or job.shape[1] < 1000 or not job.size or job.method == "nearest":
        plain = job.program(functools.partial(plain_jax, job))
        yield Contender("plain JAX", lambda: plain(*inputs), sample, is_peer=True)
    too_steep = device.platform != "cpu" and job.size and job.shape[1] > 50 * job.size[0]  # Its CUDA kernel refuses.
    too_many = job.augment and job.shape[0] > 1000  # It takes one at a time.
    if installed("torchvision") and not (
        too_steep or too_many or job.method == "lanczos3" or job.gradient > 1 or job.neighbours
    ):
        yield _torchvision(job, device)
    is_usual = (job.source, job.result, job.method, job.channels_first) == (np.uint8, np.float32, "linear", False)
    if (
        installed("cv2")
        and device.platform == "cpu"
        and is_usual
        and job.size
        and job.kind != "resize"
        and job.shape[-1] <= 4
    ):
        yield _opencv(job)
