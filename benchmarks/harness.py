"""What a benchmark is made of, and how it is timed."""

import dataclasses
import importlib.util
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

HEADLINE = "jit"  # The contender that the peers are compared with.
_QUEUED = 20  # Calls between waits on a GPU.
_CHAINED = 20  # Calls inside one program.


@dataclasses.dataclass(frozen=True)
class Contender:
    """One way to do a case's work."""

    name: str
    call: Callable[[], Any]
    answer: Callable[[Any], Any] | None  # Turns a result into the form that the case compares. None for a yardstick.
    is_peer: bool = False
    wait: Callable[[Any], Any] = jax.block_until_ready
    repeats: int = 1  # How many times one call does the work.


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    contenders: Callable[[jax.Device], Iterator[Contender]]  # The first is HEADLINE.
    disagreement: Callable[[Any, Any], float]  # Between two answers; 0 if they are the same.
    tolerance: float  # For peers, which may round differently.


def set_environment() -> None:
    """For processes that start after this."""
    # With glibc's defaults, large results on CPU would time page faults instead of kernels.
    malloc = {"MALLOC_MMAP_MAX_": "0", "MALLOC_ARENA_MAX": "1", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
    for name, value in (malloc | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}).items():  # Peers need GPU memory too.
        os.environ.setdefault(name, value)


def installed(*modules: str) -> bool:
    return all(importlib.util.find_spec(module) for module in modules)


def to_torch(x: np.ndarray, device: jax.Device) -> Any:
    import torch

    known = x.astype(np.float32) if x.dtype == jax.numpy.bfloat16 else x
    return torch.from_numpy(known).to("cpu" if device.platform == "cpu" else "cuda", getattr(torch, x.dtype.name))


def cpu_share(shape: tuple[int, ...], device: jax.Device) -> tuple[int, ...]:
    """A CPU gets an eighth of a GPU's batch."""
    return (max(1, shape[0] // 8), *shape[1:]) if device.platform == "cpu" else shape


def mean_difference(expected: np.ndarray, found: np.ndarray) -> float:
    """As a share of the range, leaving out float32's rounding."""
    return round(float(np.abs(found - expected).mean() / np.ptp(expected)), 6)


def with_gradient(function: Callable[..., jax.Array], count: int) -> Callable[..., Any]:
    """Gives the gradients in the first `count` inputs, and then the result, which serves as its own cotangent."""

    def both(*inputs: jax.Array) -> Any:
        result, backward = jax.vjp(lambda *x: function(*x, *inputs[count:]), *inputs[:count])
        result = jax.lax.optimization_barrier(result)  # As a model between the two passes would be.
        return *backward(result), result

    return both


def ours(name: str, function: Callable[..., Any], inputs: Any, answer: Callable[[Any], Any] | None) -> Contender:
    return Contender(name, lambda: function(*inputs), answer)


def in_program(name: str, function: Callable[..., Any], inputs: Any, answer: Callable[[Any], Any]) -> Contender:
    """Runs `function` many times in one jitted program, each after the last, which leaves out Python's dispatch."""

    @jax.jit
    def program(copies: list[Any]) -> Any:
        # Barriers keep XLA from merging the calls' work, and using a little of each result keeps it from dropping any.
        result, used = None, []
        for arguments in copies:
            arguments, result = jax.lax.optimization_barrier((arguments, result))
            used += [x.ravel()[0].astype(float) for x in jax.tree.leaves(result)]
            result = function(*arguments)
        return result, sum(used)

    copies = [jax.tree.map(jax.numpy.copy, inputs) for _ in range(_CHAINED)]
    return Contender(name, lambda: program(copies)[0], answer, repeats=_CHAINED)


def microseconds(contender: Contender, device: jax.Device, seconds: float, least_samples: int = 3) -> float:
    """The median time of one piece of work, over about `seconds`. The contender must be warm."""

    def sample(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = contender.call()
        contender.wait(result)
        return (time.perf_counter() - start) / calls

    first = sample(1)
    calls = 1 if device.platform == "cpu" else max(min(_QUEUED, int(seconds / first)), 1)
    samples = [sample(calls) for _ in range(max(least_samples, min(1000, int(seconds / (first * calls)))))]
    return statistics.median(samples or [first]) / contender.repeats * 1e6
