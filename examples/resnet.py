"""timm's ResNet-18 in JAX, from bytes to logits."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

import jaxops

Layers = dict[str, tuple[Any, Any]]  # Weights and a bias, by timm's name for each layer.

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIDE, RESIZED = 224, 235  # It sees the middle 224 pixels of a photo whose shorter side is 235.
LONGEST = 4  # In shorter sides. The rest of a panorama is not worth resizing.


def from_timm(state: Mapping[str, np.ndarray]) -> Layers:
    """Puts the channels last, and folds each batch norm into the convolution before it."""
    layers = {"fc": (state["fc.weight"].T, state["fc.bias"])}
    for name in (key.removesuffix(".weight") for key, x in state.items() if x.ndim == 4):
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        gain = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + 1e-5)
        bias = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * gain
        layers[name] = state[f"{name}.weight"].transpose(2, 3, 1, 0) * gain, bias
    return layers


def prepare(photos: jax.Array, dtype: Any = np.float32, ops: Any = jaxops) -> jax.Array:
    """timm's transform of uint8 RGB photos (..., H, W, 3)."""
    whole = photos.shape[-3:-1]
    height, width = (min(side, LONGEST * min(whole)) for side in whole)
    top, left = (whole[0] - height) // 2, (whole[1] - width) // 2
    size = [math.floor(RESIZED * side / min(whole)) for side in (height, width)]
    crop = None if (height, width) == whole else (left, top, left + width, top + height)
    x = ops.preprocess(photos, size, crop=crop, mean=MEAN, std=STD, method="cubic", dtype=dtype)
    top, left = (round((side - SIDE) / 2) for side in size)
    return x[..., top : top + SIDE, left : left + SIDE, :]


def logits(layers: Layers, x: jax.Array, ops: Any = jaxops) -> jax.Array:
    """Of prepared images, in their dtype."""

    def conv(name: str, x: jax.Array, stride: int = 1) -> jax.Array:
        weights, bias = (part.astype(x.dtype) for part in layers[name])
        return ops.conv(x, weights, bias, stride, len(weights) // 2)

    x = ops.max_pool(conv("conv1", x, 2), 3, 2, 1, relu=True)
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        shrinks = f"{block}.downsample.0" in layers
        change = conv(f"{block}.conv2", jax.nn.relu(conv(f"{block}.conv1", x, 1 + shrinks)))
        x = jax.nn.relu(change + (conv(f"{block}.downsample.0", x, 2) if shrinks else x))
    weights, bias = (part.astype(x.dtype) for part in layers["fc"])
    features = ops.adaptive_avg_pool(x, 1)[..., 0, 0, :]
    return features @ weights + jax.lax.broadcast(bias, features.shape[:-1])
