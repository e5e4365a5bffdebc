"""A `spillway serve` that only this process can use, and its HTTP client."""

import contextlib
import http.client
import json
import re
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from spillway._errors import Error, Refused
from spillway._launch import PathLike
from spillway._process import Process
from spillway._rows import to_json

HOST = "127.0.0.1"
OWN_FLAGS = {"host", "port", "state_dir", "no_auth", "sagemaker"}
# A server that has failed is gone within this time.
EXIT_SECONDS = 30
LOG_INTERVAL_SECONDS = 60


class Server:
    def __init__(
        self,
        model: PathLike,
        flags: Mapping[str, Any],
        *,
        ranks: int,
        mpirun_options: Sequence[str],
        progress: bool,
    ) -> None:
        if taken := sorted(OWN_FLAGS & flags.keys()):
            raise TypeError(f"an LLM's server is private, so it takes no {', '.join(taken)}")
        self._key = secrets.token_urlsafe(32)
        self._process = Process(
            "serve",
            model,
            {**flags, "host": HOST, "port": 0},
            ranks=ranks,
            mpirun_options=mpirun_options,
            progress=progress,
            env={"SPILLWAY_API_KEY": self._key},
        )
        try:
            self._port = self._await_port()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._process.close()

    def events(self, path: str, body: Mapping[str, Any]) -> Iterator[Any]:
        """Closing the iterator closes the connection, which cancels the request."""
        with self._request("POST", path, to_json(body)) as reply:
            for line in reply:
                if line.startswith(b"data: [DONE]"):
                    return
                if line.startswith(b"data: "):
                    event = json.loads(line.removeprefix(b"data: "))
                    if "error" in event:
                        raise Error(event["error"]["message"])
                    yield event
            raise ConnectionError("the stream ended early")

    def run_batch(self, path: str, bodies: Sequence[Mapping[str, Any]]) -> Iterator[Any]:
        """OpenAI Batch output lines, in any order. A body's index is its `custom_id`."""
        rows = ({"custom_id": at, "url": path, "body": body} for at, body in enumerate(bodies))
        upload = self._upload(b"\n".join(map(to_json, rows)))
        batch = self._call("POST", "/v1/batches", {"input_file_id": upload, "endpoint": path})
        try:
            batch = self._await_batch(batch["id"], len(bodies))
        except BaseException:
            with contextlib.suppress(Error):
                self._call("POST", f"/v1/batches/{batch['id']}/cancel")
            raise
        finally:
            self._process.display.status("")
        self._call("DELETE", f"/v1/files/{upload}")
        if batch["status"] != "completed":
            raise Error(batch["errors"]["data"][0]["message"])
        for file in filter(None, (batch["output_file_id"], batch["error_file_id"])):
            with self._request("GET", f"/v1/files/{file}/content") as reply:
                lines = reply.read().splitlines()
            self._call("DELETE", f"/v1/files/{file}")
            yield from map(json.loads, lines)

    def _await_port(self) -> int:
        for line in self._process.follow():
            if ready := re.fullmatch(r"spillway: ready at \S+:(\d+)", line):
                return int(ready[1])
        self._process.finish()
        raise Error("the server ended before it was ready")

    def _await_batch(self, name: str, rows: int) -> Any:
        display = self._process.display
        start = logged = time.monotonic()
        while True:
            batch = self._call("GET", f"/v1/batches/{name}")
            if batch["status"] in ("completed", "failed"):
                return batch
            now, counts = time.monotonic(), batch["request_counts"]
            done = counts["completed"] + counts["failed"]
            status = f"{done}/{rows} rows in {now - start:.0f} s"
            if display.live:
                display.status(f"[{'#' * (16 * done // rows):16}] {status}")
            elif display.progress and now > logged + LOG_INTERVAL_SECONDS:
                display.line(f"spillway: {status}")
                logged = now
            # The end is noticed after at most a hundredth more.
            time.sleep(min(max((now - start) / 100, 0.005), 0.25))

    def _upload(self, contents: bytes) -> str:
        boundary = secrets.token_hex(16)
        part = f"--{boundary}\r\nContent-Disposition: form-data; name="
        head = f'{part}"purpose"\r\n\r\nbatch\r\n{part}"file"; filename="rows.jsonl"\r\n\r\n'
        form = b"".join([head.encode(), contents, f"\r\n--{boundary}--\r\n".encode()])
        kind = f"multipart/form-data; boundary={boundary}"
        with self._request("POST", "/v1/files", form, kind) as reply:
            return json.load(reply)["id"]

    def _call(self, method: str, path: str, body: object = None) -> Any:
        with self._request(method, path, None if body is None else to_json(body)) as reply:
            return json.load(reply)

    @contextlib.contextmanager
    def _request(
        self, method: str, path: str, body: bytes | None = None, kind: str = "application/json"
    ) -> Iterator[http.client.HTTPResponse]:
        self._require_running(0)  # or another program may have the port by now
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": kind}
        connection = http.client.HTTPConnection(HOST, self._port, timeout=None)
        try:
            connection.connect()
            # The server refuses a body that is too large without reading all of it.
            with contextlib.suppress(ConnectionError):
                connection.request(method, path, body, headers)
            with connection.getresponse() as reply:
                if reply.status != 200:
                    message = json.load(reply)["error"]["message"]
                    raise Refused(message) if reply.status in (400, 413) else Error(message)
                yield reply
        except (ConnectionError, http.client.HTTPException) as error:
            self._require_running(EXIT_SECONDS)
            raise Error(f"the connection to the server was lost: {error}") from error
        finally:
            connection.close()

    def _require_running(self, seconds: float) -> None:
        for _ in self._process.follow(wait=False):
            pass
        ended = self._process.ends_within(seconds)
        if self._process.closed:
            raise Error("this LLM is closed")
        if ended:
            self._process.finish()
            raise Error("the server has ended")
