"""Fast, exact vision ops for JAX."""

from jaxops import blas
from jaxops._boxes.box_nms import box_nms
from jaxops._boxes.detections import Detections
from jaxops._boxes.geometry import box_clip, box_convert, box_decode, box_encode, box_iou
from jaxops._boxes.nms import multiclass_nms, nms, soft_nms
from jaxops._boxes.roi_align import multiscale_roi_align, roi_align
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
    "box_clip",
    "box_convert",
    "box_decode",
    "box_encode",
    "box_iou",
    "box_nms",
    "build_info",
    "conv",
    "export_checks",
    "letterbox",
    "max_pool",
    "max_unpool",
    "multiclass_nms",
    "multiscale_roi_align",
    "nms",
    "normalize",
    "preprocess",
    "resize",
    "roi_align",
    "slice_matrix",
    "soft_nms",
    "sparse_max_pool",
    "take_rows",
    "to_tensor",
]
