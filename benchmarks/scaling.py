"""Times CPU pooling on 1, 2, 4, ... cores, for batches that do not divide among them. It needs Linux."""

import argparse
import concurrent.futures
import functools
import multiprocessing
import os

import jax

import harness
import pooling
from pooling_peers import Job

JOBS = {
    "max 3x3/2, one 112x112x64": Job("max", (1, 112, 112, 64), 3, 2),
    "max 13x13/1, one 20x20x512": Job("max", (1, 20, 20, 512), 13, 1),
    "max 13x13/1, one 20x20x512, with gradient": Job("max", (1, 20, 20, 512), 13, 1, gradient=True),
    "max 13x13/1, three 20x20x512, with gradient": Job("max", (3, 20, 20, 512), 13, 1, gradient=True),
    "max 13x13/1, one 80x80x256, with gradient": Job("max", (1, 80, 80, 256), 13, 1, gradient=True),
    "max 5x5/1, one 1080x1920x3, with gradient": Job("max", (1, 1080, 1920, 3), 5, 1, gradient=True),
    "avg 3x3/1, seventeen 35x35x288, with gradient": Job("avg", (17, 35, 35, 288), 3, 1, gradient=True),
}


def measure(cores: list[int], seconds: float) -> list[float]:
    """For a new process: XLA sizes its thread pool once, by the cores that it may use."""
    os.sched_setaffinity(0, cores)
    device, times = jax.devices("cpu")[0], []
    for name, job in JOBS.items():
        program = job.program(functools.partial(pooling.pool, job))
        contender = harness.ours(name, program, jax.device_put(job.inputs, device), None)
        contender.wait(contender.call())
        times.append(harness.microseconds(contender, device, seconds))
    return times


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each timing (default: %(default)s)")
    parser.add_argument("--most", type=int, default=len(cores), help="cores (default: %(default)s)")
    options = parser.parse_args()

    harness.set_environment()
    os.environ["JAX_PLATFORMS"] = "cpu"
    counts = [2**power for power in range(min(options.most, len(cores)).bit_length())]
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        columns = [pool.submit(measure, cores[:count], options.seconds).result() for count in counts]
    print(f"| µs on this many cores | {' | '.join(map(str, counts))} |\n| --- |{' --: |' * len(counts)}")
    for name, *times in zip(JOBS, *columns, strict=True):
        print(f"| {name} | {' | '.join(f'{time:,.0f} ({times[0] / time:.1f}x)' for time in times)} |")


if __name__ == "__main__":
    main()
