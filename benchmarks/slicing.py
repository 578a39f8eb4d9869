"""The slicing and sparse pooling cases."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from harness import HEADLINE, Case, Contender, cpu_share, in_program, mean_difference, ours
from slicing_peers import Job, PoolingJob, peers, pooling_peers, sample


def parts(matrix: Any, dtype: Any = np.float32) -> tuple[np.ndarray, ...]:
    return (matrix,) if isinstance(matrix, np.ndarray) else (matrix.data.astype(dtype), matrix.indices, matrix.indptr)


def _joined(job: Job, *arrays: jax.Array) -> Any:
    return jaxops.CSR(*arrays, job.shape) if job.entries else arrays[0]


def _slice(job: Job, matrix: Any, positions: jax.Array, **options: Any) -> jax.Array:
    if isinstance(job.size, int):
        return jaxops.take_rows(matrix, positions, **options)
    return jaxops.slice_matrix(matrix, positions, job.size, **options)


def read(job: Job, *inputs: jax.Array, **options: Any) -> jax.Array:
    return _slice(job, _joined(job, *inputs[:-1]), inputs[-1], **options)


def pool(job: PoolingJob, *arrays: jax.Array, **options: Any) -> jax.Array:
    matrix = jaxops.CSR(*arrays, job.shape)
    return jaxops.sparse_max_pool(matrix, job.image, job.taps, job.stride, job.padding, **options)


def _slicing(job: Job, device: jax.Device) -> Iterator[Contender]:
    *arrays, positions = inputs = jax.device_put((*parts(job.matrix, job.dtype), job.positions), device)
    call = functools.partial(read, job)

    yield ours(HEADLINE, job.program(call), inputs, sample)
    if not job.gradient:
        yield ours("eager", functools.partial(_slice, job), (_joined(job, *arrays), positions), sample)
    if job.windows > 1 or isinstance(job.size, int):
        axes = (*[None] * len(arrays), 0)
        mapped = jax.vmap(call if job.windows > 1 else lambda *x: call(*x[:-1], x[-1][None])[0], axes)
        yield ours("vmap", job.program(mapped), inputs, sample)
    if device.platform != "cpu" and not job.gradient:
        yield in_program("in a program", call, inputs, sample)
    yield from peers(job, device, inputs)


def _pooling(job: PoolingJob, device: jax.Device) -> Iterator[Contender]:
    job = dataclasses.replace(job, rows=cpu_share((job.rows,), device)[0]) if job.gradient else job
    inputs, call = jax.device_put(parts(job.matrix), device), functools.partial(pool, job)

    yield ours(HEADLINE, job.program(call), inputs, sample)
    if not job.gradient:
        yield ours("eager", call, inputs, sample)
    yield from pooling_peers(job, device, inputs)


def _case(name: str, job: Job | PoolingJob) -> Case:
    contenders = functools.partial(_slicing if isinstance(job, Job) else _pooling, job)
    return Case(f"{name}, with gradient" if job.gradient else name, contenders, mean_difference, 1e-4)


_USUAL, _NARROW, _WIDE = ((200_000, 20_000), 20_000_000), ((2_000_000, 24), 8_000_000), ((2_000, 4_000_000), 10_000_000)
_LOPSIDED = (100_000, 10_000_000), 6_000_000
_SQUARE, _TABLE, _STEM = ((8192, 8192), None), ((500_000, 96), None), (4096, (16, 56, 56), 0.02)

CASES = [
    _case("CSR, 1024x4096", Job(*_USUAL, (1024, 4096))),
    _case("CSR, 1024x4096", Job(*_USUAL, (1024, 4096), gradient=True)),
    _case("CSR, 1024x4096, bfloat16", Job(*_USUAL, (1024, 4096), dtype=jnp.bfloat16)),
    _case("CSR, 1,024 rows", Job(*_USUAL, 1024)),
    _case("CSR, 1,024 rows", Job(*_USUAL, 1024, gradient=True)),
    _case("CSR, 32 rows", Job(*_USUAL, 32)),
    _case("CSR, 100000x10", Job(*_USUAL, (100_000, 10))),
    _case("CSR, 300 windows of 50x333", Job(*_USUAL, (50, 333), 300)),
    _case("narrow CSR, 500000x24", Job(*_NARROW, (500_000, 24))),
    _case("narrow CSR, 100,000 rows", Job(*_NARROW, 100_000)),
    _case("wide CSR, 3x3000000", Job(*_WIDE, (3, 3_000_000))),
    _case("wide CSR, 1000x1000", Job(*_WIDE, (1000, 1000))),
    _case("30% full CSR, 2,000 rows", Job((10_000, 5_000), 15_000_000, 2000)),
    _case("power-law CSR, 1,024 rows", Job(*_USUAL, 1024, skew="power law")),
    _case("power-law CSR, 50000x100", Job(*_USUAL, (50_000, 100), skew="power law")),
    _case("one long row, 1024x4096", Job(*_LOPSIDED, (1024, 4096), skew="one row")),
    _case("one long row, 2 rows", Job(*_LOPSIDED, 2, skew="one row")),
    _case("one long row, 2 rows, bfloat16", Job(*_LOPSIDED, 2, skew="one row", dtype=jnp.bfloat16)),
    _case("dense, 4096x4096", Job(*_SQUARE, (4096, 4096))),
    _case("dense, 4096x4096", Job(*_SQUARE, (4096, 4096), gradient=True)),
    _case("dense, 500 windows of 64x64", Job(*_SQUARE, (64, 64), 500)),
    _case("dense, 500 windows of 64x64", Job(*_SQUARE, (64, 64), 500, gradient=True)),
    _case("dense, 8001x7999, uint8", Job(*_SQUARE, (8001, 7999), dtype=np.uint8)),
    _case("dense, 100,000 rows of 96", Job(*_TABLE, 100_000)),
    _case("dense, 100,000 rows of 96", Job(*_TABLE, 100_000, gradient=True)),
    _case("dense, 400000x3", Job(*_TABLE, (400_000, 3))),
    _case("dense, 200000x83, uint8", Job(*_TABLE, (200_000, 83), dtype=np.uint8)),
    _case("dense, 1,000,000 rows of 3", Job((2_000_000, 3), None, 1_000_000)),
    _case("sparse max 3x3/2, 16x56x56, 2%", PoolingJob(*_STEM, 3, 2)),
    _case("sparse max 3x3/2, 16x56x56, 2%", PoolingJob(*_STEM, 3, 2, gradient=True)),
    _case("sparse max 2x2/2, 16x56x56, 2%", PoolingJob(*_STEM, 2, 2)),
    _case("sparse max 2x2/2, 1x28x28, 19%", PoolingJob(60_000, (1, 28, 28), 0.19, 2, 2)),
    _case("sparse max 3x3/1, 3x301x203, 5%", PoolingJob(128, (3, 301, 203), 0.05, 3, 1)),
    _case("sparse max 7x7/1, 8x40x40, 2%", PoolingJob(1024, (8, 40, 40), 0.02, 7, 1)),
]
