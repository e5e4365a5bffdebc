"""Draws each case's best peer's time over Spillway's, from the files that `--json` wrote."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bench import results
from bench.cases import CASES, Case
from bench.console import BenchError, run
from bench.contenders import Peer
from bench.results import Contest

COLOURS = {"bfloat16": "#2563a8", "int8": "#d9822b"}
GREY = "#57606a"


@dataclass(frozen=True)
class Bar:
    name: str
    detail: str
    precision: str
    peer: str
    ratio: float
    target: float | None


def bars_of(case: Case, contest: Contest) -> Iterator[Bar]:
    peers = [rival.name for rival in case.rivals if isinstance(rival, Peer)]
    timed = [(seconds, peer) for peer in peers if (seconds := contest.seconds(peer))]
    for subject in case.subjects:
        ours = subject.spillway
        if timed and (seconds := contest.seconds(ours.name)):
            best, peer = min(timed)
            yield Bar(
                " ".join([case.name, *ours.options]),
                contest.heading.partition(": ")[2].replace(f", {case.title}", ""),
                "int8" if ours.quantized else "bfloat16",
                peer,
                best / seconds,
                subject.ratios.get(peer),
            )


def draw(bars: list[Bar]) -> Figure:
    figure = Figure((9.5, 1.1 + 0.4 * len(bars)), layout="constrained")
    axes = figure.subplots()
    least, most = min(1, *(bar.ratio for bar in bars)), max(2, *(bar.ratio for bar in bars))
    most *= 3.5  # room for the longest bar's label
    axes.set(xscale="log", xlim=(0.95 * least, most), ylim=(len(bars) - 0.4, -0.6), yticks=[])
    ticks = [tick for tick in (0.5, 1, 2, 3, 5, 10, 20, 50, 100) if least <= tick <= most]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.set_xlabel("the best peer's time over Spillway's, on a log scale")
    axes.minorticks_off()
    axes.grid(axis="x", color="#e4e7eb")
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    margin: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "ha": "right"}
    for row, bar in enumerate(bars):
        axes.barh(row, bar.ratio - 1, 0.6, left=1, color=COLOURS[bar.precision])
        end = 1.04 * max(1, bar.ratio, bar.target or 1)
        axes.text(end, row, f"{bar.ratio:.3g}× {bar.peer}", va="center")
        axes.text(-0.01, row - 0.04, bar.name, weight="bold", **margin)
        axes.text(-0.01, row + 0.05, bar.detail, va="top", size=7.5, color=GREY, **margin)
    targets = [bar.target for bar in bars]
    marks = axes.plot(targets, range(len(bars)), "k|", markersize=20, label="target")
    kinds = [Patch(color=colour, label=f"Spillway in {name}") for name, colour in COLOURS.items()]
    figure.legend(handles=kinds + marks, loc="outside upper right", ncols=3, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench chart", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a case's last counts")
    parser.add_argument("--output", type=Path, required=True, help="an .svg or a .png")
    options = parser.parse_args()
    latest = {contest.case: contest for file in options.files for contest in results.load(file)}
    bars = [
        bar for case in CASES if case.name in latest for bar in bars_of(case, latest[case.name])
    ]
    if not bars:
        raise BenchError("no case in these files has times for both Spillway and a peer")
    # The same results give the same bytes.
    matplotlib.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "spillway"})
    draw(bars).savefig(options.output, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    run(main)
