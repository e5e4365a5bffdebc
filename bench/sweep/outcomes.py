"""Both sides of a point, one after the other on the same files."""

import os
from typing import NamedTuple

from bench.console import say
from bench.store import scratch_folder
from bench.sweep.front_ends import time_spillway
from bench.sweep.points import Point

COLUMNS = [*Point._fields, "Spillway", "transformers", "ratio", "loading", "theirs"]


class Outcome(NamedTuple):
    point: Point
    loading: float
    seconds: float
    peer_loading: float
    peer_seconds: float

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    def row(self) -> list[str]:
        times = (self.seconds, self.peer_seconds, self.loading, self.peer_loading)
        ours, theirs, *loading = (f"{1000 * seconds:.0f} ms" for seconds in times)
        return [*self.point, ours, theirs, f"{self.ratio:.2f}", *loading]


def measure(points: list[Point], environment: dict[str, str]) -> list[Outcome]:
    """Wants a fresh process, since PyTorch chooses its instructions once."""
    os.environ.update(environment, CUDA_VISIBLE_DEVICES="")
    from bench.sweep.reference import time_transformers, write_checkpoint

    outcomes = []
    for point in points:
        with scratch_folder() as scratch:
            model = scratch / "model"
            write_checkpoint(point, model)
            ours = time_spillway(point, model, scratch)
            outcomes.append(Outcome(point, *ours, *time_transformers(point, model)))
        say(" ".join(outcomes[-1].row()))
    return outcomes
