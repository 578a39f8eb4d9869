"""Seeded random calls of every public function, for the sweep."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import boxes_peers
import formulas
import image
import image_peers
import jaxops
import pooling
import pooling_peers
import roi
import roi_peers
import slicing
import slicing_peers
import soft
import workloads
from harness import Contender, with_gradient

FLOATS = (np.float32, np.float32, np.float32, jnp.bfloat16, jnp.bfloat16, np.float16)
CHANNELS = (1, 2, 3, 4, 8, 17, 32, 64, 96, 250, 512)


@dataclasses.dataclass(frozen=True)
class Draw:
    """One call. If the function has a kernel, `call` also takes `implementation`."""

    text: str
    call: Callable[..., Any]
    inputs: Sequence[Any]
    axes: tuple[int | None, ...]  # For vmap.
    peers: Callable[[jax.Device, Any], Iterator[Contender]] = lambda device, inputs: iter(())
    differentiable: int = 1  # How many of the first inputs.
    suits_xla: bool = True  # Whether plain JAX would finish in seconds.


class Dice:
    """The same seed gives the same options at every `scale`, which is the share of a usual job's size."""

    def __init__(self, seed: Sequence[int], scale: float, gradient: bool) -> None:
        self.rng, self.scale, self.gradient = np.random.default_rng(seed), scale, gradient

    def pick(self, *choices: Any) -> Any:
        return choices[int(self.rng.random() * len(choices))]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def between(self, low: float, high: float) -> int:
        """As likely in each decade."""
        return round(low * (high / low) ** self.rng.random())

    def split(self, usual: float, item: int) -> tuple[int, int]:
        """A count and a size whose product is the scaled `usual`: many of about `item`, or a few of any size."""
        total, few = usual * self.scale, self.pick(1, 1, 2, 3, 8)
        count = max(round(total / item), 1) if self.chance(0.7) else few
        return count, max(round(total / count), 1)

    def sides(self, cells: int, rank: int, least: int = 1) -> list[int]:
        stretches = np.exp(self.rng.normal(0, 0.25, rank))
        return [max(round(side), least) for side in stretches * (cells / stretches.prod()) ** (1 / rank)]

    def maps(self, usual: float, rank: int, channels: int, least: int = 1) -> tuple[int, ...]:
        """A shape (images, *sides, channels) of about the scaled `usual` values."""
        images, cells = self.split(usual / channels, self.between(49, 1e6 / channels**0.7))
        return images, *self.sides(cells, rank, least), channels


def describe(*parts: Any, **options: Any) -> str:
    """Leaves out what is false or None."""

    def word(x: Any) -> str:
        return "x".join(map(str, x)) if isinstance(x, tuple | list) else np.dtype(x).name if callable(x) else str(x)

    named = (name if value is True else f"{name}={word(value)}" for name, value in options.items() if value)
    return ", ".join([*map(word, parts), *named])


def _nms(name: str, dice: Dice) -> Draw:
    classes = dice.pick(2, 20, 80) if name == "multiclass_nms" else 1
    images, count = dice.split(2e7 / classes if classes > 1 else 2e5, dice.between(100, 30_000))
    kind, dtype, iou = dice.pick("clustered", "scattered"), dice.pick(*FLOATS), dice.pick(0.3, 0.5, 0.7)
    top_k = min(dice.pick(200, 2000, 12_000, 2**30 if classes == 1 else 1000), count * classes)
    max_output = top_k if name == "box_nms" else min(dice.pick(20, 100, 300, top_k), top_k)
    max_output = min(max_output, 1000) if name == "soft_nms" else max_output
    scenes = [getattr(workloads, kind)(count, seed) for seed in range(min(images, 8))]
    boxes, scores = (np.stack(part)[np.arange(images) % len(scenes)] for part in zip(*scenes, strict=True))
    scores = scores[..., None] * (np.random.default_rng(0).random((count, classes), np.float32) ** 8) ** (classes > 1)
    job = boxes_peers.Job(boxes, scores, iou, top_k, max_output)
    inputs = [(scores if classes > 1 else scores[..., 0]).astype(dtype), boxes]
    options = {"max_output": max_output} | ({} if name == "soft_nms" else {"iou_threshold": iou, "top_k": top_k})

    def call(scores: jax.Array, boxes: jax.Array, **implementation: Any) -> jax.Array:
        return getattr(jaxops, name)(boxes, scores, **options, **implementation).scores

    def peers(device: jax.Device, inputs: Any) -> Iterator[Contender]:
        if not dice.gradient and images <= 64 and images * top_k**2 < 5e8:
            yield from soft.peers(job, device) if name == "soft_nms" else boxes_peers.peers(job, device)

    if name == "box_nms":
        inputs = [np.concatenate([np.zeros_like(scores), scores, boxes], -1).astype(dtype)]
        call = functools.partial(jaxops.box_nms, overlap_thresh=iou, topk=top_k)
    text = describe(kind, (images, count, classes), dtype, **options)
    return Draw(text, call, inputs, (0,) * len(inputs), peers, suits_xla=images * top_k * max_output < 3e9)


def _roi(name: str, dice: Dice) -> Draw:
    channels, bins = dice.pick(*CHANNELS, 256, 256, 256), dice.pick(2, 7, 7, 7, 14, 28)
    levels, stride = (1, dice.pick(4, 8, 16, 32)) if name == "roi_align" else (dice.pick(2, 4), dice.pick(4, 8))
    images, count = dice.split(min(1.25e7 / channels / bins**2, 5000), dice.between(20, 2000))
    images = min(images, math.ceil(dice.scale * 6 * stride**2 / channels**0.5))  # Bounds the maps' memory.
    options = {"ratio": dice.pick(0, 1, 2, 2), "dtype": dice.pick(*FLOATS), "channels_first": dice.chance(0.3)}
    job = roi_peers.Job(count, bins, channels=channels, stride=stride, level_count=levels, images=images, **options)
    job = dataclasses.replace(job, gradient=dice.gradient)
    text = describe((images, count), boxes=f"{bins}x{bins}", map=job.levels[0].shape[1:], levels=levels, **options)
    call, peers = functools.partial(roi.align, job), functools.partial(roi_peers.peers, job)
    is_quick = job.ratio > 0 or count * images * channels / stride**2 < 1000
    return Draw(text, call, (*job.levels, job.boxes), (0,) * (levels + 1), peers, levels, is_quick)


def _images(name: str, dice: Dice) -> Draw:
    channels, is_scaled = dice.pick(1, 3, 3, 3, 3, 4, 21, 64), name != "normalize" and not dice.chance(0.15)
    is_scaled |= name in ("resize", "letterbox")
    zoom = dice.pick(0.05, 0.3, 0.5, 0.5, 0.8, 1.3, 2, 4) if is_scaled else 1
    shape = dice.maps(6e7 / (1 + 3 * zoom**2), 2, channels, 4)
    size = tuple(dice.sides(round(shape[1] * shape[2] * zoom**2), 2)) if is_scaled else None
    source = dice.pick(*FLOATS) if dice.chance(0.3) or dice.gradient else np.uint8
    options = {
        "source": source,
        "result": source if name == "resize" else dice.pick(*FLOATS),
        "method": dice.pick("nearest", "linear", "linear", "linear", "cubic", "lanczos3") if size else "linear",
        "antialias": dice.chance(0.7) and is_scaled,
        "channels_first": dice.chance(0.3) and name != "resize",
        "neighbours": dice.chance(0.4) and source != np.uint8 and not (size or dice.gradient),
    }
    options["augment"] = dice.chance(0.5) and is_scaled and name != "letterbox" and options["method"] != "nearest"
    job = image_peers.Job(name, shape, size, **options, gradient=int(dice.gradient))
    call = job.surrounded(functools.partial(image.transform, job))
    axes = (0, None, None, 0, 0)[: len(job.inputs)]
    return Draw(describe(shape, to=size, **options), call, job.inputs, axes, functools.partial(image_peers.peers, job))


def _to_tensor(name: str, dice: Dice) -> Draw:
    shape, dtype = dice.maps(2e7, 2, dice.pick(1, 3, 3, 4, 21)), dice.pick(*FLOATS)
    images = workloads.photos(*shape).astype(np.float32 if dice.gradient else np.uint8)
    peers = _formula(dice, lambda x: (jnp.moveaxis(x, -1, 1) / np.float32(255)).astype(dtype))
    return Draw(describe(shape, to=dtype), functools.partial(jaxops.to_tensor, dtype=dtype), [images], (0,), peers)


def _pooling(name: str, dice: Dice) -> Draw:
    kind = "unpool" if name == "max_unpool" else "max" if "max" in name else "avg"
    rank, channels = dice.pick(1, 2, 2, 2, 2, 3), dice.pick(*CHANNELS)
    size = dice.pick(*(2, 2, 3, 3, 3, 5, 7, 13, 31)[: 9 if rank < 3 else 6])
    stride = dice.pick(1, 2, 2, size)
    if name.startswith("adaptive"):
        size, stride = dice.pick(1, 1, 1, 2, 4, 7), None
    elif kind == "unpool":
        size = stride = 2
    shape = dice.maps(2.5e7, rank, channels, size)
    if kind == "unpool":
        shape = (shape[0], *(side // 2 * 2 for side in shape[1:-1]), channels)
    layout = {"dtype": dice.pick(*FLOATS), "channels_first": dice.chance(0.4)}
    job = pooling_peers.Job(kind, shape, size, stride, **layout, gradient=dice.gradient)
    rare = {"dilation": 2} if dice.chance(0.1) and stride and min(shape[1:-1]) > 2 * size else {}
    rare |= {"relu": True} if dice.chance(0.2) and name == "max_pool" else {}
    rare |= {"return_indices": True} if dice.chance(0.15) and kind == "max" and not dice.gradient else {}
    rare = {} if kind == "unpool" else rare
    draw = Draw(
        describe(shape, size=size, stride=stride, **layout, **rare),
        functools.partial(pooling.pool, job, **rare),
        job.inputs,
        (0,) * len(job.inputs),
    )
    return draw if rare else dataclasses.replace(draw, peers=functools.partial(pooling_peers.peers, job))


def _sparse_pooling(name: str, dice: Dice) -> Draw:
    taps, stride, density = dice.pick(2, 3, 3, 5, 9), dice.pick(1, 2, 2), dice.pick(0.002, 0.02, 0.2)
    rows, *sides, channels = dice.maps(2.5e7, 2, dice.pick(1, 3, 16, 64), taps)
    job = slicing_peers.PoolingJob(rows, (channels, *sides), density, taps, stride, dice.gradient)
    text = describe(rows, job.image, density=density, size=taps, stride=stride)
    call, peers = functools.partial(slicing.pool, job), functools.partial(slicing_peers.pooling_peers, job)
    return Draw(text, call, slicing.parts(job.matrix), (), peers)


def _slicing(name: str, dice: Dice) -> Draw:
    columns, per_row = dice.between(2, 50_000), dice.pick(None, None, 0.002, 0.03, 0.3)
    width = columns if name == "take_rows" else dice.between(1 + columns / 30, columns)
    windows, lines = dice.split(min(8e6 / width, 2e5), dice.between(1, 200))
    windows, lines = (1, windows * lines) if name == "take_rows" or dice.chance(0.5) else (windows, lines)
    rows = max(lines, min(windows * lines * dice.between(1, 20), round(3e7 / columns / (per_row or 1))))
    entries = per_row and max(round(rows * columns * per_row), 1)
    dtype = dice.pick(*FLOATS, *[] if dice.gradient else (np.uint8, np.int32))
    options = {"dtype": dtype, "skew": dice.pick(None, None, "power law") if entries else None}
    size = lines if name == "take_rows" else (lines, width)
    job = slicing_peers.Job((rows, columns), entries, size, windows, **options, gradient=dice.gradient)
    inputs = (*slicing.parts(job.matrix, dtype), job.positions)
    text = describe(job.shape, entries=entries, size=size, windows=windows, **options)
    axes = (*[None] * (len(inputs) - 1), 0) if windows > 1 else ()
    return Draw(text, functools.partial(slicing.read, job), inputs, axes, functools.partial(slicing_peers.peers, job))


def _formula(dice: Dice, formula: Callable[..., jax.Array]) -> Callable[..., Iterator[Contender]]:
    program = jax.jit(with_gradient(formula, 1) if dice.gradient else formula)
    return lambda device, inputs: iter([Contender("plain JAX", lambda: program(*inputs), None, is_peer=True)])


def _without_kernel(name: str, dice: Dice) -> Draw:
    formula, is_boxes = formulas.BY_NAME[name], name.startswith("box")
    dtype, (*shapes, result) = np.float32 if is_boxes else dice.pick(*FLOATS), formula.shapes.split(",")
    sizes = {"3": 3, "4": 4, "c": dice.pick(*CHANNELS[:-2]), "s": dice.between(7, 100)}
    sizes |= {axis: dice.between(4, 2000) for axis in "jk"}
    row = max(math.prod(sizes[axis] for axis in shape[1:]) for shape in (*shapes, result) if shape[0] == "n")
    sizes["n"] = max(round(dice.scale * 4e6 / row), 1)
    inputs = [np.random.default_rng(i).random([sizes[x] for x in shape], np.float32) for i, shape in enumerate(shapes)]
    inputs = [(np.sort(x) if is_boxes else x).astype(dtype) for x in inputs]
    axes = () if name in ("gemm", "gemv", "box_iou") else tuple(0 if shape[0] == "n" else None for shape in shapes)
    return Draw(describe(*(x.shape for x in inputs), dtype), formula.ours, inputs, axes, _formula(dice, formula.bare))


WITH_KERNELS = {
    **dict.fromkeys(("nms", "multiclass_nms", "box_nms", "soft_nms"), _nms),
    **dict.fromkeys(("roi_align", "multiscale_roi_align"), _roi),
    **dict.fromkeys(("preprocess", "letterbox", "resize", "normalize"), _images),
    "to_tensor": _to_tensor,
    **dict.fromkeys(("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "max_unpool"), _pooling),
    "sparse_max_pool": _sparse_pooling,
    **dict.fromkeys(("slice_matrix", "take_rows"), _slicing),
}
BY_NAME = WITH_KERNELS | dict.fromkeys(formulas.BY_NAME, _without_kernel)
