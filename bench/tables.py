"""How every benchmark prints its figures and its targets."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest


def markdown(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """With the columns aligned. A short row ends in empty cells."""
    lines = [list(columns), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip_longest(*lines, fillvalue="")]
    lines.insert(1, ["-" * width for width in widths])
    padded = (map(str.ljust, line + [""] * len(widths), widths) for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def verdict(claim: str, holds: bool) -> bool:
    print(f"{'met   ' if holds else 'MISSED'} {claim}", flush=True)
    return holds
