"""RoI align under JAX's transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxops
import workloads

RNG = np.random.default_rng(0)
FINE, COARSE = (RNG.normal(size=(3, side, side + 1, 32)).astype(np.float32) for side in (8, 4))
BOXES = np.stack([workloads.clustered(6, seed, extent=32.0)[0] for seed in range(3)])
assert_close = functools.partial(np.testing.assert_allclose, atol=1e-4)


def align(fine, coarse, boxes, **options):
    return jaxops.multiscale_roi_align(
        [fine, coarse], boxes, (2, 3), spatial_scales=(1 / 4, 1 / 8), canonical_size=10, **options
    )


def gradients(function, *inputs):
    return jax.grad(lambda *x: (function(*x) ** 2).sum(), (0, 1))(*inputs)


@pytest.mark.parametrize("axes", [(0, 0, 0), (None, None, 0), (0, 0, None), (0, None, None), (None, 0, 0)])
@pytest.mark.parametrize("ratio", [0, 2])
def test_vmap(ratio, axes, implementation):
    one = functools.partial(align, sampling_ratio=ratio, implementation=implementation)
    inputs = [x[0] if axis is None else x for x, axis in zip((FINE, COARSE, BOXES), axes, strict=True)]
    items = [[x if axis is None else x[i] for x, axis in zip(inputs, axes, strict=True)] for i in range(3)]
    assert_close(jax.vmap(one, axes)(*inputs), [one(*item) for item in items])

    each = [np.stack(part) for part in zip(*(gradients(one, *item) for item in items), strict=True)]
    inside, outside = (
        jax.vmap(functools.partial(gradients, one), axes)(*inputs),
        gradients(jax.vmap(one, axes), *inputs),
    )
    for level in 0, 1:
        assert_close(inside[level], each[level])
        assert_close(outside[level], each[level].sum(0) if axes[level] is None else each[level])


def test_batch_axes_broadcast(implementation):
    one = functools.partial(align, implementation=implementation)
    found = one(FINE[:, None], COARSE[:, None], BOXES[:2], valid=np.arange(6) != 4)
    expected = np.array([[one(FINE[i], COARSE[i], BOXES[j]) for j in range(2)] for i in range(3)])
    assert_close(found, expected * (np.arange(6) != 4)[:, None, None, None])
    valid = np.eye(3, 6, dtype=bool)
    assert_close(one(FINE, COARSE, BOXES[0], valid=valid), expected[:, 0] * valid[..., None, None, None])


def test_nested_vmap_is_one_call_with_no_copy_of_shared_maps(kernel):
    nested = jax.vmap(jax.vmap(functools.partial(align, implementation=kernel), (None, None, 0)), (0, 0, None))
    text = jax.jit(functools.partial(gradients, nested)).lower(FINE, COARSE, BOXES[:2]).as_text()
    assert text.count("@jaxops_roi_align_v1") == 2
    assert "3x2x8x9x32" not in text
    assert "while" not in text


@pytest.mark.parametrize("ratio", [0, 2])
def test_derivatives_to_second_order(ratio, implementation, x64):
    def function(fine, coarse):
        return jnp.sin(align(fine, coarse, BOXES[0], sampling_ratio=ratio, implementation=implementation))

    check_grads(jax.jit(function), [x[0, ..., :2].astype(np.float64) for x in (FINE, COARSE)], order=2)


def test_one_level_alone_can_have_a_derivative(implementation):
    one = functools.partial(align, implementation=implementation)
    tangent = jax.jvp(lambda x: one(FINE, x, BOXES), (COARSE,), (COARSE,))[1]
    assert_close(tangent, one(0 * FINE, COARSE, BOXES))
    to_coarse, to_boxes = jax.grad(lambda *x: (one(*x) ** 2).sum(), (1, 2))(FINE, COARSE, BOXES)
    assert to_coarse.any()
    assert_close(to_coarse, gradients(one, FINE, COARSE, BOXES)[1])
    assert not to_boxes.any()


def test_scan_checkpoint_and_no_jit(implementation):
    one = functools.partial(align, implementation=implementation)
    expected = gradients(one, FINE, COARSE, BOXES)
    scanned = gradients(lambda *x: jax.lax.map(lambda item: jax.checkpoint(one)(*item), x), FINE, COARSE, BOXES)
    with jax.disable_jit():
        stepped = gradients(one, FINE, COARSE, BOXES)
    for found in scanned, stepped:
        jax.tree.map(assert_close, found, expected)


def test_the_gradient_saves_only_the_boxes():
    _, backward = jax.vjp(lambda *levels: align(*levels, BOXES), FINE, COARSE)
    assert sum(x.size for x in jax.tree.leaves(backward)) == BOXES.size
