"""Times jaxops beside the peers that are installed, checks that they agree, and writes tables and charts."""

import argparse
import os
import pathlib
import platform
import sys

import jax
from tqdm import tqdm

import blas
import boxes
import harness
import image
import jaxops
import model
import pooling
import report
import roi
import slicing
import soft

FAMILIES = {
    "boxes": boxes.CASES,
    "soft": soft.CASES,
    "roi": roi.CASES,
    "image": image.CASES,
    "pooling": pooling.CASES,
    "slicing": slicing.CASES,
    "blas": blas.CASES,
    "model": model.CASES,
}


def measure(case: harness.Case, device: jax.Device, options: argparse.Namespace, faults: list[str]) -> report.Row:
    row, expected = report.Row(case.name), None
    for contender in case.contenders(device):
        if contender.is_peer and options.no_peers:
            break
        result = contender.call()
        answer = contender.answer(result) if contender.answer else expected
        del result
        expected = answer if expected is None else expected
        if disagreement := case.disagreement(expected, answer):
            message = f"{case.name}: {contender.name} differs from jaxops by {disagreement:.2g}"
            tqdm.write(message, sys.stderr)
            if not contender.is_peer or disagreement > case.tolerance:
                faults.append(message)
        times = row.peers if contender.is_peer else row.ours
        times[contender.name] = harness.microseconds(contender, device, options.seconds)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "match", nargs="*", help="run only these families, and the cases whose names contain one of these"
    )
    parser.add_argument("--device", choices=["cpu", "gpu"], help="default: JAX's")
    parser.add_argument("--no-peers", action="store_true", help="time jaxops alone")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each timing (default: %(default)s)")
    parser.add_argument("--out", type=pathlib.Path, default="benchmark-results", help="folder (default: %(default)s)")
    options = parser.parse_args()
    chosen = {
        family: [case for case in cases if any(text == family or text in case.name for text in options.match or [""])]
        for family, cases in FAMILIES.items()
    }
    if not any(chosen.values()):
        parser.error("no case matches; they are:\n" + "\n".join(c.name for cases in FAMILIES.values() for c in cases))

    before = dict(os.environ)
    harness.set_environment()
    if os.environ != before:
        os.execv(sys.executable, [sys.executable, *sys.argv])
    device = jax.devices(options.device)[0]

    processor = f"{platform.machine()}, {os.cpu_count()} cores, {jaxops.build_info().cpu_isa}"
    title = f"{processor if device.platform == 'cpu' else device.device_kind}, jax {jax.__version__}"
    options.out.mkdir(parents=True, exist_ok=True)
    faults: list[str] = []
    for family, cases in chosen.items():
        if not cases:
            continue
        rows, stem = [], options.out / f"{family}-{device.platform}"
        for case in (progress := tqdm(cases, unit="case")):
            progress.set_postfix_str(case.name)
            rows.append(measure(case, device, options, faults))
            text = f"{title}; median µs a call\n\n{report.table(rows)}"
            stem.with_suffix(".md").write_text(text, encoding="utf-8")  # So that an interrupted run keeps its rows.
        report.save_chart(rows, title, stem.with_suffix(".png"))
        print(text)
    print(f"The tables and charts are in {options.out}")
    if faults:
        sys.exit("Answers disagree:\n" + "\n".join(faults))


if __name__ == "__main__":
    main()
