"""Applies NMS to a real detector's output for four photos, prints what it kept, and draws before and after."""

import argparse
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import skimage.data
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import jaxops

IOU_THRESHOLD, SCORE_THRESHOLD = 0.3, 0.04


@jax.jit
@jax.vmap
def detect(boxes: jax.Array, scores: jax.Array) -> jax.Array:
    """From one photo's boxes (N, 4) and scores (N, C) to rows of class, score, x1, y1, x2, y2, padded with -1."""
    rows = jnp.column_stack([scores.argmax(1).astype(boxes.dtype), scores.max(1), boxes])
    return jaxops.box_nms(rows, IOU_THRESHOLD, SCORE_THRESHOLD, id_index=0)


def draw(axes: Axes, photo: str, boxes: np.ndarray, classes: np.ndarray, title: str) -> None:
    axes.imshow(getattr(skimage.data, photo)(), cmap="gray")
    axes.autoscale(False)
    for (x1, y1, x2, y2), label in zip(boxes, classes.astype(int), strict=True):
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=f"C{label}", linewidth=2))
    axes.set_title(f"{len(boxes)} {title}")
    axes.axis("off")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="detections.png", help="where to save it (default: %(default)s)")
    picture = parser.parse_args().picture

    data = np.load(pathlib.Path(__file__).parent / "data" / "owlvit_raw.npz")
    results = np.asarray(detect(data["boxes"], data["scores"]))

    figure = Figure(figsize=(15, 7), layout="constrained")
    panels = figure.subplots(2, len(results)).T
    for photo, boxes, scores, rows, (top, bottom) in zip(
        data["photos"], data["boxes"], data["scores"], results, panels, strict=True
    ):
        candidates, kept = scores.max(1) > SCORE_THRESHOLD, rows[rows[:, 0] >= 0]
        print(f"{photo}: kept {len(kept)} of {candidates.sum()} boxes")
        for label, score, *box in kept:
            print(f"  {data['labels'][int(label)]:<11} {score:.2f}  {np.round(box).astype(int).tolist()}")
        draw(top, photo, boxes[candidates], scores[candidates].argmax(1), "before NMS")
        draw(bottom, photo, kept[:, 2:], kept[:, 0], "after NMS")
    figure.savefig(picture)
    print(f"Saved {picture}")


if __name__ == "__main__":
    main()
