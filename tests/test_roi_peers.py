"""RoI align, the box helpers and a whole proposal path against torchvision."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
import workloads

pytestmark = pytest.mark.peers
torch = pytest.importorskip("torch")
ops = pytest.importorskip("torchvision.ops")
BoxCoder = pytest.importorskip("torchvision.models.detection._utils").BoxCoder

SCALES = (1 / 4, 1 / 8, 1 / 16, 1 / 32)


def compare(ours, theirs, *inputs, tolerance=1e-5):
    """Values, and gradients in all `inputs`."""
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    expected = theirs(*tensors)
    cotangent = np.random.default_rng(0).normal(size=expected.shape).astype(np.float32)
    found, backward = jax.vjp(ours, *inputs)
    wanted = expected.detach(), *torch.autograd.grad(expected, tensors, torch.tensor(cotangent))
    for a, b in zip((found, *backward(cotangent)), wanted, strict=True):
        np.testing.assert_allclose(a, b.numpy(), rtol=tolerance, atol=tolerance * b.abs().max().item())


@pytest.mark.parametrize("ratio", [0, 1, 2, 3])
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("channels", [3, 32])
def test_roi_align(channels, aligned, ratio, implementation):
    features = np.random.default_rng(ratio).normal(size=(2, channels, 19, 23)).astype(np.float32)
    boxes = np.stack([workloads.clustered(60, seed, extent=96.0)[0] for seed in range(2)])
    boxes[:, ::2] = boxes[:, ::2].round()
    options = {"output_size": (7, 5), "spatial_scale": 0.25, "sampling_ratio": ratio, "aligned": aligned}
    compare(
        lambda x: jaxops.roi_align(x, boxes, **options, channel_axis=1, implementation=implementation),
        lambda x: ops.roi_align(x, list(torch.tensor(boxes)), **options).unflatten(0, (2, -1)),
        features,
    )


def pyramid(rng, images, channels):
    return [rng.normal(size=(images, channels, int(640 * s), int(768 * s))).astype(np.float32) for s in SCALES]


def pool_with_torchvision(levels, boxes, ratio=2):
    maps = {str(i): x for i, x in enumerate(levels)}
    return ops.MultiScaleRoIAlign(list(maps), 7, ratio)(maps, boxes, [(640, 768)] * len(boxes))


@pytest.mark.parametrize("ratio", [0, 2])
def test_multiscale_roi_align(ratio, implementation):
    boxes = np.stack([workloads.clustered(80, seed)[0] for seed in range(2)])
    options = {"sampling_ratio": ratio, "aligned": False, "channel_axis": -3, "implementation": implementation}
    compare(
        lambda *levels: jaxops.multiscale_roi_align(levels, boxes, 7, spatial_scales=SCALES, **options),
        lambda *levels: pool_with_torchvision(levels, list(torch.tensor(boxes)), ratio).unflatten(0, (2, -1)),
        *pyramid(np.random.default_rng(0), 2, 2),
    )


A, B = workloads.clustered(50, 0, 3)[0], workloads.clustered(70, 0, 3)[0][::-1].copy()


@pytest.mark.parametrize(
    ("kind", "name"),
    [("iou", "box_iou"), ("giou", "generalized_box_iou"), ("diou", "distance_box_iou"), ("ciou", "complete_box_iou")],
)
def test_box_iou(kind, name):
    compare(functools.partial(jaxops.box_iou, kind=kind), getattr(ops, name), A, B)


@pytest.mark.parametrize("old", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("new", ["xyxy", "xywh", "cxcywh"])
def test_box_convert(old, new):
    compare(lambda x: jaxops.box_convert(x, old, new), lambda x: ops.box_convert(x, old, new), A)


def test_box_clip():
    compare(lambda x: jaxops.box_clip(x, (500, 700)), lambda x: ops.clip_boxes_to_image(x, (500, 700)), A)


@pytest.mark.parametrize("weights", [(1, 1, 1, 1), (10, 8, 5, 4)])
def test_box_coding(weights):
    coder = BoxCoder(weights)
    compare(functools.partial(jaxops.box_encode, weights=weights), coder.encode_single, A, B[:50])
    deltas = np.random.default_rng(0).normal(0, 3, A.shape).astype(np.float32)
    compare(functools.partial(jaxops.box_decode, weights=weights), coder.decode_single, deltas, A)


def test_proposals_of_a_two_stage_detector(implementation):
    rng, count = np.random.default_rng(0), 100
    levels, sizes = pyramid(rng, 3, 4), np.array([[640, 768], [480, 700], [90, 130]])
    centres = [(np.indices((int(768 * s), int(640 * s)))[:, ::4, ::4].reshape(2, -1).T + 0.5) / s for s in SCALES]
    anchors = np.float32(
        np.concatenate([np.hstack([c - 8 / s, c + 8 / s]) for c, s in zip(centres, SCALES, strict=True)])
    )
    level_of = np.repeat(np.arange(4, dtype=np.int32), [len(c) for c in centres])
    deltas = rng.normal(0, 0.3, (3, *anchors.shape)).astype(np.float32)
    scores = (rng.normal(size=deltas.shape[:2]) + level_of).astype(np.float32)

    @jax.jit
    @jax.vmap
    def propose(levels, deltas, scores, size):
        boxes = jaxops.box_clip(jaxops.box_decode(deltas, anchors), size)
        is_large = (jaxops.box_convert(boxes, "xyxy", "xywh")[:, 2:] >= 1).all(1)
        found = jaxops.nms(
            boxes, scores, 0.4, classes=level_of, valid=is_large, max_output=count, implementation=implementation
        )
        options = {"sampling_ratio": 2, "aligned": False, "channel_axis": 0, "implementation": implementation}
        return found, jaxops.multiscale_roi_align(
            levels, found.boxes, 7, spatial_scales=SCALES, valid=found.valid, **options
        )

    found, pooled = propose(levels, deltas, scores, sizes)
    assert found.count.min() < count == found.count.max()
    for i, kept in enumerate(found.count.tolist()):
        boxes = BoxCoder((1, 1, 1, 1)).decode_single(torch.tensor(deltas[i]), torch.tensor(anchors))
        boxes = ops.clip_boxes_to_image(boxes, sizes[i].tolist())
        rows = ops.remove_small_boxes(boxes, 1)
        rows = rows[ops.batched_nms(boxes[rows], torch.tensor(scores[i])[rows], torch.tensor(level_of)[rows], 0.4)][
            :count
        ]
        expected = pool_with_torchvision([torch.tensor(x[i : i + 1]) for x in levels], [boxes[rows]])
        assert found.indices[i, :kept].tolist() == rows.tolist()
        np.testing.assert_allclose(pooled[i, :kept], expected.numpy(), atol=2e-4)
        assert not jnp.any(pooled[i, kept:])
