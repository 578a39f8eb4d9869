"""The same values, indices and gradients as PyTorch and Flax, where they are installed."""

import jax
import numpy as np
import pytest

import jaxops
from pooling_reference import random_geometry, tied_values

pytestmark = pytest.mark.peers


def run(function, x, cotangent):
    found, backward = jax.vjp(function, x)
    return found, backward(cotangent)[0]


def assert_close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-5, atol=2e-5, strict=True), found, expected)


def to_torch(x):
    return pytest.importorskip("torch").tensor(np.moveaxis(x, -1, 1).copy())


def from_torch(x):
    return np.moveaxis(x.detach().numpy(), 1, -1)


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("seed", range(30))
def test_pytorch(seed, kind, kernel):
    functional, rng = pytest.importorskip("torch.nn.functional"), np.random.default_rng([seed, 1])
    while True:
        geometry = random_geometry(rng, symmetric=True)
        # PyTorch has no dilated average, and no 3-D one whose window exceeds the input.
        if kind == "max" or geometry.output_size:
            break
        if max(geometry.dilation) == 1 and np.less_equal(geometry.taps, geometry.cells).all():
            break
    x, cotangent = (tied_values(rng, shape, special=False) for shape in (geometry.shape, geometry.pooled_shape))
    tensor, name, options = to_torch(x).requires_grad_(), f"{kind}_pool{len(geometry.cells)}d", {}
    if kind == "avg" and not geometry.output_size:
        options["count_include_pad"] = seed % 2 == 0
    if geometry.output_size:
        name, arguments = f"adaptive_{name}", {"output_size": geometry.output_size}
    else:
        arguments = {"kernel_size": geometry.taps, "stride": geometry.strides, "ceil_mode": bool(geometry.ceil_mode)}
        arguments |= {"padding": [low for low, _ in geometry.padding]}
        arguments |= {"dilation": geometry.dilation} if kind == "max" else options
    expected = getattr(functional, name)(tensor, **arguments)
    expected.backward(to_torch(cotangent))
    found = run(lambda x: geometry.call(kind, x, implementation=kernel, **options), x, cotangent)
    assert_close(found, (from_torch(expected), from_torch(tensor.grad)))

    if kind == "max":
        best, indices = geometry.call(kind, x, return_indices=True, implementation=kernel)
        expected, expected_indices = getattr(functional, name)(tensor, **arguments, return_indices=True)
        np.testing.assert_array_equal(indices, from_torch(expected_indices))
        unpool = getattr(functional, f"max_unpool{len(geometry.cells)}d")
        # It checks the size against a window, so it gets one that fits.
        window = {"kernel_size": geometry.cells, "stride": 1000, "padding": [500 * (n - 1) for n in best.shape[1:-1]]}
        restored = from_torch(unpool(expected, expected_indices, **window))
        np.testing.assert_array_equal(jaxops.max_unpool(best, indices, geometry.cells, implementation=kernel), restored)


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("seed", range(16))
def test_flax(seed, name, kernel):
    theirs, rng = getattr(pytest.importorskip("flax.linen"), name), np.random.default_rng([seed, 2])
    rank = seed % 3 + 1
    shape = (*(2, 3)[: seed // 3 % 3], *rng.integers(4, 12, rank), rng.choice([1, 3, 16]))
    taps, strides = (tuple(rng.integers(1, high, rank).tolist()) for high in (5, 4))
    pairs = [tuple(rng.integers(size, size=2).tolist()) for size in taps]
    # Flax takes pairs with at most one batch axis.
    padding = ["VALID", "SAME", "SAME_LOWER", pairs if len(shape) <= rank + 2 else "same"][seed % 4]
    arguments = [taps, strides if seed % 5 else None, padding, *[rng.random() < 0.5] * (name == "avg_pool")]
    x = tied_values(rng, shape, special=False)
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        cotangent = tied_values(rng, theirs(x, *arguments).shape, special=False)
        expected = run(lambda x: theirs(x, *arguments), x, cotangent)
    assert_close(run(lambda x: getattr(jaxops, name)(x, *arguments, implementation=kernel), x, cotangent), expected)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("seed", range(9))
def test_conv(seed, planar):
    functional, rng = pytest.importorskip("torch.nn.functional"), np.random.default_rng([seed, 3])
    rank, groups = seed % 3 + 1, seed // 3 + 1
    taps, strides, padding, dilation = (rng.integers(low, low + 3, rank).tolist() for low in (1, 1, 0, 1))
    x, weights, bias = (
        rng.integers(-3, 4, shape).astype(np.float32)
        for shape in ((2, *rng.integers(7, 10, rank), 2 * groups), (3 * groups, *taps, 2), (1, 3 * groups))
    )
    convolve = getattr(functional, f"conv{rank}d")
    expected = convolve(to_torch(x), to_torch(weights), to_torch(bias)[0], strides, padding, dilation, groups)
    arrays = (np.moveaxis(x, -1, 1), np.moveaxis(weights, -1, 1)) if planar else (x, np.moveaxis(weights, 0, -1))
    options = {"dilation": dilation, "groups": groups, "channel_axis": 1 if planar else -1}
    found = jaxops.conv(*arrays, bias[0], strides, padding, **options)
    assert_close(found, expected.numpy() if planar else from_torch(expected))
