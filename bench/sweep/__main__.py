"""Spillway against transformers over every family, type, format, decoding and front end."""

import argparse
import statistics

from bench.console import BenchError, markdown, run, verdict
from bench.machine import apart, describe
from bench.sweep.outcomes import COLUMNS, Outcome, measure
from bench.sweep.points import INSTRUCTIONS, covering_set


def main() -> bool:
    parser = argparse.ArgumentParser("./dev bench sweep", description=__doc__)
    parser.add_argument("choices", nargs="*", help="only points with all of these: mid avx2 beams")
    choices = set(parser.parse_args().choices)
    points = [point for point in covering_set() if choices <= set(point)]
    if not points:
        raise BenchError(f"no point of the sweep has {' and '.join(choices)}")
    outcomes: list[Outcome] = []
    for name, environment in INSTRUCTIONS.items():
        if group := [point for point in points if point.instructions == name]:
            outcomes += apart(measure, group, environment)
    outcomes.sort(key=lambda outcome: outcome.ratio)
    print(describe(), markdown(COLUMNS, (each.row() for each in outcomes)), "", sep="\n\n")
    worst, median = outcomes[0].ratio, statistics.median(each.ratio for each in outcomes)
    claim = f"nothing is slower than transformers: worst {worst:.2f}, median {median:.2f}"
    return verdict(claim, worst >= 1)


if __name__ == "__main__":
    run(main)
