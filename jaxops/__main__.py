"""`python -m jaxops` prints the build, and runs one kernel on each device."""

import sys

import jax
import numpy as np

import jaxops


def _check(device: jax.Device) -> bool:
    boxes = np.array([[0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]], np.float32)
    scores = np.array([0.8, 0.9, 0.7], np.float32)
    kept = jaxops.nms(*jax.device_put((boxes, scores), device)).indices.tolist()
    correct = kept == [1, 2, -1]
    print(f"{device} ({device.device_kind}): NMS {'works' if correct else f'gave the wrong result {kept}'}")
    return correct


def main() -> int:
    info = jaxops.build_info()
    print(f"jaxops {info.version} on jax {jax.__version__}")
    print(f"CPU instruction set: {info.cpu_isa}")
    print(f"CUDA architectures: {', '.join(map(str, info.cuda_architectures)) or 'none (built without CUDA)'}")
    devices = jax.local_devices()
    if jax.default_backend() != "cpu" and "cpu" in (jax.config.values["jax_platforms"] or "cpu"):
        devices += jax.local_devices(backend="cpu")
    results = [_check(device) for device in devices]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
