"""The Soft-NMS cases, and their peers."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
import workloads
from boxes_peers import Job, kept_pairs
from harness import HEADLINE, Case, Contender, in_program, installed, ours

_SIGMA, _THRESHOLD = 0.5, 0.001


def _plain_jax(max_output: int, boxes: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
    x1, y1, x2, y2 = boxes.T
    areas = (x2 - x1) * (y2 - y1)

    def keep_best(scores: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        i = scores.argmax()
        width, height = (jnp.minimum(high, high[i]) - jnp.maximum(low, low[i]) for low, high in ((x1, x2), (y1, y2)))
        common = jnp.maximum(width, 0) * jnp.maximum(height, 0)
        decayed = scores * jnp.exp(-((common / (areas + areas[i] - common)) ** 2) / _SIGMA)
        return jnp.where(jnp.arange(len(scores)) == i, 0, decayed), (
            jnp.where(scores[i] > _THRESHOLD, i, -1),
            scores[i],
        )

    return jax.lax.scan(keep_best, scores, length=max_output)[1]


def _opencv(max_output: int, boxes: np.ndarray, scores: np.ndarray) -> Contender:
    import cv2

    # It takes integer corners and sizes. Scaling them up keeps most of their precision.
    rectangles = np.rint(16 * np.concatenate([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], -1)).astype(np.int32)

    def call() -> list[Any]:
        return [
            cv2.dnn.softNMSBoxes(*image, _THRESHOLD, 0, max_output, _SIGMA)[1]
            for image in zip(rectangles, scores, strict=True)
        ]

    return Contender("OpenCV", call, kept_pairs, True, id)


def _answer(found: Any) -> set[tuple[int, int]]:
    return kept_pairs(np.atleast_2d(found.indices if isinstance(found, jaxops.Detections) else found[0]))


def _inputs(job: Job, device: jax.Device) -> tuple[jax.Array, jax.Array]:
    boxes, scores = job.boxes, job.scores[..., 0]
    return jax.device_put((boxes, scores) if len(boxes) > 1 else (boxes[0], scores[0]), device)


def peers(job: Job, device: jax.Device) -> Iterator[Contender]:
    plain, inputs = functools.partial(_plain_jax, job.max_output), _inputs(job, device)
    program = jax.jit(jax.vmap(plain) if len(job.boxes) > 1 else plain)
    yield Contender("plain JAX", lambda: program(*inputs), _answer, is_peer=True)
    if device.platform == "cpu" and installed("cv2"):
        yield _opencv(job.max_output, job.boxes, job.scores[..., 0])


def _contenders(kind: str, count: int, max_output: int, images: int, device: jax.Device) -> Iterator[Contender]:
    scenes = (getattr(workloads, kind)(count, seed) for seed in range(images))
    boxes, scores = (np.stack(part) for part in zip(*scenes, strict=True))
    job = Job(boxes, scores[..., None], 0, count, max_output)
    inputs = _inputs(job, device)
    soft_nms = functools.partial(jaxops.soft_nms, max_output=max_output, sigma=_SIGMA, score_threshold=_THRESHOLD)

    yield ours(HEADLINE, jax.jit(soft_nms), inputs, _answer)
    yield ours("eager", soft_nms, inputs, _answer)
    if images > 1:
        yield ours("vmap", jax.jit(jax.vmap(soft_nms)), inputs, _answer)
    if device.platform != "cpu":
        yield in_program("in a program", soft_nms, inputs, _answer)
    yield from peers(job, device)


def _case(kind: str, count: int, max_output: int, images: int = 1) -> Case:
    name = f"soft, {f'{images:,} x ' if images > 1 else ''}{kind} {count:,}, {max_output:,} out"
    contenders = functools.partial(_contenders, kind, count, max_output, images)
    # Rounding can swap two close scores, and that changes which boxes decay.
    return Case(name, contenders, lambda a, b: len(a ^ b) / max(len(a), 1), 0.1)


CASES = [
    _case("clustered", 5000, 300),
    _case("scattered", 5000, 300),
    _case("clustered", 300, 100),
    _case("clustered", 3000, 3000),
    _case("clustered", 20_000, 300),
    _case("clustered", 100_000, 300),
    _case("clustered", 5000, 300, images=32),
    _case("clustered", 200, 50, images=1024),
]
