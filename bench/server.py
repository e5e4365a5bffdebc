"""A `spillway serve` process, for benchmarks and tests."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

import psutil

T = TypeVar("T")


def wait_for(find: Callable[[], T | None], seconds: float = 120) -> T:
    """The first true value that `find` gives."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing after {seconds} s")
        time.sleep(0.02)
    return found


class Server:
    """Starts `command`, which must be a serve command, on a free port of the loopback address."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self.key = (env or {}).get("SPILLWAY_API_KEY", "")
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        self.process = psutil.Popen(
            [*command, "--port", "0"],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env={**os.environ, "SPILLWAY_API_KEY": "", **(env or {})},
        )
        self.port = int(self._await_line(r"listening on \S+:(\d+)")[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._log.close()

    def wait_until_ready(self) -> Self:
        self._await_line("ready at")
        return self

    def log(self) -> str:
        with open(self._log.name, errors="replace") as log:
            return log.read()

    def ranks(self) -> list[Any]:
        """Their psutil processes, in order."""
        children = self.process.children()
        children.sort(key=lambda child: int(child.environ()["OMPI_COMM_WORLD_RANK"]))
        return children or [self.process]

    def get(self, path: str) -> Any:
        """The JSON at `path`, whatever its status."""
        return self._exchange("GET", path, None)

    def post(self, path: str, body: object) -> Any:
        return self._exchange("POST", path, json.dumps(body))

    def kill(self) -> None:
        """Ends the ranks with SIGKILL. mpirun then clears up after them and leaves."""
        if self.process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in self.process.children() or [self.process]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
        self.process.wait()

    def _exchange(self, method: str, path: str, body: str | None) -> Any:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, {"Authorization": f"Bearer {self.key}"})
            return json.load(connection.getresponse())

    def _await_line(self, pattern: str) -> re.Match[str]:
        def find() -> re.Match[str] | None:
            if self.process.poll() is not None:
                raise RuntimeError(f"the server ended with {self.process.returncode}: {self.log()}")
            return re.search(pattern, self.log())

        try:
            return wait_for(find, 600)
        except BaseException:
            self.kill()
            raise
