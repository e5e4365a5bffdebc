from collections.abc import Mapping, Sequence
from typing import Any


class Error(Exception):
    """The program failed. The message is its own."""


class Refused(Error, ValueError):
    """The program refused a model, an option or a request before any work."""


class RowsFailed(Error):
    """Some rows failed, and the others were answered.

    From an `LLM`, `outputs` has every answer, with None for a row that failed, and `errors` has the
    message of each such row by its index. `batch` leaves both in its output file instead.
    """

    def __init__(
        self, message: str, outputs: Sequence[Any] = (), errors: Mapping[int, str] | None = None
    ) -> None:
        super().__init__(message)
        self.outputs = list(outputs)
        self.errors = dict(errors or {})
