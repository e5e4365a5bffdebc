"""What every benchmark shares of its command line: errors, choices, tables and verdicts."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import NoReturn, TypeVar

T = TypeVar("T")


class BenchError(Exception):
    """Shown to the user without a traceback."""


def say(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr, flush=True)


def run(main: Callable[[], bool | None]) -> NoReturn:
    """The exit status is 1 if `main` fails or gives False."""
    try:
        sys.exit(1 if main() is False else 0)
    except BenchError as error:
        sys.exit(f"bench: {error}")


def chosen(known: Mapping[str, T], names: Sequence[str]) -> list[T]:
    """All of them if none is named."""
    if unknown := [name for name in names if name not in known]:
        raise BenchError(f"{', '.join(unknown)} is not one of {', '.join(known)}")
    return [known[name] for name in names or known]


def markdown(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """With the columns aligned. A short row ends in empty cells."""
    lines = [list(columns), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip_longest(*lines, fillvalue="")]
    lines.insert(1, ["-" * width for width in widths])
    padded = (map(str.ljust, line + [""] * len(widths), widths) for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def against(value: float, target: float | None, style: str) -> str:
    if target is None:
        return format(value, style)
    return f"{value:{style}} (target {target:{style}}: {'met' if value >= target else 'MISSED'})"


def verdict(claim: str, holds: bool) -> bool:
    print(f"{'met   ' if holds else 'MISSED'} {claim}", flush=True)
    return holds
