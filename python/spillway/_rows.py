"""Turns lists and tables into JSON rows. pandas and Arrow are recognised, and never imported."""

import datetime
import decimal
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# A list or other iterable, a pandas DataFrame or Series, or an Arrow table or array.
Rows = Any


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return str(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain)


def to_json(value: Any) -> bytes:
    # A lone surrogate becomes its JSON escape, so the program fails that row alone.
    return _ENCODER.encode(value).encode(errors="backslashreplace")


def items_of(rows: Rows) -> Iterable[Any]:
    if isinstance(rows, str | Mapping):
        return [rows]
    if hasattr(rows, "to_pylist"):
        return rows.to_pylist()
    if hasattr(rows, "convert_dtypes"):
        # pandas holds whole numbers as floats once one of them is missing.
        cells = rows.convert_dtypes().astype(object).where(rows.notna(), None)
        return cells.to_dict("records") if cells.ndim == 2 else cells.tolist()
    return rows


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def rows_of(items: Iterable[Any], key: str) -> Iterator[dict[str, Any]]:
    """An item that is not a row yet becomes the field `key` of one. JSON has no NaN."""
    for item in items:
        row = item if isinstance(item, Mapping) else {key: item}
        yield {name: None if _is_nan(value) else value for name, value in row.items()}
