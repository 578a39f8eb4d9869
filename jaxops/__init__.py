"""Fast, exact vision ops for JAX."""

from jaxops import blas
from jaxops._boxes.box_nms import box_nms
from jaxops._boxes.detections import Detections
from jaxops._boxes.nms import multiclass_nms, nms
from jaxops._build import BuildInfo, build_info, export_checks
from jaxops._image.normalize import normalize, to_tensor
from jaxops._image.placement import Placement
from jaxops._image.resize import letterbox, preprocess, resize
from jaxops._pooling.conv import conv
from jaxops._pooling.pooling import adaptive_avg_pool, adaptive_max_pool, avg_pool, max_pool
from jaxops._pooling.sparse import sparse_max_pool
from jaxops._pooling.unpool import max_unpool
from jaxops._slicing.csr import CSR
from jaxops._slicing.slicing import slice_matrix, take_rows

__all__ = [
    "CSR",
    "BuildInfo",
    "Detections",
    "Placement",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "blas",
    "box_nms",
    "build_info",
    "conv",
    "export_checks",
    "letterbox",
    "max_pool",
    "max_unpool",
    "multiclass_nms",
    "nms",
    "normalize",
    "preprocess",
    "resize",
    "slice_matrix",
    "sparse_max_pool",
    "take_rows",
    "to_tensor",
]
