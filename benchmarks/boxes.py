"""The NMS cases."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np

import jaxops
import workloads
from boxes_peers import Job, kept_pairs, peers
from harness import HEADLINE, Case, Contender, in_program, ours

# The numbers of boxes and top-k for which MXNet published its GPU timings.
MXNET_SIZES = [(507, 507), (1875, 1875), (7500, 2400), (30_000, 2400), (120_000, 2400), (159_882, 12_001)]


def _contenders(make_job: Callable[[], Job], device: jax.Device) -> Iterator[Contender]:
    job = make_job()
    images, _, columns = job.scores.shape
    boxes, scores = job.boxes, job.scores if columns > 1 else job.scores[..., 0]
    if images == 1:
        boxes, scores = boxes[0], scores[0]
    inputs = jax.device_put((boxes, scores), device)
    nms = functools.partial(
        jaxops.multiclass_nms if columns > 1 else jaxops.nms,
        iou_threshold=job.iou_threshold,
        score_threshold=job.score_threshold,
        top_k=job.top_k,
        max_output=job.max_output,
    )

    def answer(found: jaxops.Detections) -> set[tuple[int, int]]:
        return kept_pairs(np.atleast_2d(np.asarray(found.indices) * columns + np.asarray(found.classes)))

    on_gpu = device.platform != "cpu"
    yield ours(HEADLINE, jax.jit(nms), inputs, answer)
    yield ours("eager", nms, inputs, answer)
    if images == columns == 1:
        # The peers return one array, and JAX spends microseconds on each of Detections' five.
        yield ours(
            "indices only", jax.jit(lambda *inputs: nms(*inputs).indices), inputs, lambda kept: kept_pairs([kept])
        )
    if images > 1:
        yield ours("vmap", jax.jit(jax.vmap(nms)), inputs, answer)
    if on_gpu:
        yield in_program("in a program", nms, inputs, answer)
    if images == columns == 1 and job.max_output == job.top_k:
        # MXNet's rows start with an id, which here tells which row it was.
        rows = [jax.device_put(np.column_stack([np.arange(len(scores), dtype=np.float32), scores, boxes]), device)]
        box_nms = functools.partial(jaxops.box_nms, overlap_thresh=job.iou_threshold, topk=job.top_k)

        def row_answer(result: jax.Array) -> set[tuple[int, int]]:
            return kept_pairs([np.asarray(result)[:, 0].astype(int)])

        yield ours("box_nms", jax.jit(box_nms), rows, row_answer)
        if on_gpu:
            yield in_program("box_nms in a program", box_nms, rows, row_answer)
    yield from peers(job, device)


def _case(name: str, make_job: Callable[[], Job]) -> Case:
    # torchvision separates classes by adding offsets to the boxes, whose rounding changes a few decisions in 1,000.
    return Case(name, functools.partial(_contenders, make_job), lambda a, b: len(a ^ b) / max(len(a), 1), 5e-3)


def _scenes(kind: str, count: int, iou: float, top_k: int = 0, max_output: int = 0, images: int = 1) -> Case:
    def make_job() -> Job:
        make = getattr(workloads, kind)
        scenes = [make(count), *(make(count, seed) for seed in range(1, images))]
        boxes, scores = (np.stack(part) for part in zip(*scenes, strict=True))
        return Job(boxes, scores[..., None], iou, top_k or count, max_output or top_k or count)

    limits = (f", top {top_k:,}" if top_k else "") + (f", {max_output} out" if max_output else "")
    return _case(f"{f'{images:,} x ' if images > 1 else ''}{kind} {count:,}{limits}, IoU {iou}", make_job)


def _detector(images: int, score_threshold: float, top_k: int) -> Case:
    return _case(
        f"{images} x detector, score > {score_threshold}, top {top_k:,}",
        lambda: Job(*workloads.detector_batch(images), 0.6, top_k, 300, score_threshold),
    )


CASES = [
    *(_scenes(kind, count, 0.7, top_k) for count, top_k in MXNET_SIZES for kind in ("clustered", "scattered")),
    _detector(32, 0.25, 1024),
    _detector(32, 0.001, 4096),
    _detector(1, 0.25, 1024),
    _scenes("scattered", 100_000, 0.5),
    _scenes("clustered", 100_000, 0.5),
    _scenes("chain", 10_000, 0.5),
    _scenes("scattered", 1_000_000, 0.5),
    _scenes("clustered", 50_000, 0.5, max_output=100),
    _scenes("clustered", 6000, 0.7, max_output=1000, images=8),
    _scenes("clustered", 100, 0.5, images=1024),
]
