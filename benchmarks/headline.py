"""Draws the README's chart from its table of speeds."""

import argparse
import pathlib
import re

import matplotlib
import numpy as np
from matplotlib.figure import Figure

ROOT = pathlib.Path(__file__).parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default=ROOT / "docs/speed.svg", help="default: docs/speed.svg")
    picture = parser.parse_args().picture
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.+?) \|.+?\| ([\d.]+)x \|.+?\| ([\d.]+)x \|$", readme, re.MULTILINE)
    names, *columns = zip(*rows, strict=True)

    figure = Figure(figsize=(10, 0.9 + 0.38 * len(names)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(names))
    for ratios, device, shift in zip(columns, ("H100", "Two CPU cores"), (-0.2, 0.2), strict=True):
        bars = axes.barh(places + shift, np.array(ratios, float) - 1, 0.4, left=1, label=device)
        axes.bar_label(bars, [f"{ratio}x" for ratio in ratios], padding=3, fontsize=8)
    axes.set(xscale="log", xlim=(1, 200), ylim=(len(names) - 0.5, -0.5), xlabel="Times as fast as the best peer")
    axes.set_xticks([1, 3, 10, 30, 100], ["1x", "3x", "10x", "30x", "100x"])
    axes.set_yticks(places, names)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jaxops"}):
        figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
