"""The pooling cases."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
import pooling_training
from harness import HEADLINE, Case, Contender, cpu_share, in_program, mean_difference, ours
from pooling_peers import Job, peers, sample


def pool(job: Job, x: jax.Array, *indices: jax.Array, **options: Any) -> jax.Array:
    options |= {"channel_axis": -job.rank - 1 if job.channels_first else -1}
    if job.kind == "unpool":
        return jaxops.max_unpool(x, *indices, job.shape[1:-1], **options)
    sizes = (job.size,) * job.rank
    if job.stride is None:
        return getattr(jaxops, f"adaptive_{job.kind}_pool")(x, sizes, **options)
    return getattr(jaxops, f"{job.kind}_pool")(x, sizes, job.stride, job.padding, **options)


def _contenders(job: Job, device: jax.Device) -> Iterator[Contender]:
    job = dataclasses.replace(job, shape=cpu_share(job.shape, device))  # A copy, so that its inputs are freed with it.
    inputs = jax.device_put(job.inputs, device)
    call = functools.partial(pool, job)

    yield ours(HEADLINE, job.program(call), inputs, sample)
    if not job.gradient:
        yield ours("eager", call, inputs, sample)
    if job.shape[0] > 1:
        yield ours("vmap", job.program(jax.vmap(call)), inputs, sample)
    elif device.platform != "cpu":
        yield in_program("in a program", job.program(call), inputs, sample)
    yield from peers(job, device, inputs)


def _cases(name: str, *arguments: Any, **options: Any) -> Iterator[Case]:
    for gradient in (False, True):
        contenders = functools.partial(_contenders, Job(*arguments, **options, gradient=gradient))
        yield Case(f"{name}, with gradient" if gradient else name, contenders, mean_difference, 0.01)


_STEM, _PYRAMID, _LAST = (128, 112, 112, 64), (128, 20, 20, 512), (128, 7, 7, 2048)
_FIRST = {"channels_first": True}

CASES = [
    *_cases("max 3x3/2, 112x112x64", "max", _STEM, 3, 2),
    *_cases("max 3x3/2, 64x112x112", "max", _STEM, 3, 2, **_FIRST),
    *_cases("max 3x3/2, 112x112x64, bfloat16", "max", _STEM, 3, 2, jnp.bfloat16),
    *_cases("max 2x2/2, 112x112x64", "max", _STEM, 2, 2),
    *_cases("max 5x5/1, 20x20x512", "max", _PYRAMID, 5, 1),
    *_cases("max 13x13/1, 20x20x512", "max", _PYRAMID, 13, 1),
    *_cases("avg 3x3/1, 35x35x288", "avg", (128, 35, 35, 288), 3, 1),
    *_cases("avg 2x2/2, 128x56x56", "avg", (128, 56, 56, 128), 2, 2, **_FIRST),
    *_cases("max 3/2, 4000x128", "max", (128, 4000, 128), 3, 2),
    *_cases("max 3/2, 128x4000", "max", (128, 4000, 128), 3, 2, **_FIRST),
    *_cases("max 3x3x3/2, 16x56x56x64", "max", (32, 16, 56, 56, 64), 3, 2),
    *_cases("avg 3x3x3/1, 32x16x28x28", "avg", (64, 16, 28, 28, 32), 3, 1, **_FIRST),
    *_cases("global avg, 7x7x2048", "avg", _LAST, 1),
    *_cases("global avg, 2048x7x7", "avg", _LAST, 1, **_FIRST),
    *_cases("global avg, 56x56x144", "avg", (128, 56, 56, 144), 1),
    *_cases("global max, 144x56x56", "max", (128, 56, 56, 144), 1, **_FIRST),
    *_cases("adaptive avg, 60x60x256 to 7x7", "avg", (64, 60, 60, 256), 7),
    *_cases("adaptive max, 256x38x50 to 7x7", "max", (64, 38, 50, 256), 7, **_FIRST),
    *_cases("max 3x3/1, 512x512x1", "max", (128, 512, 512, 1), 3, 1),
    *_cases("avg 2x2/2, 480x640x3", "avg", (64, 480, 640, 3), 2, 2),
    *_cases("max 3x3/2, 109x73x37", "max", (136, 109, 73, 37), 3, 2),
    *_cases("max 31x31/1, 256x256x1", "max", (16, 256, 256, 1), 31, 1),
    *_cases("max 3x3/2, one 112x112x64", "max", (1, *_STEM[1:]), 3, 2),
    *_cases("max 5x5/1, one 1080x1920x3", "max", (1, 1080, 1920, 3), 5, 1),
    *_cases("unpool 2x2/2, 112x112x64", "unpool", _STEM, 2, 2),
    *(
        Case(
            f"training step, {np.dtype(dtype)}",
            functools.partial(pooling_training.contenders, dtype),
            mean_difference,
            0.01,
        )
        for dtype in (np.float32, jnp.bfloat16)
    ),
]
