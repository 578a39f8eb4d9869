"""The ResNet example, with its real weights."""

import jax
import numpy as np
import pytest
import skimage.data
from PIL import Image

import classify
import resnet
from commands import ROOT, python

CAT = Image.fromarray(skimage.data.chelsea())
GREY = np.asarray(CAT.convert("L"))


@pytest.mark.downloads
@pytest.mark.peers
def test_logits_match_timm():
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    model = timm.create_model(f"hf-hub:{classify.MODEL}", pretrained=True).eval().requires_grad_(False)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    layers, logits = classify.load_model(), jax.jit(resnet.logits)
    for photo in (np.asarray(CAT), skimage.data.astronaut()[:, 50:451], skimage.data.coffee()[::5, ::5]):
        theirs = transform(Image.fromarray(photo))[None]
        expected = model(theirs).numpy()
        with jax.default_matmul_precision("highest"):
            np.testing.assert_allclose(logits(layers, torch.movedim(theirs, 1, -1).numpy()), expected, atol=2e-4)
            found = logits(layers, resnet.prepare(photo[None]))
        # Pillow rounds to bytes after each direction of its resize.
        np.testing.assert_allclose(found, expected, atol=0.15)
        assert found.argmax() == expected.argmax()


@pytest.mark.downloads
def test_command(tmp_path):
    result = python(ROOT / "examples/classify.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "cat" in result.stdout.splitlines()[1]

    Image.fromarray(skimage.data.coffee()).save(tmp_path / "cup.jpg")
    Image.new("1", (30_000, 1)).save(tmp_path / "line.png")
    (tmp_path / "notes.txt").write_text("No photo")
    result = python(ROOT / "examples/classify.py", "notes.txt", "cup.jpg", "line.png", cwd=tmp_path)
    lines = result.stdout.splitlines()
    assert (result.returncode, lines[0], lines[4]) == (1, "cup.jpg", "line.png")
    assert "espresso" in lines[1]
    assert "notes.txt: cannot identify image file" in result.stderr


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "CMYK", "P", "LAB"])
def test_colour_modes(mode, tmp_path):
    CAT.convert(mode).save(tmp_path / "cat.tiff")
    assert np.abs(classify.read_photo(tmp_path / "cat.tiff").astype(int) - CAT).mean() < (20 if mode == "P" else 1)


@pytest.mark.parametrize(
    "values",
    [
        GREY,
        np.dstack([GREY, np.full_like(GREY, 255)]),
        GREY * np.uint16(257),
        GREY * np.int32(257),
        GREY / np.float32(255),
    ],
    ids=["L", "LA", "I;16", "I", "F"],
)
def test_grey_modes(values, tmp_path):
    Image.fromarray(values).save(tmp_path / "cat.tiff")
    np.testing.assert_array_equal(classify.read_photo(tmp_path / "cat.tiff"), np.dstack([GREY] * 3))


def test_floats_that_overshoot(tmp_path):
    Image.fromarray(np.float32([[-0.1, 0.2, 1.05]])).save(tmp_path / "grey.tiff")
    assert classify.read_photo(tmp_path / "grey.tiff")[0, :, 0].tolist() == [0, 51, 255]


def test_photos_are_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Stored a quarter turn anticlockwise.
    CAT.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "cat.png", exif=exif)
    np.testing.assert_array_equal(classify.read_photo(tmp_path / "cat.png"), CAT)


def test_hidden_pixels_are_white(tmp_path):
    Image.new("RGBA", (2, 1), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert classify.read_photo(tmp_path / "clear.png").tolist() == [[[255] * 3] * 2]
