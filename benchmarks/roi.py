"""The RoI align cases."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

import jaxops
from harness import HEADLINE, Case, Contender, in_program, mean_difference, ours
from roi_peers import Job, peers


def align(job: Job, *inputs: jax.Array, **options: Any) -> jax.Array:
    *levels, boxes = inputs
    options |= {"sampling_ratio": job.ratio, "aligned": job.aligned, "channel_axis": -3 if job.channels_first else -1}
    if len(levels) == 1:
        return jaxops.roi_align(levels[0], boxes, job.bins, spatial_scale=job.scales[0], **options)
    return jaxops.multiscale_roi_align(levels, boxes, job.bins, spatial_scales=job.scales, **options)


def _contenders(job: Job, device: jax.Device) -> Iterator[Contender]:
    job = job.on(device)
    inputs = jax.device_put((*job.levels, job.boxes), device)
    call = functools.partial(align, job)

    yield ours(HEADLINE, job.program(call), inputs, job.answer)
    if not job.gradient:
        yield ours("eager", call, inputs, job.answer)
    if job.images > 1:
        yield ours("vmap", job.program(jax.vmap(call)), inputs, job.answer)
    # Inside the program, XLA would drop the transposition of a result that nothing reads.
    if device.platform != "cpu" and not (job.gradient or job.channels_first) and job.images == 1:
        yield in_program("in a program", call, inputs, job.answer)
    yield from peers(job, device, inputs)


def _cases(name: str, job: Job) -> list[Case]:
    tolerance = 1e-4 if job.dtype == jnp.float32 else 1e-2
    return [
        Case(f"{name}{suffix}", functools.partial(_contenders, variant), mean_difference, tolerance)
        for suffix, variant in (("", job), (", with gradient", job.with_gradient()))
    ]


CASES = [
    *_cases("RoI 7x7, 1,000 boxes", Job()),
    *_cases("RoI 7x7, four levels", Job(level_count=4)),
    *_cases("RoI 7x7, adaptive", Job(ratio=0)),
    *_cases("RoI 7x7, four levels, adaptive", Job(level_count=4, ratio=0)),
    *_cases("RoI 7x7, bfloat16", Job(dtype=jnp.bfloat16)),
    *_cases("RoI 7x7, channels first", Job(channels_first=True)),
    *_cases("RoI 7x7, four levels, 8 x 512 boxes", Job(level_count=4, images=8, count=512)),
    *_cases("RoI 14x14, four levels, 100 boxes", Job(level_count=4, count=100, bins=14)),
    *_cases("RoI 14x14, 300 boxes on 50x76x1024", Job(count=300, bins=14, stride=16, channels=1024, ratio=0)),
    *_cases("RoI 7x7, 20 boxes, channels first", Job(count=20, channels_first=True)),
    *_cases("RoI 7x7, four levels, 512 boxes on 2 objects", Job(count=512, objects=2, level_count=4)),
    *_cases("RoI 7x7, four levels, 512 boxes, half of them zeros", Job(count=512, padding=256, level_count=4)),
    *_cases("RoI 7x7, 37 channels", Job(channels=37)),
    *_cases("RoI 7x7, 8 channels", Job(channels=8)),
    *_cases("RoI 28x28, 128 boxes on 800x1216x1", Job(count=128, bins=28, stride=1, channels=1, ratio=0)),
    *_cases("RoI 112x112, 64 boxes on 800x1216x3", Job(count=64, bins=112, stride=1, channels=3)),
]
