"""Times random calls of every public function beside plain JAX and the other peers, and lists the slowest."""

import argparse
import concurrent.futures
import dataclasses
import functools
import math
import multiprocessing
import pathlib
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

import draws
import harness
import sweep_report
from harness import Contender
from sweep_report import OURS, XLA, Outcome

MODES = ("jit", "grad", "vmap", "eager")
_LAPS = 6  # The most. A gap must last through all of them, since noise only adds time.
_PREPARED: list[tuple[Outcome, list[Contender], float]] = []  # In a worker process.


@dataclasses.dataclass(frozen=True)
class Task:
    function: str
    number: int
    seed: int
    scale: float

    @property
    def mode(self) -> str:
        return MODES[self.number % len(MODES)]

    def draw(self, scale: float) -> draws.Draw:
        seed = self.seed, zlib.crc32(self.function.encode()), self.number
        return draws.BY_NAME[self.function](self.function, draws.Dice(seed, scale, self.mode == "grad"))


def plan(function: str, options: argparse.Namespace) -> list[Task]:
    """Their scales spread evenly over the decades, in a random order."""
    count = options.draws if function in draws.WITH_KERNELS else math.ceil(options.draws / 4)
    rng = np.random.default_rng((options.seed, zlib.crc32(function.encode())))
    scales = options.least * (options.most / options.least) ** ((rng.permutation(count) + rng.random(count)) / count)
    return [Task(function, number, options.seed, scale) for number, scale in enumerate(scales.tolist())]


def _transformed(draw: draws.Draw, mode: str, **implementation: str) -> Callable[..., Any]:
    call = functools.partial(draw.call, **implementation)
    if mode == "eager":
        return call
    if mode == "grad":
        return jax.jit(harness.with_gradient(call, draw.differentiable))
    return jax.jit(jax.vmap(call, draw.axes) if mode == "vmap" and draw.axes else call)


def _compiled(function: Callable[..., Any], inputs: Any) -> jax.stages.Compiled:
    return (function if hasattr(function, "lower") else jax.jit(function)).lower(*inputs).compile()


def _sizes(program: jax.stages.Compiled) -> np.ndarray:
    """The bytes of the arguments, of the results, and of working memory."""
    memory = program.memory_analysis()
    return np.array([memory.argument_size_in_bytes, memory.output_size_in_bytes, memory.temp_size_in_bytes])


def _difference(ours: Any, theirs: Any) -> float:
    """The mean, as a share of the mean magnitude, over the start of each result."""
    pairs = zip(*(jax.tree.leaves(result) for result in (ours, theirs)), strict=True)
    samples = ([np.asarray(x).ravel()[: 2**18].astype(float) for x in pair] for pair in pairs)
    return max(np.abs(a - b).sum() / (np.abs(a).sum() + 1e-30) for a, b in samples)


def _peers(draw: draws.Draw, task: Task, device: jax.Device, inputs: Any) -> list[Contender]:
    able = []
    for peer in draw.peers(device, inputs):
        if task.mode == "eager" and peer.name.startswith("plain JAX"):
            continue  # It is jitted.
        try:
            peer.wait(peer.call())
        except (RuntimeError, ValueError) as error:  # Such as a dtype that it lacks.
            tqdm.write(f"{peer.name} cannot run {task.function}, {draw.text}: {str(error)[:80]}", sys.stderr)
        else:
            able.append(peer)
    return able


def prepare(task: Task, options: argparse.Namespace) -> None:
    """Compiles, warms and checks a draw's contenders, and leaves them for `race`."""
    device = jax.devices(options.device)[0]
    scale = task.scale / (8 if device.platform == "cpu" else 1)
    draw, tenth = task.draw(scale), task.draw(scale / 10)
    inputs, fewer = jax.device_put((draw.inputs, tenth.inputs), device)
    ours, small = _transformed(draw, task.mode), _transformed(tenth, task.mode)
    contenders = [harness.ours(OURS, ours, inputs, None), harness.ours("tenth", small, fewer, None)]
    result, difference = contenders[0].call(), 0.0
    jax.block_until_ready(contenders[1].call())
    program = _compiled(ours, inputs)
    takes_kernel = 'custom_call_target="jaxops_' in program.as_text()
    if takes_kernel and draw.suits_xla:
        contenders.append(harness.ours(XLA, _transformed(draw, task.mode, implementation="xla"), inputs, None))
        difference = _difference(result, contenders[-1].call())
    del result
    contenders += [] if options.no_peers else _peers(draw, task, device, inputs)

    sizes, small_sizes = _sizes(program), _sizes(_compiled(small, fewer))
    mode = "jit" if task.mode == "vmap" and not draw.axes else task.mode
    outcome = Outcome(task.function, task.number, mode, draw.text, device.platform, difference)
    outcome.is_xla = task.function in draws.WITH_KERNELS and not takes_kernel
    outcome.size, outcome.scratch = int(sizes[:2].sum()), int(sizes[2])
    _PREPARED.append((outcome, contenders, max(sizes[:2] / small_sizes[:2])))


def race(options: argparse.Namespace, meeting: Any, turn: Any) -> list[Outcome]:
    """Times what this process has prepared, while the others wait."""
    meeting.wait()  # So that each process gets one such call.
    device, outcomes = jax.devices(options.device)[0], []
    with turn:
        while _PREPARED:
            outcome, contenders, enlargement = _PREPARED.pop()
            times = outcome.times
            for lap in range(_LAPS):
                for contender in contenders:
                    if not lap or times[contender.name] < 1.5 * times[OURS]:
                        time = harness.microseconds(contender, device, options.seconds, least_samples=0)
                        times[contender.name] = min(time, times.get(contender.name, time))
                if lap and not outcome.is_gap:
                    break
            outcome.growth = times[OURS] / times.pop("tenth") / enlargement
            if outcome.is_xla:
                times[XLA] = times[OURS]
            outcomes.append(outcome)
    jax.clear_caches()
    return outcomes


def sweep(tasks: list[Task], options: argparse.Namespace) -> Iterator[list[Outcome]]:
    """Compiling takes most of the time, so several processes do that at once, in rounds."""
    context, jobs = multiprocessing.get_context("spawn"), min(options.jobs, len(tasks))
    with context.Manager() as manager, concurrent.futures.ProcessPoolExecutor(jobs, context) as pool:
        meeting, turn = manager.Barrier(jobs), manager.Lock()
        at_once = 8 * (jobs - 1) + 1
        for first in tqdm(range(0, len(tasks), at_once), unit="round"):
            largest_first = sorted(tasks[first : first + at_once], key=lambda task: -task.scale)
            for task, future in [(task, pool.submit(prepare, task, options)) for task in largest_first]:
                if future.exception():
                    tqdm.write(f"{task} failed: {future.exception()!r}", sys.stderr)
            races = [pool.submit(race, options, meeting, turn) for _ in range(jobs)]
            yield [outcome for future in races for outcome in future.result()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="functions, or single draws as in max_pool:3 (default: all)")
    parser.add_argument("--device", choices=["cpu", "gpu"], help="default: JAX's")
    parser.add_argument("--no-peers", action="store_true", help='compare only with implementation="xla"')
    for name, default, meaning in (
        ("seed", 0, "for the draws"),
        ("draws", 12, "for each function with a kernel; the others get a quarter"),
        ("least", 0.001, "the smallest job, as a share of the usual one"),
        ("most", 10.0, "the largest"),
        ("seconds", 0.01, "for each timing"),
        ("jobs", 1, "processes that compile at once, for a GPU"),
        ("out", pathlib.Path("benchmark-results"), "folder"),
    ):
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"{meaning} (default: {default})")
    options = parser.parse_args()
    every = [task for function in draws.BY_NAME for task in plan(function, options)]
    tasks = [
        task
        for task in every
        if not options.only or {task.function, f"{task.function}:{task.number}"} & {*options.only}
    ]
    if not tasks:
        parser.error(f"no draw matches; the functions are {', '.join(draws.BY_NAME)}")

    harness.set_environment()
    options.out.mkdir(parents=True, exist_ok=True)
    outcomes: list[Outcome] = []
    for more in sweep(sorted(tasks, key=lambda task: task.number), options):
        if outcomes := outcomes + more:
            sweep_report.save(outcomes, options.out)  # So that an interrupted run keeps its rows.
    print(sweep_report.summary(outcomes))
    if len(outcomes) < len(tasks) or any(outcome.disagrees for outcome in outcomes):
        sys.exit("Some draws failed, or disagree with plain JAX.")


if __name__ == "__main__":
    main()
