"""Holds a run at a known point, so that no test has to be quicker than the program."""

import os
import subprocess
from pathlib import Path

from bench.server import wait_for

# A job reads up to three windows of 4,096 rows before it has written any.
ROWS_BEFORE_INPUT_GATE = 3 * 4096


def build_library(folder):
    library = folder / "gates.so"
    sources = [Path(__file__).with_name(name) for name in ("gates.c", "mounts.c")]
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, *sources], check=True)
    return library


def preloading(library):
    # AddressSanitizer, if it is built in, would insist on being loaded first.
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": sanitizer}


class Gate:
    """Closed from the start, to any run that has `env`."""

    def __init__(self, library, variable, path):
        self._path = path
        self.env = preloading(library) | {variable: str(path)}
        self.close()

    def close(self):
        """Also forgets any earlier run that came here."""
        self._path.write_bytes(b"")

    def open(self):
        self._path.unlink()

    def wait_for(self, process):
        """Returns once the run that `process` started is held."""
        wait_for(lambda: self._path.stat().st_size > 0 or process.poll() is not None)
        assert process.poll() is None, "the run ended before it came to the gate"
