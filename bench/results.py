"""What a contest found, and the file that keeps it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import machine
from bench.console import BenchError
from bench.machine import Ceilings
from bench.work import Floor

VERSION = 2


@dataclass(frozen=True)
class Result:
    contender: str
    variant: str = ""
    seconds: float | None = None  # the part of the run that the case is about
    loading: float = 0
    peak_memory: int = 0
    error: str = ""
    warning: str = ""
    earlier: bool = False  # kept from the results file, not run beside the others


@dataclass(frozen=True)
class Contest:
    case: str
    heading: str  # all that its results depend on
    ceilings: Ceilings
    floor: Floor
    int8_floor: Floor
    results: list[Result]

    def seconds(self, contender: str) -> float | None:
        return next((it.seconds for it in self.results if it.contender == contender), None)


def save(path: Path, contests: list[Contest]) -> None:
    everything = {
        "version": VERSION,
        "machine": machine.describe(),
        "contests": [asdict(contest) for contest in contests],
    }
    path.write_text(json.dumps(everything, indent=2) + "\n")


def load(path: Path) -> list[Contest]:
    try:
        everything = json.loads(path.read_text())
        if everything["version"] != VERSION:
            raise ValueError(f"version {everything['version']}, where {VERSION} is read")
        return [
            Contest(
                it["case"],
                it["heading"],
                Ceilings(**it["ceilings"]),
                Floor(**it["floor"]),
                Floor(**it["int8_floor"]),
                [Result(**result) for result in it["results"]],
            )
            for it in everything["contests"]
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BenchError(f"cannot read results from {path}: {error}") from error
