"""NMS as users get it from other libraries, each after its quickest way to take the top k."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from harness import Contender, installed


@dataclasses.dataclass(frozen=True)
class Job:
    boxes: np.ndarray  # (images, N, 4)
    scores: np.ndarray  # (images, N, C)
    iou_threshold: float
    top_k: int
    max_output: int
    score_threshold: float = 0.0


def kept_pairs(per_image: Any) -> set[tuple[int, int]]:
    """(image, flat position of the score) for all that were kept."""
    return {(image, position) for image, kept in enumerate(per_image) for position in kept.tolist() if position >= 0}


def peers(job: Job, device: jax.Device) -> Iterator[Contender]:
    on_cpu = device.platform == "cpu"
    # The IoU matrix must fit in memory, and on CPU in a few seconds.
    if len(job.boxes) * job.top_k**2 < (2e7 if on_cpu else 1e9):
        yield _plain_jax(job, device)
    if installed("torchvision") and job.top_k <= (50_000 if on_cpu else 100_000):
        yield _torchvision(job, "cpu" if on_cpu else "cuda")
    if on_cpu and job.scores.shape[-1] == 1:
        if installed("onnx", "onnxruntime") and job.top_k <= 20_000:
            yield _numpy_peer("ONNX Runtime", job, _onnx_runtime(job))
        if installed("lsnms"):
            import lsnms

            yield _numpy_peer(
                "lsnms", job, lambda boxes, scores: lsnms.nms(boxes - boxes.min(), scores, job.iou_threshold)
            )


def _plain_jax(job: Job, device: jax.Device) -> Contender:
    def one_image(boxes: jax.Array, scores: jax.Array) -> jax.Array:
        best, positions = jax.lax.top_k(scores.ravel(), job.top_k)
        rows, classes = jnp.divmod(positions, scores.shape[1])
        low, high = boxes[rows, :2], boxes[rows, 2:]
        areas = (high - low).prod(1)
        sides = [jnp.minimum(high[:, None, i], high[:, i]) - jnp.maximum(low[:, None, i], low[:, i]) for i in (0, 1)]
        common = jnp.maximum(sides[0], 0) * jnp.maximum(sides[1], 0)
        removes = jnp.tril(common / (areas[:, None] + areas - common) > job.iou_threshold, -1)
        if scores.shape[1] > 1:
            removes &= classes[:, None] == classes
        alive = best > job.score_threshold
        kept, _ = jax.lax.while_loop(
            lambda state: (state[0] != state[1]).any(),
            lambda state: (alive & ~(removes & state[0]).any(1), state[0]),
            (alive, ~alive),
        )
        return jnp.where(kept, positions, -1)

    single = len(job.boxes) == 1
    inputs = jax.device_put((job.boxes[0], job.scores[0]) if single else (job.boxes, job.scores), device)
    function = jax.jit(one_image if single else jax.vmap(one_image))

    def answer(result: jax.Array) -> set[tuple[int, int]]:
        return kept_pairs(kept[kept >= 0][: job.max_output] for kept in np.atleast_2d(np.asarray(result)))

    return Contender("plain JAX", lambda: function(*inputs), answer, is_peer=True)


def _torchvision(job: Job, device: str) -> Contender:
    import torch
    from torchvision import ops

    columns = job.scores.shape[-1]
    images = [
        (torch.tensor(b, device=device), torch.tensor(s.ravel(), device=device))
        for b, s in zip(job.boxes, job.scores, strict=True)
    ]

    def single_class(boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if job.top_k >= len(scores):
            return ops.nms(boxes, scores, job.iou_threshold)
        if device == "cpu":
            positions = torch.from_numpy(_top(scores.numpy(), job.top_k))
            return positions[ops.nms(boxes[positions], scores[positions], job.iou_threshold)]
        best, positions = scores.topk(job.top_k, sorted=False)
        return positions[ops.nms(boxes[positions], best, job.iou_threshold)]

    def many_classes(boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        positions = (scores > job.score_threshold).nonzero()[:, 0]
        if len(positions) > job.top_k:
            positions = positions[scores[positions].topk(job.top_k, sorted=False).indices]
        kept = ops.batched_nms(boxes[positions // columns], scores[positions], positions % columns, job.iou_threshold)
        return positions[kept]

    one_image = single_class if columns == 1 else many_classes
    return Contender(
        "torchvision",
        lambda: [one_image(*image)[: job.max_output] for image in images],
        kept_pairs,
        is_peer=True,
        wait=lambda _: device == "cuda" and torch.cuda.synchronize(),
    )


def _top(scores: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(scores, -count)[-count:]


def _numpy_peer(name: str, job: Job, nms: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Contender:
    def one_image(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        if job.top_k >= len(scores):
            return nms(boxes, scores)
        positions = _top(scores, job.top_k)
        return positions[nms(boxes[positions], scores[positions])]

    images = list(zip(job.boxes, job.scores[..., 0], strict=True))
    return Contender(name, lambda: [one_image(*image)[: job.max_output] for image in images], kept_pairs, True, id)


def _onnx_runtime(job: Job) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    import onnx
    import onnxruntime

    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 11]>
        nms (float[1, N, 4] boxes, float[1, 1, N] scores, int64[1] limit, float[1] iou) => (int64[M, 3] kept) {
            kept = NonMaxSuppression(boxes, scores, limit, iou)
        }""")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    options = {"limit": np.array([job.max_output]), "iou": np.array([job.iou_threshold], np.float32)}
    return lambda boxes, scores: session.run(None, {"boxes": boxes[None], "scores": scores[None, None], **options})[0][
        :, 2
    ]
