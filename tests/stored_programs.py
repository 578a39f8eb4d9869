"""Exports a program for each FFI target that has none in `stored/`. Later releases must go on running those files.

Run it on the oldest supported JAX, with a build that has the CUDA kernels. It needs no GPU, and replaces no file.
"""

import functools
import pathlib

import jax
import jax.numpy as jnp
import numpy as np

import jaxops

FOLDER = pathlib.Path(__file__).parent / "stored"


def both_ways(function, x):
    result, backward = jax.vjp(function, x)
    return result, backward(result)


def nms(boxes, scores, **options):
    rows, labels = jnp.concatenate([scores[:, :40], boxes[:, :40]], -1), boxes[..., 0].astype(int) % 3
    return (
        jaxops.nms(boxes, scores[..., 0], 0.9, **options).count,  # Keeps enough for the spatial index.
        jaxops.nms(boxes, scores[..., 0], classes=labels, valid=scores[..., 1] > 9, max_output=9, **options),
        jaxops.multiclass_nms(boxes, scores, max_output=9, top_k=500, **options),
        jaxops.box_nms(rows, id_index=0, **options),
    )


def soft_nms(boxes, scores, **options):
    labels = boxes[..., 0].astype(int) % 3
    return jaxops.soft_nms(boxes, scores[..., 0], classes=labels, valid=scores[..., 1] > 9, max_output=9, **options)


def roi_align(features, boxes, **options):
    many = jnp.tile(features, 24)
    pyramid = functools.partial(jaxops.multiscale_roi_align, spatial_scales=(1 / 16, 1 / 32), canonical_size=30)
    return (
        both_ways(lambda x: jaxops.roi_align(x, boxes[:, :3] / 16, 2, channel_axis=-3, **options), features),
        both_ways(lambda x: pyramid([x, x[:, ::2, ::2]], boxes[:, :3], 2, aligned=False, **options), many),
        jaxops.roi_align(many, boxes[:, :200], 7, spatial_scale=1 / 32, sampling_ratio=2, **options).mean((1, 4)),
    )


def normalize(images, **options):
    scale = functools.partial(jaxops.normalize, mean=(1, 2, 3), std=4, channel_axis=-3, **options)
    return both_ways(scale, jaxops.to_tensor(images, **options))


def resample(images, **options):
    crop = functools.partial(jaxops.preprocess, size=(5, 20), crop=[1, 2, 9, 8], flip=True, channels_first=True)
    return (
        jaxops.letterbox(images, (7, 7), method="lanczos3", **options),
        jaxops.resize(images, (4, 5), method="nearest", **options),
        both_ways(functools.partial(crop, **options), images.astype(np.float32)),
    )


def pool(features, **options):
    return [
        both_ways(functools.partial(function, **options), features)
        for function in (
            functools.partial(jaxops.max_pool, window_shape=3, strides=2, padding="SAME", relu=True),
            functools.partial(jaxops.avg_pool, window_shape=2, strides=2, padding=1, dilation=2, channel_axis=1),
            functools.partial(jaxops.adaptive_max_pool, output_size=(4, 3)),
        )
    ], jaxops.max_pool(features, 2, 2, **options)


def unpool(features, **options):
    return both_ways(lambda x: jaxops.max_unpool(x, features.astype(int), (5, 6), **options), features + 0.5)


def with_values(matrix, data):
    return jaxops.CSR(data, matrix.indices, matrix.indptr, matrix.shape)


def sparse_pool(matrix, **options):
    function = functools.partial(jaxops.sparse_max_pool, image_shape=(1, 2, 3), window_shape=2, strides=1, **options)
    return function(matrix), both_ways(lambda data: function(with_values(matrix, data)), matrix.data)


def slices(matrix, dense, starts, **options):
    return [
        both_ways(function, x.astype(dtype))
        for dtype in (np.float32, np.float16)
        for function, x in (
            (lambda x: jaxops.slice_matrix(x, starts, (2, 3), **options), dense),
            (lambda x: jaxops.take_rows(x, starts[:, 0], **options), dense),
            (lambda x: jaxops.slice_matrix(with_values(matrix, x), starts, (2, 3), **options), matrix.data),
            (lambda x: jaxops.take_rows(with_values(matrix, x), starts[:, 0], **options), matrix.data),
        )
    ]


def programs():
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 200, (2, 4500, 2))
    boxes = np.concatenate([corners, corners + rng.integers(8, 40, corners.shape)], -1).astype(np.float32)
    scores = rng.integers(1, 99, (2, 4500, 2)).astype(np.float32)
    images = rng.integers(0, 256, (2, 9, 11, 3), np.uint8)
    features = rng.integers(-9, 40, images.shape).astype(np.float32)
    matrix = jaxops.CSR([1.0, -2.0, 3.0, 4.0], [0, 4, 2, 2], [0, 2, 2, 4], (3, 6))
    return {
        "jaxops_nms_v1": (nms, boxes, scores),
        "jaxops_soft_nms_v1": (soft_nms, boxes[:, :300], scores[:, :300] + rng.random((2, 300, 2), np.float32)),
        "jaxops_roi_align_v1": (roi_align, features, boxes[:, :200]),
        "jaxops_normalize_v1": (normalize, images),
        "jaxops_resample_v1": (resample, images),
        "jaxops_pool_v1": (pool, features),
        "jaxops_unpool_v1": (unpool, features),
        "jaxops_sparse_pool_v1": (sparse_pool, matrix),
        "jaxops_slice_v1": (slices, matrix, features[0, ..., 0], np.int32([[0, 0], [2, 1], [-1, 3], [2, 2]])),
    }


def main():
    for target, (function, *inputs) in programs().items():
        if (path := FOLDER / f"{target}.npz").exists():
            continue
        kernels, plain = (jax.jit(functools.partial(function, implementation=name)) for name in ("native", "xla"))
        exported = jax.export.export(kernels, platforms=["cpu", "cuda"], disabled_checks=jaxops.export_checks())
        program = np.frombuffer(exported(*inputs).serialize(), np.uint8)
        np.savez_compressed(path, *jax.tree.leaves((inputs, plain(*inputs))), program=program)
        print(f"Wrote {path}")


if __name__ == "__main__":
    jax.config.update("jax_traceback_in_locations_limit", 0)  # Keeps this machine's paths out of the files.
    main()
