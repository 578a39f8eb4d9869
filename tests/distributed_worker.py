"""One of the processes of test_distributed.py. Its arguments are the coordinator, the count and its own number."""

import functools
import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxops


def step(photos, crops, boxes, scores):
    x = jaxops.preprocess(photos, (24, 20), crop=crops, mean=(0.4, 0.5, 0.6), std=0.2)
    gradient = jax.vjp(lambda x: jaxops.max_pool(x, 3, 2, "SAME"), x)[1](x[:, ::2, ::2])
    return x, gradient, jaxops.nms(boxes, scores, 0.4, max_output=30)


def assert_same_shard(found, expected):
    assert not found.is_fully_replicated
    for shard in found.addressable_shards:
        np.testing.assert_array_equal(shard.data, np.asarray(expected)[shard.index])


def main(coordinator, count, number):
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(coordinator, count, number)
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 30, (8, 200, 2))
    boxes = np.concatenate([corners, corners + rng.integers(5, 20, corners.shape)], -1).astype(np.int32)
    whole = rng.integers(0, 256, (8, 40, 50, 3), np.uint8), boxes[:, 0], boxes, rng.random((8, 200), np.float32)
    expected = jax.jit(step)(*whole)

    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((2 * count,), ("data",), (kind,))
        join = functools.partial(jax.make_array_from_process_local_data, NamedSharding(mesh, PartitionSpec("data")))
        inputs = [join(np.split(x, count)[number]) for x in whole]
        assert not inputs[0].is_fully_addressable
        with jax.set_mesh(mesh):
            compiled = jax.jit(step).lower(*inputs).compile()
            for found in (compiled(*inputs), step(*inputs)):
                jax.tree.map(assert_same_shard, found, expected)
        text = compiled.as_text()
        assert not re.search("all-gather|all-reduce|all-to-all|collective-permute", text)
        assert set(re.findall(r'target="jaxops_(\w+)_v', text)) == {"resample", "pool", "nms"}
        print(f"{kind.name} agrees")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
