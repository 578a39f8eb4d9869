"""The commands and snippets that the docs give."""

import os
import re
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import jaxops
from commands import ROOT, promised_output, python, snippets


def test_build_info():
    info = jaxops.build_info()
    assert f'version = "{info.version}"' in (ROOT / "pyproject.toml").read_text()
    assert info.platforms == (("cpu", "cuda") if info.cuda_architectures else ("cpu",))


def test_main_with_a_capped_instruction_set(tmp_path):
    result = python("-m", "jaxops", cwd=tmp_path, JAXOPS_CPU_ISA="baseline")
    assert result.returncode == 0, result.stderr
    assert "CPU instruction set: baseline" in result.stdout
    assert "(cpu): NMS works" in result.stdout


def test_unknown_instruction_set(tmp_path):
    result = python("-c", "import jaxops", cwd=tmp_path, JAXOPS_CPU_ISA="avx3")
    assert "JAXOPS_CPU_ISA must be one of baseline, avx2, avx512, got 'avx3'" in result.stderr


def test_source_without_kernels_says_what_to_run(tmp_path):
    shutil.copytree(ROOT / "jaxops", tmp_path / "jaxops", ignore=shutil.ignore_patterns("*.so"))
    # Without the site module, an editable install cannot supply the kernels.
    result = python("-S", "-c", "import jaxops", cwd=tmp_path, PYTHONPATH=os.pathsep.join(sys.path))
    assert "pip install -e ." in result.stderr


def test_detection_example(tmp_path):
    result = python(ROOT / "examples/detect.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert re.search(r"chelsea: kept \d+ of \d+ boxes\n  cat ", result.stdout)
    assert (tmp_path / "detections.png").read_bytes().startswith(b"\x89PNG")


def test_augmentation_example(tmp_path):
    result = python(ROOT / "examples/augment.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "bfloat16[4,8,224,224,3]" in result.stdout
    grid = np.asarray(Image.open(tmp_path / "augmented.png"))
    assert grid.shape == (4 * 224, 8 * 224, 3)
    assert len({tile.tobytes() for row in np.split(grid, 4) for tile in np.split(row, 8, 1)}) == 32


def test_linear_model_example(tmp_path):
    result = python(ROOT / "examples/linear_model.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", result.stdout)]
    assert losses[-1] < losses[0] / 2
    assert float(re.search(r"held-out rows: ([\d.]+)%", result.stdout)[1]) > 85


@pytest.mark.parametrize(
    "case",
    [
        "scattered 507",
        "333x499",
        "max 3x3/2, 109x73x37",
        "3x301x203",
        "clustered 300, 100",
        "7x7, 8 channels",
        "one photo",
    ],
)
def test_benchmark_command(case, tmp_path):
    result = python(ROOT / "benchmarks/run.py", case, "--seconds=0", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    (table,) = (tmp_path / "benchmark-results").glob("*.md")
    assert "plain JAX" in table.read_text(encoding="utf-8")
    assert table.with_suffix(".png").exists()


def test_the_chart_shows_the_readmes_figures(tmp_path):
    result = python(ROOT / "benchmarks/headline.py", "speed.svg", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    drawn, kept = (
        re.findall(r">([^<]+)</text>", (folder / "speed.svg").read_text(encoding="utf-8"))
        for folder in (tmp_path, ROOT / "docs")
    )
    assert drawn == kept != [], "run benchmarks/headline.py"


def test_sweep_command(tmp_path):
    """One small draw of every function. It also checks each against plain JAX."""
    options = ("--draws=1", "--most=0.002", "--seconds=0", "--jobs=2", "--no-peers")
    result = python(ROOT / "benchmarks/sweep.py", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    timed = set(re.findall(r"^\| `(\w+)` ", result.stdout, re.MULTILINE))
    public = {name for name in (*jaxops.__all__, *jaxops.blas.__all__) if name.islower()}
    assert timed == public - {"blas", "build_info", "export_checks"}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to limit the cores")
def test_scaling_command(tmp_path):
    result = python(ROOT / "benchmarks/scaling.py", "--seconds=0", "--most=2", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert re.search(r"\| max 13x13/1, one 20x20x512 \| [\d,]+ \(1.0x\)", result.stdout)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/boxes.md", "docs/images.md", "docs/pooling.md", "docs/matrices.md", "docs/porting.md"]
)
def test_snippets(page, tmp_path):
    code = "\n".join(snippets(page))
    result = python("-c", code, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == promised_output(code) != []
