"""The ResNet-18 of the examples, from bytes to logits and as a training step, on jaxops and on plain JAX."""

import functools
import pathlib
import runpy
import types
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxops
import workloads
from harness import HEADLINE, Case, Contender, mean_difference, ours

resnet = types.SimpleNamespace(**runpy.run_path(str(pathlib.Path(__file__).parents[1] / "examples/resnet.py")))


class PlainJax:
    """The calls that the model makes, as Flax would make them."""

    @staticmethod
    def preprocess(x: jax.Array, size: Any, crop: None, mean: Any, std: Any, method: str, dtype: Any) -> jax.Array:
        x = jax.image.resize(x.astype(np.float32), (len(x), *size, 3), method).clip(0, 255)
        return ((x / 255 - np.float32(mean)) / np.float32(std)).astype(dtype)

    @staticmethod
    def conv(x: jax.Array, weights: jax.Array, bias: jax.Array, stride: int, padding: int) -> jax.Array:
        window = (stride, stride), [(padding, padding)] * 2
        return lax.conv_general_dilated(x, weights, *window, dimension_numbers=("NHWC", "HWIO", "NHWC")) + bias

    @staticmethod
    def max_pool(x: jax.Array, taps: int, stride: int, padding: int, relu: bool) -> jax.Array:
        window = (1, taps, taps, 1), (1, stride, stride, 1), [(0, 0), *[(padding, padding)] * 2, (0, 0)]
        return lax.reduce_window(jax.nn.relu(x) if relu else x, -jnp.inf, lax.max, *window)

    @staticmethod
    def adaptive_avg_pool(x: jax.Array, size: int) -> jax.Array:
        return x.mean((1, 2), keepdims=True)


def _random_layers() -> Any:
    """Of the real model's shapes, so that the benchmark needs no download."""
    shapes = {"conv1": (7, 7, 3, 64), "fc": (512, 1000)}
    for stage, (before, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        shapes |= {f"layer{stage}.{block}.conv{i}": (3, 3, width, width) for block in (0, 1) for i in (1, 2)}
        if before != width:
            shapes[f"layer{stage}.0.conv1"] = (3, 3, before, width)
            shapes[f"layer{stage}.0.downsample.0"] = (1, 1, before, width)
    rng = np.random.default_rng(0)
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return {name: (x * (x.shape[-1] / x.size) ** 0.5, np.zeros(x.shape[-1], np.float32)) for name, x in weights.items()}


def _classify(ops: Any, dtype: Any, layers: Any, photos: jax.Array) -> jax.Array:
    return resnet.logits(layers, resnet.prepare(photos, dtype, ops), ops).astype(np.float32)


def _train(ops: Any, dtype: Any, layers: Any, photos: jax.Array) -> Any:
    """A step of SGD on every layer, with the batch norms' statistics frozen."""

    def loss(layers: Any) -> jax.Array:
        return -jax.nn.log_softmax(_classify(ops, dtype, layers, photos)).diagonal().mean()

    return jax.tree.map(lambda x, gradient: x - 0.1 * gradient, layers, jax.grad(loss)(layers))


def _contenders(step: Any, dtype: Any, images: int, device: jax.Device) -> Iterator[Contender]:
    layers, images = _random_layers(), min(images, 8) if device.platform == "cpu" else images
    inputs = jax.device_put((layers, workloads.photos(images, 480, 640, 3)), device)

    def answer(result: Any) -> np.ndarray:
        return np.asarray(result["conv1"][0] - layers["conv1"][0] if step is _train else result)

    with_jaxops, plain = (jax.jit(functools.partial(step, ops, dtype)) for ops in (jaxops, PlainJax))
    yield ours(HEADLINE, with_jaxops, inputs, answer)
    yield Contender("plain JAX", lambda: plain(*inputs), answer, is_peer=True)


CASES = [
    Case(
        f"ResNet-18, {name}, {np.dtype(dtype)}",
        functools.partial(_contenders, step, dtype, images),
        mean_difference,
        0.03,
    )
    for name, step, images, dtypes in (
        ("logits", _classify, 256, (np.float32, jnp.bfloat16)),
        ("logits of one photo", _classify, 1, (np.float32,)),
        ("training step", _train, 256, (np.float32, jnp.bfloat16)),
    )
    for dtype in dtypes
]
