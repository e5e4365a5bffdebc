"""One run of the program: its processes, its private folder and its log."""

import collections
import contextlib
import os
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from spillway._display import Display
from spillway._errors import Error, Refused, RowsFailed
from spillway._launch import PathLike, find_program, flag_words, launcher

GUARD = Path(__file__).with_name("_guard.py")
ESCAPE_CODE = re.compile(r"\033\[[?\d;]*[A-Za-z]")
NOTE, WARNING, ERROR = "spillway: ", "spillway: warning: ", "spillway: error: "
REFUSED, ROWS_FAILED = 2, 3  # exit statuses
LINES_KEPT = 100


def _visible(line: bytes) -> str:
    """What a terminal would show."""
    return ESCAPE_CODE.sub("", line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace"))


def _read_log(source: int, log: "queue.SimpleQueue[str | None]") -> None:
    """Puts whole lines, with their newline; a progress bar, without one; and None at the end."""
    rest = b""
    with open(source, "rb", buffering=0) as file, contextlib.suppress(OSError):  # a terminal's EIO
        while chunk := file.read(65536):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                log.put(_visible(line) + "\n")
            if (start := rest.rfind(b"\r", 0, -1)) >= 0:
                rest = rest[start:]
                log.put(_visible(rest))
    log.put(None)


def _stop(owner: int, guard: "subprocess.Popen[bytes]", folder: Path) -> None:
    if os.getpid() != owner:  # a fork must leave its parent's program alone
        return
    guard.terminate()
    guard.wait()
    shutil.rmtree(folder, ignore_errors=True)  # the guard may not have got far enough to


class Process:
    """It ends on `close`, when it is garbage collected, or with this Python process."""

    def __init__(
        self,
        command: str,
        model: PathLike,
        flags: Mapping[str, Any],
        *,
        ranks: int,
        mpirun_options: Sequence[str],
        progress: bool,
        env: Mapping[str, str] | None = None,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
    ) -> None:
        self.display = Display(progress)
        self._lines: collections.deque[str] = collections.deque(maxlen=LINES_KEPT)
        self._log: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._log_ended = False
        words = [*launcher(ranks, mpirun_options, list(env or ())), find_program(), command]
        folder = Path(tempfile.mkdtemp(prefix="spillway-"))
        # The program draws its progress bars only on a terminal.
        source, sink = os.openpty() if self.display.live else os.pipe()
        try:
            if command == "serve":
                flags = {**flags, "state_dir": folder}
            words += [*flag_words(flags, folder), "--", os.fspath(model)]
            # In a session of its own, Ctrl-C interrupts a call without unloading the model.
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", GUARD, str(os.getpid()), folder, *words],
                stdin=stdin or subprocess.DEVNULL,
                stdout=stdout or subprocess.DEVNULL,
                stderr=sink,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )
        except BaseException:
            os.close(source)
            shutil.rmtree(folder)
            raise
        finally:
            os.close(sink)
        self._finalizer = weakref.finalize(self, _stop, os.getpid(), self._guard, folder)
        threading.Thread(target=_read_log, args=(source, self._log), daemon=True).start()

    def close(self) -> None:
        self._finalizer()
        self.display.status("")

    @property
    def closed(self) -> bool:
        return not self._finalizer.alive

    def ends_within(self, seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._guard.wait(seconds)
        return self._guard.returncode is not None

    def follow(self, wait: bool = True) -> Iterator[str]:
        """Shows and yields each line, on the caller's thread so that a notebook knows the cell."""
        while not self._log_ended:
            try:
                text = self._log.get(wait, timeout=1)
            except queue.Empty:
                if wait:
                    continue
                return
            if text is None:
                self._log_ended = True
            elif text.endswith("\n"):
                self._show(text[:-1])
                yield text[:-1]
            else:
                self.display.status(text)

    def finish(self) -> None:
        """Waits for the program to end, and raises its error if it has one."""
        for _ in self.follow():
            pass
        if status := self._guard.wait():
            kind = {REFUSED: Refused, ROWS_FAILED: RowsFailed}.get(status, Error)
            raise kind(self._reason(status))

    def _show(self, line: str) -> None:
        self._lines.append(line)
        is_note = line.startswith(NOTE) and not line.startswith(ERROR)
        if line.startswith(WARNING) or (is_note and self.display.progress):
            self.display.line(line)

    def _reason(self, status: int) -> str:
        log = "\n".join(self._lines)
        # An error may have several lines. mpirun's own notice starts with a rule.
        if error := re.search(rf"^{ERROR}(.*?)(?=^{NOTE}|^-{{20}}|\Z)", log, re.M | re.S):
            return error[1].strip()
        own = [line.removeprefix(NOTE) for line in self._lines if line.startswith(NOTE)]
        if status == ROWS_FAILED and own:
            failures = re.findall(rf"^{WARNING}(line \d+: .*)", log, re.M)
            return "\n".join([own[-1], *failures])
        return "\n".join([f"spillway ended with status {status}", *list(self._lines)[-20:]])
