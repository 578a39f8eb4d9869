"""What the sweep found, and its tables."""

import dataclasses
import json
import pathlib
import statistics

from report import markdown

OURS, XLA = "jaxops", '"xla"'
_MARGIN = 1.1
_DISPATCH_NOISE = {"cpu": 3, "gpu": 5}  # In µs.


@dataclasses.dataclass
class Outcome:
    function: str
    number: int
    mode: str
    text: str
    platform: str
    difference: float  # From implementation="xla".
    is_xla: bool = False  # Whether the default is that very program.
    size: int = 0  # The bytes of the arguments and results.
    scratch: int = 0
    times: dict[str, float] = dataclasses.field(default_factory=dict)
    growth: float = 0  # The time for each byte, over that of the same job at a tenth of the size.

    @property
    def plain(self) -> float | None:
        """The best time in plain JAX."""
        return min((time for name, time in self.times.items() if name == XLA or "plain JAX" in name), default=None)

    @property
    def best(self) -> float | None:
        return min((time for name, time in self.times.items() if name != OURS), default=None)

    @property
    def is_gap(self) -> bool:
        return bool(self.plain) and self.times[OURS] > _MARGIN * self.plain + _DISPATCH_NOISE[self.platform]

    @property
    def disagrees(self) -> bool:
        return not self.difference < 0.02  # Half types round that much.


def save(outcomes: list[Outcome], folder: pathlib.Path) -> None:
    stem = folder / f"sweep-{outcomes[0].platform}"
    stem.with_suffix(".json").write_text(json.dumps(list(map(dataclasses.asdict, outcomes))), encoding="utf-8")
    stem.with_suffix(".md").write_text(summary(outcomes), encoding="utf-8")


def summary(outcomes: list[Outcome]) -> str:
    """A row for each function, and then for each draw that is slower than plain JAX or disagrees with it."""
    rows = []
    for function in sorted({outcome.function for outcome in outcomes}):
        own = [outcome for outcome in outcomes if outcome.function == function]
        plain = [x.plain / x.times[OURS] for x in own if x.plain]
        best = [x.best / x.times[OURS] for x in own if x.best]
        ratios = [f"{pick(x):.2f}x" if x else "" for x in (plain, best) for pick in (statistics.geometric_mean, min)]
        most = [max(x.growth for x in own), max(x.scratch / x.size for x in own)]
        counts = [len(own), sum(x.is_gap for x in own)]
        rows.append([f"`{function}`", *map(str, counts), *ratios, *(f"{x:.1f}" for x in most)])
    heads = ["Function", "Draws", "Gaps", "Against plain JAX", "Least", "Against the best peer", "Least"]
    text = markdown([*heads, "Growth", "Scratch"], rows)

    faulty = sorted((x for x in outcomes if x.is_gap or x.disagrees), key=lambda x: x.plain / x.times[OURS])
    rows = [
        [
            f"`{x.function}:{x.number}`, {x.mode}: {x.text}" + f"; differs by {x.difference:.2g}" * x.disagrees,
            *(f"{time:,.0f}" for time in (x.times[OURS], x.plain)),
            f"{x.plain / x.times[OURS]:.2f}x",
        ]
        for x in faulty
    ]
    return f"{text}\n{markdown(['Gap', 'jaxops, µs', 'Plain JAX, µs', 'Speed-up'], rows)}" if rows else text
