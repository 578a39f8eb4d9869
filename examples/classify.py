"""Classifies photos with timm's pretrained ResNet-18, which it downloads from Hugging Face (47 MB)."""

import argparse
import json
import pathlib
import sys

import huggingface_hub
import jax
import numpy as np
import safetensors.numpy
import skimage.data
from PIL import Image, ImageOps

import resnet

MODEL = "timm/resnet18.a1_in1k"
LABELS = "microsoft/resnet-50"  # Its configuration names ImageNet's classes, which timm's does not.


def load_model() -> resnet.Layers:
    return resnet.from_timm(safetensors.numpy.load_file(huggingface_hub.hf_hub_download(MODEL, "model.safetensors")))


def load_labels() -> dict[str, str]:
    return json.loads(pathlib.Path(huggingface_hub.hf_hub_download(LABELS, "config.json")).read_bytes())["id2label"]


def read_photo(path: str | pathlib.Path) -> np.ndarray:
    """Upright uint8 RGB, on white where it is transparent."""
    with Image.open(path) as file:
        photo = ImageOps.exif_transpose(file)
    if photo.mode[0] in "IF":  # Pillow would clip these to 255.
        values = np.nan_to_num(np.asarray(photo, np.float64), posinf=0).clip(0)
        ranges = [65535] if "16" in photo.mode else [1, 255, 65535, values.max()]
        white = next(most for most in ranges if values.max() <= 2 * most)  # Floats often overshoot.
        photo = Image.fromarray((values * 255 / white).round().clip(0, 255).astype(np.uint8))
    return np.asarray(Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA")))[..., :3]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*", help="files that Pillow opens (default: a photo of a cat)")
    paths = parser.parse_args().photos

    layers, labels = jax.device_put(load_model()), load_labels()
    # Jitted apart, so that a photo of a new size does not compile the model again.
    prepare, logits = jax.jit(resnet.prepare), jax.jit(resnet.logits)
    unread = []
    for path in paths or [None]:
        try:
            photo = skimage.data.chelsea() if path is None else read_photo(path)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            unread.append(f"{path}: {error}")
            continue
        chances, classes = jax.lax.top_k(jax.nn.softmax(logits(layers, prepare(photo))), 3)
        print(path or "chelsea")
        for chance, index in zip(chances.tolist(), classes.tolist(), strict=True):
            print(f"  {chance:6.1%}  {labels[str(index)]}")
    if unread:
        sys.exit("\n".join(unread))


if __name__ == "__main__":
    main()
