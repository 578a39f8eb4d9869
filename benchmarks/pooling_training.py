"""A whole training step of a small CNN, where an opaque call could cost layout changes and fusions around it."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from harness import HEADLINE, Contender, cpu_share, installed, ours

_IMAGES, _WIDTHS, _CLASSES = (256, 64, 64, 3), (3, 32, 64, 128), 10


def _step(pool: Callable[..., jax.Array], parameters: Any, images: jax.Array, labels: jax.Array) -> Any:
    """Three times convolution, ReLU and 3x3 max pooling of stride 2, then a linear classifier, and a step of SGD."""

    def loss(parameters: Any) -> jax.Array:
        *layers, classifier = jax.tree.map(lambda x: x.astype(images.dtype), parameters)
        x = images
        for weights, bias in layers:
            x = pool(jaxops.conv(x, weights, bias, padding="SAME"), (3, 3), (2, 2), "SAME")
        logits = (x.mean((1, 2)) @ classifier).astype(np.float32)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    return jax.tree.map(lambda x, gradient: x - 0.1 * gradient, parameters, jax.grad(loss)(parameters))


def contenders(dtype: Any, device: jax.Device) -> Iterator[Contender]:
    rng, shape = np.random.default_rng(0), cpu_share(_IMAGES, device)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    layers = [(normal(3, 3, a, b) / (3 * a**0.5), normal(b) / 10) for a, b in itertools.pairwise(_WIDTHS)]
    parameters = [*layers, normal(_WIDTHS[-1], _CLASSES) / 10]
    inputs = jax.device_put((parameters, normal(*shape).astype(dtype), rng.integers(_CLASSES, size=shape[0])), device)

    def first_update(updated: Any) -> np.ndarray:
        return np.asarray(updated[0][0]) - layers[0][0]

    def after_relu(pool: Callable[..., jax.Array]) -> Callable[..., Any]:
        return jax.jit(functools.partial(_step, lambda x, *window: pool(jax.nn.relu(x), *window)))

    yield ours(HEADLINE, after_relu(jaxops.max_pool), inputs, first_update)
    fused = jax.jit(functools.partial(_step, functools.partial(jaxops.max_pool, relu=True)))
    yield ours("relu=True", fused, inputs, first_update)
    if installed("flax"):
        from flax import linen

        step = after_relu(linen.max_pool)
        yield Contender("Flax", lambda: step(*inputs), first_update, is_peer=True)
