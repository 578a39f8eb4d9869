"""Each size in docs/limits.md is taken when traced, and one more is refused."""

import jax
import numpy as np
import pytest

import jaxops


def spec(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def traced(function, *specs, **options):
    return jax.eval_shape(lambda *arrays: function(*arrays, **options), *specs)


def align(features, boxes=(1, 4), **options):
    return traced(jaxops.roi_align, spec(*features), spec(*boxes), **{"output_size": 1, **options})


def pyramid(levels):
    scales = [0.5**i for i in range(levels)]
    return traced(
        jaxops.multiscale_roi_align, [spec(2, 2, 1)] * levels, spec(1, 4), output_size=1, spatial_scales=scales
    )


def unpool(values, cells):
    return traced(jaxops.max_unpool, spec(values, 1), spec(values, 1, dtype=np.int32), output_size=(cells,))


def sparse_rows(slots, columns):
    parts = spec(slots), spec(slots, dtype=np.int32), spec(2, dtype=np.int32)
    return traced(lambda *parts: jaxops.take_rows(jaxops.CSR(*parts, (1, columns)), [0]), *parts)


LIMITS = {
    "nms": (2**30, lambda n: traced(jaxops.nms, spec(n, 4), spec(n))),
    "multiclass_nms": (2**30, lambda n: traced(jaxops.multiclass_nms, spec(1, 4), spec(1, n), max_output=1)),
    "box_nms": (2**30, lambda n: traced(jaxops.box_nms, spec(n, 6))),
    "soft_nms": (2**30, lambda n: traced(jaxops.soft_nms, spec(n, 4), spec(n), max_output=1)),
    "max_output": (2**30, lambda n: traced(jaxops.soft_nms, spec(1, 4), spec(1), max_output=n)),
    "a map's side": (2**24, lambda n: align((n, 1, 1))),
    "a map's channels": (2**24, lambda n: align((1, 1, n))),
    "a map's cells": (2**15 - 1, lambda n: align((n, 2**16, 1))),
    "bins": (2**31 - 1, lambda n: align((1, 1, 1), (n, 4))),
    "levels": (8, pyramid),
    "sampling_ratio": (1024, lambda n: align((1, 1, 1), sampling_ratio=n)),
    "an image's side": (2**20, lambda n: traced(jaxops.resize, spec(n, 1, 1), size=(2**10, 1))),
    "a result's side": (2**20, lambda n: traced(jaxops.letterbox, spec(1, 1, 1), size=(1, n))),
    "a row": (2**27, lambda n: traced(jaxops.preprocess, spec(1, 1, n), size=(2, 1))),
    "shrinking": (2**14, lambda n: traced(jaxops.resize, spec(1, n, 1), size=(1, 1))),
    "a padded axis": (2**30, lambda n: traced(jaxops.avg_pool, spec(n - 2, 1), window_shape=(3,), padding=1)),
    "an adaptive axis": (2**30, lambda n: traced(jaxops.adaptive_max_pool, spec(n, 1), output_size=(3,))),
    "a stride": (2**30, lambda n: traced(jaxops.max_pool, spec(1, 1), window_shape=(1,), strides=n)),
    "unpooled cells": (2**31 - 1, lambda n: unpool(1, n)),
    "unpooled values": (2**31 - 1, lambda n: unpool(n, 1)),
    "dense rows": (2**31 - 1, lambda n: traced(jaxops.take_rows, spec(n, 1), rows=[0])),
    "columns": (2**31 - 1, lambda n: sparse_rows(1, n)),
    "slots": (2**31 - 1, lambda n: sparse_rows(n, 1)),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limit(name):
    most, call = LIMITS[name]
    call(most)
    with pytest.raises(ValueError, match=r"at most|fewer than|1 to 8"):
        call(most + 1)
