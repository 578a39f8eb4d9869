"""The table and the chart of a benchmark run."""

import dataclasses
import pathlib

from matplotlib.figure import Figure

from harness import HEADLINE


@dataclasses.dataclass
class Row:
    """One case's microseconds, by contender."""

    case: str
    ours: dict[str, float] = dataclasses.field(default_factory=dict)
    peers: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def speedup(self) -> float | None:
        return min(self.peers.values()) / self.ours[HEADLINE] if self.peers else None


def markdown(heads: list[str], rows: list[list[str]]) -> str:
    """A table whose columns after the first hold numbers."""
    return "".join(f"| {' | '.join(line)} |\n" for line in (heads, ["---", *["--:"] * (len(heads) - 1)], *rows))


def table(rows: list[Row]) -> str:
    columns = [*{name: 0 for row in rows for name in row.ours}, *{name: 0 for row in rows for name in row.peers}]
    lines = []
    for row in rows:
        times = row.ours | row.peers
        cells = [f"{times[name]:,.{int(times[name] < 10)}f}" if name in times else "" for name in columns]
        lines.append([row.case, *cells, f"{row.speedup:.1f}x" if row.speedup else ""])
    return markdown(["Case", *columns, "Speed-up"], lines)


def save_chart(rows: list[Row], title: str, path: pathlib.Path) -> None:
    figure = Figure(figsize=(9, 1.3 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.scatter([row.ours[HEADLINE] for row in rows], [row.case for row in rows], 50, marker="D", label="jaxops")
    for peer in {name: 0 for row in rows for name in row.peers}:
        timed = [row for row in rows if peer in row.peers]
        axes.scatter([row.peers[peer] for row in timed], [row.case for row in timed], 25, label=peer)
    for row in rows:
        if row.speedup:
            where = {"xycoords": ("axes fraction", "data"), "va": "center"}
            axes.annotate(f"{row.speedup:.1f}x", (1.01, row.case), **where)
    axes.set(xscale="log", xlabel="µs a call from Python (less is better)", title=title)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.set_axisbelow(True)
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=100)
