"""The image cases."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from harness import HEADLINE, Case, Contender, cpu_share, in_program, mean_difference, ours
from image_peers import Job, peers, sample

_CHAINED = 100


def transform(
    job: Job, images: jax.Array, mean: jax.Array, std: jax.Array, *random: jax.Array, **options: Any
) -> jax.Array:
    if job.kind == "normalize":
        axis = -3 if job.channels_first else -1
        return jaxops.normalize(images, mean, std, channel_axis=axis, dtype=job.result, **options)
    options |= {"method": job.method, "antialias": job.antialias, **dict(zip(("crop", "flip"), random, strict=False))}
    if job.kind == "resize":
        return jaxops.resize(images, job.size, **options)
    options |= {"mean": mean, "std": std, "dtype": job.result, "channels_first": job.channels_first}
    if job.kind == "letterbox":
        return jaxops.letterbox(images, job.size, **options)[0]
    return jaxops.preprocess(images, job.size, **options)


def _contenders(job: Job, device: jax.Device) -> Iterator[Contender]:
    job = dataclasses.replace(job, shape=cpu_share(job.shape, device))  # A copy, so that its inputs are freed with it.
    inputs = jax.device_put(job.inputs, device)
    call = functools.partial(transform, job)

    yield ours(HEADLINE, job.program(call), inputs, sample)
    if job.size is None:
        yield ours('"native"', job.program(functools.partial(call, implementation="native")), inputs, None)
    if not (job.neighbours or job.gradient):
        yield ours("eager", call, inputs, sample)
    if job.shape[0] > 1:
        mapped = jax.vmap(call, (0, None, None, 0, 0)[: len(inputs)])
        yield ours("vmap", job.program(mapped), inputs, sample)
    elif device.platform != "cpu" and job.kind == "normalize":
        # Each call reads the last one's result, so its input is in the GPU's cache.
        barrier = jax.lax.optimization_barrier
        chain = jax.jit(lambda x, *others: functools.reduce(lambda y, _: barrier(call(y, *others)), range(_CHAINED), x))
        yield Contender("in a program", lambda: chain(*inputs), None, repeats=_CHAINED)
    elif device.platform != "cpu":
        yield in_program("in a program", call, inputs, sample)
    if job.size is None and job.gradient <= 1:
        move_bytes = job.program(lambda x: x.astype(job.result) * 3)
        yield Contender("limit", lambda: move_bytes(inputs[0]), None)
    yield from peers(job, device, inputs)


def _case(name: str, kind: str, shape: tuple[int, int, int, int], *size: int, **options: Any) -> Case:
    # Peers round to bytes between steps, or read past the crop, and OpenCV's filter is not the same.
    return Case(name, functools.partial(_contenders, Job(kind, shape, size or None, **options)), mean_difference, 0.01)


_SMALL, _PHOTOS, _FRAMES = (256, 224, 224, 3), (256, 480, 640, 3), (256, 1080, 1920, 3)
_FLOAT: dict[str, Any] = {"source": np.float32}
_CROP = "crop, flip, 480x640 to 224"

CASES = [
    _case(_CROP, "preprocess", _PHOTOS, 224, 224, augment=True),
    _case("480x640 to 224", "preprocess", _PHOTOS, 224, 224),
    _case("letterbox 1080p to 640", "letterbox", _FRAMES, 640, 640),
    _case("letterbox 1080p to 640, no antialiasing", "letterbox", _FRAMES, 640, 640, antialias=False),
    _case("letterbox one 1080p to 640", "letterbox", (1, *_FRAMES[1:]), 640, 640),
    _case(f"{_CROP}, channels first", "preprocess", _PHOTOS, 224, 224, augment=True, channels_first=True),
    _case(f"{_CROP}, to bfloat16", "preprocess", _PHOTOS, 224, 224, augment=True, result=jnp.bfloat16),
    _case(f"{_CROP}, cubic", "preprocess", _PHOTOS, 224, 224, augment=True, method="cubic"),
    _case(f"{_CROP}, lanczos3", "preprocess", _PHOTOS, 224, 224, augment=True, method="lanczos3"),
    _case(f"{_CROP}, grey", "preprocess", (256, 480, 640, 1), 224, 224, augment=True),
    _case(f"{_CROP}, RGBA", "preprocess", (256, 480, 640, 4), 224, 224, augment=True),
    _case("480x640 to 224, nearest", "preprocess", _PHOTOS, 224, 224, method="nearest"),
    _case("480x640 to 224, floats, with gradient", "preprocess", _PHOTOS, 224, 224, **_FLOAT, gradient=1),
    _case("333x499 to 299", "preprocess", (256, 333, 499, 3), 299, 299),
    _case("32x32 to 224", "preprocess", (256, 32, 32, 3), 224, 224),
    _case("resize 480x640 to 224, bytes", "resize", _PHOTOS, 224, 224),
    _case(
        "resize int32 masks, 480x640 to 512", "resize", (256, 480, 640, 1), 512, 512, source=np.int32, method="nearest"
    ),
    _case("resize 32 feature maps, 64x64x256 to 128", "resize", (32, 64, 64, 256), 128, 128, **_FLOAT),
    _case("resize one 8K to 43x77", "resize", (1, 4320, 7680, 3), 43, 77),
    _case("224, no resize", "preprocess", _SMALL),
    _case("224, no resize, channels first", "preprocess", _SMALL, channels_first=True),
    _case("224, no resize, to bfloat16", "preprocess", _SMALL, result=jnp.bfloat16),
    _case("normalize one 3x512x512", "normalize", (1, 512, 512, 3), **_FLOAT, channels_first=True),
    _case("normalize 224, between two elementwise steps", "normalize", _SMALL, **_FLOAT, neighbours=True),
    _case("normalize 224, with gradient", "normalize", _SMALL, **_FLOAT, gradient=1),
    _case("normalize 3x224x224, with gradient", "normalize", _SMALL, **_FLOAT, channels_first=True, gradient=1),
    _case("normalize 224, with all three gradients", "normalize", _SMALL, **_FLOAT, gradient=3),
]
