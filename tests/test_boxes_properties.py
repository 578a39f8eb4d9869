"""Seeded random inputs against independent references."""

import functools
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import boxes_reference
import jaxops
import workloads
from boxes_reference import kept_rows


def lattice(rng, count):
    """Small integers, so that scores tie and IoUs land exactly on thresholds."""
    low = rng.integers(-3, 4 + count**0.5, (count, 2))
    boxes = np.hstack([low, low + rng.integers(0, 6, (count, 2))])
    return boxes.astype(np.float32), (rng.integers(-4, 12, count) / 8).astype(np.float32)


def hostile(rng, count):
    """Ordinary boxes and scores, with every sort of odd value among them."""
    boxes, scores = workloads.clustered(count, rng.integers(1000))
    odd = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1e-40, -1e-40, 3e38, -3e38, 2e-38, 1e19, -1e19])
    for array in (boxes, scores):
        where = rng.random(array.shape) < 0.05
        array[where] = rng.choice(odd, where.sum())
    return boxes, scores


def multiscale(rng, count):
    """Near copies of boxes of every size and shape, near and far from the origin."""
    originals = count // 2 + 1
    sizes = 2 ** (rng.uniform(-14, 14, (originals, 1)) + rng.normal(0, 1.5, (originals, 2)))
    low = sizes * rng.normal(0, 1, (originals, 2)) * 2 ** rng.uniform(3, 24, (originals, 1))
    source = rng.integers(originals, size=count)
    boxes = np.hstack([low, low + sizes])[source] + rng.normal(0, 0.15, (count, 4)) * np.tile(sizes[source], 2)
    return boxes.astype(np.float32), rng.normal(0, 5, count).astype(np.float32)


def random_bits(rng, count):
    bits = rng.integers(2**32, size=(count, 5), dtype=np.uint32).view(np.float32)
    return bits[:, :4], bits[:, 4]


SCENES = {
    "lattice": lattice,
    "hostile": hostile,
    "multiscale": multiscale,
    "random_bits": random_bits,
    "clustered": lambda rng, count: workloads.clustered(count, rng.integers(1000)),
    "scattered": lambda rng, count: workloads.scattered(count, rng.integers(1000)),
}


@functools.cache
def trial(scene, count, seed, **limits):
    """Arguments to `nms`, and the rows that it must keep. Only values vary with the seed, so nothing recompiles."""
    rng = np.random.default_rng([count, seed])
    boxes, scores = SCENES[scene](rng, count)
    options = {
        "iou_threshold": [0.5, 0.25, 0.7, 0.0, 1 / 3, 0.05, 0.95][seed % 7],
        "classes": rng.integers(rng.choice([1, 3]), size=count),
        "valid": rng.random(count) < rng.choice([0.9, 1]),
        "score_threshold": rng.choice([-np.inf, -np.inf, 0.0, 0.01]),
        **limits,
    }
    return {"boxes": boxes, "scores": scores, **options}, boxes_reference.nms(boxes, scores, **options)


def check(implementation, *args, **limits):
    arguments, expected = trial(*args, **limits)
    assert kept_rows(jaxops.nms(**arguments, implementation=implementation)) == expected, args


@pytest.mark.parametrize("count", [1, 2, 31, 32, 33, 63, 65, 128, 129, 255, 256, 257, 513, 1023, 1025])
def test_sizes_around_small_tiles(count, implementation):
    for seed, scene in enumerate(SCENES):
        check(implementation, scene, count, seed + count)


@pytest.mark.parametrize("count", [2047, 2049, 4095, 4096, 4097, 5119, 5121, 8193])
def test_sizes_around_large_tiles(count, kernel):
    for seed, scene in enumerate(["lattice", "clustered", "hostile"]):
        check(kernel, scene, count, seed + count)


@pytest.mark.parametrize("scene", SCENES)
def test_spatial_index(scene, kernel):
    for seed in range(7) if scene == "multiscale" else range(0, 7, 3):
        check(kernel, scene, 24_000, seed)


def test_scores_that_mislead_the_sample(kernel):
    """The best scores sit exactly where the CPU kernel samples, so its batches fall far short."""
    step, draws = 256, np.arange(4096, dtype=np.uint64)
    boxes, scores = workloads.scattered(step * len(draws))
    scores[draws * step + (draws * 0x9E3779B9 % 2**32 * step >> 32)] += 1
    found = jaxops.nms(boxes, scores, top_k=3000, implementation=kernel)
    assert kept_rows(found) == boxes_reference.nms(boxes, scores, top_k=3000)


@pytest.mark.parametrize("threshold", [0.2, 0.4])
def test_very_many_survivors(threshold, kernel):
    """Copies of one scene, too far apart to meet, so that the reference need only do one."""
    boxes, scores = workloads.scattered(3000)
    boxes, copies = np.round(boxes), 70
    offsets = np.repeat(np.arange(copies, dtype=np.float32) * 2048, len(boxes))[:, None]
    kept = np.tile(np.isin(np.arange(len(boxes)), boxes_reference.nms(boxes, scores, threshold)), copies)
    boxes, scores = np.tile(boxes, (copies, 1)) + offsets, np.tile(scores, copies)
    ranked = np.argsort(-scores, kind="stable")
    assert kept_rows(jaxops.nms(boxes, scores, threshold, implementation=kernel)) == ranked[kept[ranked]].tolist()


@pytest.mark.parametrize(
    ("count", "top_k", "max_output"),
    [
        (300, 17, None),
        (300, 40, 90),
        (3000, None, 7),
        (9000, 1, None),
        (9000, 2400, 300),
        (20_000, None, 600),
        (300_000, 700, None),
    ],
)
def test_limits(count, top_k, max_output, implementation):
    for seed, scene in enumerate(["lattice", "hostile", "clustered", "random_bits"]):
        check(implementation, scene, count, seed, top_k=top_k, max_output=max_output)


@pytest.mark.parametrize("order", ["random", "ascending", "descending", "equal", "periodic"])
@pytest.mark.parametrize("max_output", [40, 3000])
def test_survivors_spread_over_many_batches(order, max_output, kernel):
    """Most boxes are copies, so the ranking must go on to the last candidate to fill the output."""
    count, rng = 150_000, np.random.default_rng(0)
    scores = {
        "random": rng.random(count),
        "ascending": np.arange(count),
        "descending": -np.arange(count),
        "equal": np.ones(count),
        "periodic": np.arange(count) % 64,
    }[order].astype(np.float32)
    ranked = np.argsort(-scores, kind="stable")
    step = count // (max_output - 3) + 1
    boxes = np.empty((count, 4), np.float32)
    boxes[ranked] = (np.arange(count) // step * 2)[:, None] + np.array([0, 0, 1, 1])
    assert kept_rows(jaxops.nms(boxes, scores, max_output=max_output, implementation=kernel)) == ranked[::step].tolist()


@pytest.mark.parametrize(
    ("images", "count"),
    [
        (2, 5000),
        (3, 700),
        (9, 5000),
        (40, 700),
        (150, 200),
        (1200, 40),
        (1500, 300),
        (4500, 300),
        (1100, 2100),
        (70_000, 3),
    ],
)
def test_batches_of_every_size(images, count, kernel):
    trials = [trial(scene, count, seed) for seed, scene in enumerate(["scattered", "lattice", "hostile"])]
    picks = np.arange(images) % len(trials)
    batch = {name: np.stack([arguments[name] for arguments, _ in trials])[picks] for name in trials[0][0]}
    expected = np.array([kept + [-1] * (count - len(kept)) for _, kept in trials])[picks]
    np.testing.assert_array_equal(jaxops.nms(**batch, implementation=kernel).indices, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_thresholds_one_rounding_step_from_the_iou(dtype, implementation, x64):
    rng = np.random.default_rng(0)
    low = rng.random((4000, 2, 2)).astype(dtype)
    high = low + 1 + 2 ** rng.uniform(-4, 8, low.shape).astype(dtype)
    common = (high.min(1) - low.max(1)).prod(1)
    iou = common / ((high - low).prod(2).sum(1) - common)
    boxes, scores = np.concatenate([low, high], 2), np.ones((len(low), 2), dtype)
    for threshold, count in [(np.nextafter(iou, dtype(0)), 1), (iou, 2), (np.nextafter(iou, dtype(1)), 2)]:
        np.testing.assert_array_equal(jaxops.nms(boxes, scores, threshold, implementation=implementation).count, count)


@pytest.mark.parametrize(
    ("box_dtype", "score_dtype"),
    [
        ("float16", "bfloat16"),
        ("bfloat16", "float16"),
        ("float64", "float64"),
        ("float32", "float64"),
        ("float64", "float16"),
        ("int32", "float32"),
    ],
)
def test_dtypes(box_dtype, score_dtype, implementation, x64):
    rng = np.random.default_rng(1)
    for count, options in [(7001, {"top_k": 900}), (12_000 if implementation == "native" else 600, {})]:
        boxes, scores = workloads.scattered(count)
        # Only float64 can tell these scores apart.
        scores = (np.round(scores, 2) - 0.2 + rng.random(count) * 1e-12).astype(jnp.dtype(score_dtype))
        boxes = (boxes + rng.random(boxes.shape) * 1e-5).astype(jnp.dtype(box_dtype))
        found = jaxops.nms(boxes, scores, 0.3, **options, implementation=implementation)
        assert kept_rows(found) == boxes_reference.nms(boxes, scores, 0.3, **options)
        assert (found.boxes.dtype, found.scores.dtype, found.indices.dtype) == (boxes.dtype, scores.dtype, np.int32)


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 1e11), (1e100, 0), (1e-100, 0)])
def test_float64_beyond_float32(scale, offset, kernel, x64):
    boxes, scores = workloads.scattered(3000)
    boxes = boxes.astype(np.float64) * scale + offset
    assert kept_rows(jaxops.nms(boxes, scores, 0.3, implementation=kernel)) == boxes_reference.nms(boxes, scores, 0.3)


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize(
    ("anchors", "classes", "options"),
    [
        (50, 1, {"max_output": 60}),
        (333, 7, {"max_output": 200, "class_agnostic": True}),
        (1001, 21, {"max_output": 100, "score_threshold": 0.001, "top_k": 500}),
    ],
)
def test_multiclass(per_class, anchors, classes, options, implementation):
    rng = np.random.default_rng(2)
    boxes, scores = workloads.detector_batch(3, anchors, classes)
    scores = np.round(scores, 2)
    if per_class:
        boxes = (boxes[:, :, None] + rng.normal(0, 3, (*scores.shape, 4))).astype(np.float32)
    valid = rng.random((3, anchors)) < 0.8
    found = jax.device_get(jaxops.multiclass_nms(boxes, scores, valid=valid, **options, implementation=implementation))
    for i, count in enumerate(found.count):
        rows, labels = np.transpose(boxes_reference.multiclass_nms(boxes[i], scores[i], valid=valid[i], **options))
        padding = options["max_output"] - count
        assert found.indices[i].tolist() == [*rows, *[-1] * padding]
        assert found.classes[i].tolist() == [*labels, *[-1] * padding]
        assert found.scores[i].tolist() == [*scores[i, rows, labels], *[0] * padding]
        np.testing.assert_array_equal(found.boxes[i, :count], boxes[i, rows, labels] if per_class else boxes[i, rows])


def test_a_million_boxes_need_little_scratch(implementation):
    specs = jax.ShapeDtypeStruct((10**6, 4), np.float32), jax.ShapeDtypeStruct((10**6,), np.float32)
    compiled = jax.jit(functools.partial(jaxops.nms, implementation=implementation)).lower(*specs).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 256 * 2**20


def test_real_detector_output(implementation):
    data = np.load(pathlib.Path(__file__).parents[1] / "examples/data/owlvit_raw.npz")
    options = {"max_output": 100, "score_threshold": 0.002}
    function = functools.partial(jaxops.multiclass_nms, iou_threshold=0.3, implementation=implementation, **options)
    found = jax.device_get(jax.jit(jax.vmap(function))(data["boxes"], data["scores"]))
    for i, count in enumerate(found.count):
        pairs = list(zip(found.indices[i, :count], found.classes[i, :count], strict=True))
        assert pairs == boxes_reference.multiclass_nms(data["boxes"][i], data["scores"][i], 0.3, **options)


@pytest.mark.peers
@pytest.mark.parametrize("scene", [workloads.clustered, workloads.scattered])
def test_against_torchvision(scene, implementation):
    ops, torch = pytest.importorskip("torchvision.ops"), pytest.importorskip("torch")
    boxes, scores = scene(3000, seed=5)
    for threshold in (0.25, 0.5, 0.75):  # Exact in float32, as torchvision compares in float64.
        expected = ops.nms(torch.from_numpy(boxes), torch.from_numpy(scores), threshold).tolist()
        assert kept_rows(jaxops.nms(boxes, scores, threshold, implementation=implementation)) == expected
