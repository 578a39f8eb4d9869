"""Fast, exact vision ops for JAX."""

from jaxops._boxes.box_nms import box_nms
from jaxops._boxes.detections import Detections
from jaxops._boxes.nms import multiclass_nms, nms
from jaxops._build import BuildInfo, build_info, export_checks
from jaxops._image.normalize import normalize, to_tensor
from jaxops._image.placement import Placement
from jaxops._image.resize import letterbox, preprocess, resize

__all__ = [
    "BuildInfo",
    "Detections",
    "Placement",
    "box_nms",
    "build_info",
    "export_checks",
    "letterbox",
    "multiclass_nms",
    "nms",
    "normalize",
    "preprocess",
    "resize",
    "to_tensor",
]
