"""A job long enough to interrupt, and a run of it in the background."""

import contextlib
import os
import random
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
from harness import write_jsonl

from bench.server import wait_for

# Several windows, so that the input gate holds the job with rows both written and unread.
ROWS = 24_000


def write_rows(path):
    """Greedy, sampled, beam and bad rows, mixed."""
    draw = random.Random(1)
    kinds = [{"temperature": 0}] * 8 + [{"temperature": 1}] * 8 + [{"num_beams": 2}, {"n": 0}]
    rows = (
        {
            "id": number,
            "prompt": [draw.randrange(4, 200) for _ in range(draw.randint(2, 6))],
            "max_tokens": draw.randint(1, 4),
            "return_token_ids": True,
            **draw.choice(kinds),
        }
        for number in range(ROWS)
    )
    return write_jsonl(path, rows)


def size_of(path):
    return path.stat().st_size if path.exists() else 0


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def has_pending_signal(pid):
    return int(re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1], 16) != 0


def send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


@contextlib.contextmanager
def paused(pid):
    process = psutil.Process(pid)
    process.suspend()
    wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
    try:
        yield
    finally:
        send(pid, signal.SIGCONT)


class Run:
    """A command in a session of its own, which is how its ranks are found even once orphaned."""

    def __init__(self, words, env=None):
        self._scratch = tempfile.TemporaryDirectory()  # a killed mpirun leaves files behind
        self._log = Path(self._scratch.name) / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stderr=log,
                env={**os.environ, "TMPDIR": self._scratch.name, **(env or {})},
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.processes():
            send(pid, signal.SIGKILL)
        self.process.wait()
        self._scratch.cleanup()

    @property
    def stderr(self):
        return self._log.read_text()

    def ended(self):
        return self.process.poll() is not None

    def processes(self):
        found = []
        for pid in (int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
            with contextlib.suppress(OSError):
                if os.getsid(pid) == self.process.pid and is_alive(pid):
                    found.append(pid)
        return found

    def pid_of_rank(self, rank):
        for pid in self.processes():
            with contextlib.suppress(OSError):
                variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
                if f"OMPI_COMM_WORLD_RANK={rank}".encode() in variables:
                    return pid
        return None

    def finish(self, seconds=120):
        """The exit status, once no process is left."""
        wait_for(lambda: self.ended() and not self.processes(), seconds)
        return self.process.returncode
