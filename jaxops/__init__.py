"""Fast, exact vision ops for JAX."""

from jaxops._boxes.box_nms import box_nms
from jaxops._boxes.detections import Detections
from jaxops._boxes.nms import multiclass_nms, nms
from jaxops._build import BuildInfo, build_info, export_checks

__all__ = ["BuildInfo", "Detections", "box_nms", "build_info", "export_checks", "multiclass_nms", "nms"]
