"""Slicing as users would write it without jaxops."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import lax
from jax.experimental import sparse

import workloads
from harness import Contender, installed, with_gradient


@dataclasses.dataclass(frozen=True)
class Job:
    """One case. `size` is a window's (rows, columns), or the number of rows to take."""

    shape: tuple[int, int]
    entries: int | None  # None for a dense matrix.
    size: tuple[int, int] | int
    windows: int = 1
    skew: str | None = None
    dtype: Any = np.float32
    gradient: bool = False

    @property
    def matrix(self) -> Any:
        return _matrix(self.shape, self.entries, self.skew, self.dtype)

    @functools.cached_property
    def positions(self) -> np.ndarray:
        """Random, but for the first, which reads the middle row, from an odd column if there is room."""
        rng, middle = np.random.default_rng(0), self.shape[0] // 2
        if isinstance(self.size, int):
            return np.append(middle, rng.integers(self.shape[0], size=self.size - 1)).astype(np.int32)
        room = np.subtract(self.shape, self.size)
        starts = rng.integers(room + 1, size=(self.windows, 2), dtype=np.int32)
        starts[0] = room[0] // 2, min(room[1] // 2 | 1, room[1])
        return starts if self.windows > 1 else starts[0]

    def program(self, function: Callable[..., jax.Array]) -> Callable[..., Any]:
        """`function` of the matrix's values and then other arrays, jitted with any gradient."""
        return jax.jit(with_gradient(function, 1) if self.gradient else function)

    def index(self, matrix: Any) -> Any:
        """In the syntax of NumPy, SciPy and CuPy, for one window."""
        (row, column), (height, width) = self.positions.tolist(), self.size
        return matrix[row : row + height, column : column + width]


@functools.lru_cache(maxsize=2)
def _matrix(shape: tuple[int, int], entries: int | None, skew: str | None, dtype: Any) -> Any:
    if entries is None:
        return np.random.default_rng(0).integers(1, 256, shape, np.uint8).astype(dtype)
    return workloads.sparse_matrix(shape, entries, skew)


def sample(result: Any) -> np.ndarray:
    """The row sums of a result, or its gradient, to compare."""
    values = result[0] if isinstance(result, tuple) else result
    return np.asarray(values.astype(np.float32).sum(-1) if values.ndim > 1 else values, np.float32)


def _plain_jax(job: Job, matrix: jax.Array, positions: jax.Array) -> jax.Array:
    if isinstance(job.size, int):
        return matrix[positions]
    return jnp.vectorize(lambda start: lax.dynamic_slice(matrix, start, job.size), signature="(2)->(h,w)")(positions)


def peers(job: Job, device: jax.Device, inputs: Any) -> Iterator[Contender]:
    if job.entries is None:
        program = job.program(functools.partial(_plain_jax, job))
        yield Contender("plain JAX", lambda: program(*inputs), sample, is_peer=True)
        return
    if job.gradient or job.windows > 1 or job.dtype != np.float32:
        return

    def dense(matrix: Any, rows: Any) -> Any:
        return (matrix[rows] if isinstance(job.size, int) else job.index(matrix)).toarray()

    if device.platform == "cpu":
        yield Contender("SciPy", functools.partial(dense, job.matrix, job.positions), sample, is_peer=True)
    elif installed("cupy"):
        import cupy
        import cupyx.scipy.sparse

        call = functools.partial(dense, cupyx.scipy.sparse.csr_matrix(job.matrix), cupy.asarray(job.positions))
        yield Contender("CuPy", call, lambda x: sample(x.get()), True, lambda _: cupy.cuda.Device().synchronize())


@dataclasses.dataclass(frozen=True)
class PoolingJob:
    rows: int
    image: tuple[int, int, int]
    density: float
    taps: int
    stride: int
    gradient: bool = False

    program = Job.program

    @property
    def padding(self) -> int:
        return (self.taps - 1) // 2

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, math.prod(self.image)

    @property
    def matrix(self) -> scipy.sparse.csr_array:
        return _matrix(self.shape, round(math.prod(self.shape) * self.density), None, np.float32)


def _todense_and_pool(job: PoolingJob, *parts: jax.Array) -> jax.Array:
    matrix = sparse.BCSR(parts, shape=job.shape, indices_sorted=True, unique_indices=True)
    padding = [(0, 0)] * 2 + [(job.padding, job.padding)] * 2
    images = matrix.todense().reshape(-1, *job.image)
    return lax.reduce_window(images, -np.inf, lax.max, (1, 1, *[job.taps] * 2), (1, 1, *[job.stride] * 2), padding)


def pooling_peers(job: PoolingJob, device: jax.Device, inputs: Any) -> Iterator[Contender]:
    program = job.program(functools.partial(_todense_and_pool, job))
    yield Contender("plain JAX", lambda: program(*inputs), sample, is_peer=True)
