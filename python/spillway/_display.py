"""Shows the program's messages and progress on `sys.stderr`, which a notebook captures."""

import shutil
import sys


class Display:
    def __init__(self, progress: bool) -> None:
        self.progress = progress
        self._terminal = sys.stderr.isatty()
        # Whether a line can be redrawn.
        self.live = progress and (self._terminal or "ipykernel" in sys.modules)
        self._status = ""

    def line(self, text: str) -> None:
        self.status("")
        print(text, file=sys.stderr, flush=True)

    def status(self, text: str) -> None:
        """Replaces the previous status. A notebook knows a carriage return, but no escape codes."""
        if self._terminal:
            text = text[: shutil.get_terminal_size().columns - 1]
        if not self.live or text == self._status:
            return
        sys.stderr.write("\r" + text.ljust(len(self._status)) + ("" if text else "\r"))
        sys.stderr.flush()
        self._status = text
