"""Pooling as users would write it without jaxops."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from harness import Contender, installed, to_torch, with_gradient


@dataclasses.dataclass(frozen=True)
class Job:
    """One case. With a `stride`, it pools square windows of `size`. Without, it pools adaptively to that size."""

    kind: str  # "max", "avg" or "unpool", which undoes the pooling of an input of `shape`.
    shape: tuple[int, ...]  # Images, spatial axes, channels.
    size: int
    stride: int | None = None
    dtype: Any = np.float32
    channels_first: bool = False
    gradient: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    @property
    def padding(self) -> int:
        return (self.size - 1) // 2

    @functools.cached_property
    def inputs(self) -> tuple[np.ndarray, ...]:
        """The feature maps, then any indices."""
        count, *cells, channels = self.shape
        positions = [side // self.stride for side in cells] if self.kind == "unpool" else cells
        rng = np.random.default_rng(0)
        arrays = [rng.standard_normal((min(count, 8), *positions, channels), np.float32).astype(self.dtype)]
        if self.kind == "unpool":
            starts = np.indices(arrays[0].shape)[1:-1] * self.stride
            arrays.append(np.ravel_multi_index(starts + rng.integers(self.size, size=starts.shape), cells).astype("i4"))
        moved = [np.moveaxis(x, -1, 1) if self.channels_first else x for x in arrays]
        return tuple(np.ascontiguousarray(x[np.arange(count) % len(x)]) for x in moved)

    def program(self, function: Callable[..., jax.Array]) -> Callable[..., Any]:
        """`function`, jitted with any gradient."""
        return jax.jit(with_gradient(function, 1) if self.gradient else function)


def sample(result: Any) -> np.ndarray:
    """The first image of a result, or of its gradient, to compare."""
    return np.asarray((result[0] if isinstance(result, tuple) else result)[0], np.float32)


def plain_jax(job: Job, x: jax.Array, *indices: jax.Array) -> jax.Array:
    """Fixed windows are the `reduce_window` that Flax calls."""
    axes = range(1 + job.channels_first, 1 + job.channels_first + job.rank)
    if job.kind == "unpool":
        count, *sides, channels = job.shape
        cells = lax.collapse(*indices, axes.start, axes.stop)
        where = list(jnp.indices(cells.shape, sparse=True))
        where[axes.start] = cells
        shape = (count, channels, *sides) if job.channels_first else job.shape
        zeros = lax.collapse(jnp.zeros(shape, x.dtype), axes.start, axes.stop)
        return zeros.at[*where].set(x.reshape(cells.shape), unique_indices=True).reshape(shape)
    reduce = jnp.max if job.kind == "max" else jnp.mean
    if job.stride is None and job.size == 1:
        return reduce(x, axes, keepdims=True)
    if job.stride is None:
        for axis in axes:
            cells = x.shape[axis]
            bins = [(i * cells // job.size, -(-(i + 1) * cells // job.size)) for i in range(job.size)]
            x = jnp.stack([reduce(lax.slice_in_dim(x, *bounds, axis=axis), axis) for bounds in bins], axis)
        return x

    def spatially(value: Any, elsewhere: Any) -> list[Any]:
        return [value if axis in axes else elsewhere for axis in range(x.ndim)]

    window = spatially(job.size, 1), spatially(job.stride, 1), spatially((job.padding,) * 2, (0, 0))
    if job.kind == "max":
        return lax.reduce_window(x, -jnp.inf, lax.max, *window)
    return lax.reduce_window(x, 0.0, lax.add, *window) / job.size**job.rank


def _torch(job: Job, device: jax.Device) -> Contender:
    import torch
    from torch.nn import functional

    on_gpu = device.platform != "cpu"
    tensors = [to_torch(x.astype(np.int64) if x.dtype == np.int32 else x, device) for x in job.inputs]
    # Channels that were last still are in memory, which is its fast layout.
    x, *indices = (y if job.channels_first else y.movedim(-1, 1) for y in tensors)
    x.requires_grad_(job.gradient)
    if job.kind == "unpool":
        name, arguments = "max_unpool", (*indices, job.size, job.stride)
    elif job.stride is None:
        name, arguments = f"adaptive_{job.kind}_pool", (job.size,)
    else:
        name, arguments = f"{job.kind}_pool", (job.size, job.stride, job.padding)
    function = getattr(functional, f"{name}{job.rank}d")

    def call() -> torch.Tensor:
        result = function(x, *arguments)
        return torch.autograd.grad(result, x, result.detach())[0] if job.gradient else result

    def answer(result: torch.Tensor) -> np.ndarray:
        return (result if job.channels_first else result.movedim(1, -1))[0].float().cpu().numpy()

    # On a GPU, its gradient of a padded average is wrong with channels last: it differs from that with channels first.
    is_faulty = on_gpu and job.kind == "avg" and job.gradient and job.stride and job.padding and not job.channels_first
    return Contender(
        "PyTorch", call, None if is_faulty else answer, is_peer=True, wait=lambda _: on_gpu and torch.cuda.synchronize()
    )


def _onnx_runtime(job: Job) -> Contender:
    """It has one layout, so it gets channels first whatever the case's."""
    import onnxruntime
    from onnx import TensorProto, helper

    x = job.inputs[0] if job.channels_first else np.ascontiguousarray(np.moveaxis(job.inputs[0], -1, 1))
    node = helper.make_node(
        "MaxPool" if job.kind == "max" else "AveragePool",
        ["x"],
        ["y"],
        kernel_shape=[job.size] * job.rank,
        strides=[job.stride] * job.rank,
        pads=[job.padding] * 2 * job.rank,
        **({} if job.kind == "max" else {"count_include_pad": 1}),
    )
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in (("x", x.shape), ("y", None))
    ]
    model = helper.make_model(
        helper.make_graph([node], "pool", *ends), opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    )
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return Contender(
        "ONNX Runtime",
        lambda: session.run(None, {"x": x})[0],
        lambda result: result[0] if job.channels_first else np.moveaxis(result[0], 0, -1),
        is_peer=True,
    )


def peers(job: Job, device: jax.Device, inputs: Any) -> Iterator[Contender]:
    program = job.program(functools.partial(plain_jax, job))
    yield Contender("plain JAX", lambda: program(*inputs), sample, is_peer=True)
    if installed("torch"):
        yield _torch(job, device)
    is_plain_forward = job.stride and job.kind != "unpool" and job.dtype == np.float32 and not job.gradient
    if device.platform == "cpu" and is_plain_forward and installed("onnx", "onnxruntime"):
        yield _onnx_runtime(job)
