"""Measures the HTTP server."""

import argparse
import asyncio
import http.client
import io
import json
import multiprocessing
import random
import resource
import socket
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import Mock

from bench import machine
from bench.console import BenchError, run, verdict
from bench.program import Batch, Row, spillway
from bench.server import Server, wait_for
from bench.store import MIB, scratch_folder


@dataclass(frozen=True)
class Setup:
    model: str
    ranks: int
    scratch: Path

    def serve(self, concurrency: int) -> Server:
        options = ("--state-dir", self.scratch / "state", "--max-concurrency", concurrency)
        return Server(spillway("serve", self.model, *options, ranks=self.ranks)).wait_until_ready()

    def batch(self, bodies: Sequence[Row]) -> tuple[list[str], float]:
        """The answers of `spillway batch`, and its seconds from loaded to the last row written."""
        answers, timing = Batch(bodies, self.scratch).run(self.model, ranks=self.ranks)
        return [answer["text"] for answer in answers], timing.working


def make_bodies(count: int, prompt_tokens: int, answer_tokens: int) -> list[Row]:
    draw = random.Random(1)
    fields = {"max_tokens": answer_tokens, "ignore_eos": True, "temperature": 0}
    return [
        {"prompt": draw.choices(range(10, 400), k=prompt_tokens), **fields} for _ in range(count)
    ]


def encode(body: Row, connection: str = "close") -> bytes:
    text = json.dumps(body)
    head = f"Host: localhost\r\nConnection: {connection}\r\nContent-Length: {len(text)}"
    return f"POST /v1/completions HTTP/1.1\r\n{head}\r\n\r\n{text}".encode()


def streamed_text(reply: bytes) -> str | None:
    """None unless the stream is whole."""
    response = http.client.HTTPResponse(Mock(makefile=lambda _: io.BytesIO(reply)))
    try:
        response.begin()
        *events, last, _ = response.read().split(b"\n\n")
    except (http.client.HTTPException, ValueError):
        return None
    events = [event for event in events if event.startswith(b"data:")]  # not the keep-alives
    if last != b"data: [DONE]":
        return None
    return "".join(json.loads(event[len("data:") :])["choices"][0]["text"] for event in events)


async def stream_all(
    port: int, bodies: Sequence[Row], leave_after: Sequence[int | None]
) -> list[bytes]:
    """Sends every request at once. A client with a number leaves after that many events."""
    requests = [encode(body | {"stream": True}) for body in bodies]
    clients = [await asyncio.open_connection("127.0.0.1", port) for _ in bodies]
    for (_, writer), request in zip(clients, requests, strict=True):
        writer.write(request)

    async def listen(index: int) -> bytes:
        (reader, writer), events = clients[index], leave_after[index]
        reply = await reader.read() if events is None else b""
        for _ in range(events or 0):
            await reader.readuntil(b"\n\n")
        writer.close()
        return reply

    return await asyncio.gather(*map(listen, range(len(bodies))))


def round_trip(client: socket.socket, request: bytes) -> float:
    """Seconds until a small JSON reply has come."""
    start = time.perf_counter()
    client.sendall(request)
    reply = client.recv(1 << 16)
    seconds = time.perf_counter() - start
    if not (reply.startswith(b"HTTP/1.1 200") and reply.endswith(b"}")):
        raise RuntimeError(f"unexpected reply: {reply!r}")
    return seconds


def poll_health(port: int, seconds: float) -> list[float]:
    times, end = [], time.monotonic() + seconds
    with socket.create_connection(("127.0.0.1", port)) as client:
        while time.monotonic() < end:
            times.append(round_trip(client, b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"))
            time.sleep(0.02)
    return times


def spread(times: Sequence[float]) -> str:
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    figures = {"median": cuts[49], "99th percentile": cuts[98], "worst": max(times)}
    return ", ".join(f"{name} {1000 * seconds:.2f} ms" for name, seconds in figures.items())


def in_flight(server: Server) -> int:
    status = server.get("/status")
    return int(status["waiting"] + status["running"])


def soak(setup: Setup, seconds: float, pause: float, streams: int = 1000) -> bool:
    """Waves of simultaneous streams, a third of which leave, checked against `spillway batch`."""
    tokens, draw = 48, random.Random(2)
    bodies = make_bodies(3 * streams, 12, tokens)
    expected, _ = setup.batch(bodies)
    counts: Counter[str] = Counter()
    memory = []
    spawn = multiprocessing.get_context("spawn")
    with setup.serve(streams) as server, ProcessPoolExecutor(1, spawn) as observer:
        health = observer.submit(poll_health, server.port, seconds)
        while not health.done():
            chosen = draw.sample(range(len(bodies)), streams)
            leave = [draw.randrange(tokens) if draw.random() < 1 / 3 else None for _ in chosen]
            replies = asyncio.run(stream_all(server.port, [bodies[i] for i in chosen], leave))
            for index, events, reply in zip(chosen, leave, replies, strict=True):
                if events is not None:
                    counts["left"] += 1
                else:
                    counts["right" if streamed_text(reply) == expected[index] else "wrong"] += 1
            wait_for(lambda: in_flight(server) == 0)
            memory.append(sum(rank.memory_info().rss for rank in server.ranks()) / MIB)
            time.sleep(pause)
        cache = server.get("/status")["cache_tokens_used"]

    tenth = max(1, len(memory) // 10)
    early, late = max(memory[: 2 * tenth]), max(memory[-tenth:])
    print(f"{len(memory)} waves of {streams} streams: {dict(counts)}; {cache} KV cache tokens held")
    print(f"resident memory: {early:.0f} MiB in the first fifth, {late:.0f} MiB in the last tenth")
    print(f"/health, {len(health.result())} times: {spread(health.result())}")
    return all(
        [
            verdict("every stream is right", not counts["wrong"]),
            verdict("nothing leaks", not cache and late < 1.05 * early),
            verdict("/health answers within 50 ms", max(health.result()) < 0.05),
        ]
    )


def throughput(setup: Setup, requests: int = 64, tokens: int = 64, rounds: int = 3) -> bool:
    """The same requests as rows of a batch and as streams, turn about, each in a new process."""
    bodies = make_bodies(requests, tokens, tokens)
    times: dict[str, list[float]] = {"batch": [], "HTTP": []}
    for _ in range(rounds):
        expected, seconds = setup.batch(bodies)
        times["batch"].append(seconds)
        with setup.serve(requests) as server:
            start = time.perf_counter()
            replies = asyncio.run(stream_all(server.port, bodies, [None] * requests))
            times["HTTP"].append(time.perf_counter() - start)
        if [streamed_text(reply) for reply in replies] != expected:
            raise BenchError("the answers over HTTP differ from the batch's")
    for name, each in times.items():
        rates = ", ".join(f"{requests * tokens / seconds:.0f}" for seconds in each)
        print(f"{name}: {rates} generated tokens a second")
    share = statistics.median(times["batch"]) / statistics.median(times["HTTP"])
    print(f"HTTP reaches {share:.1%} of batch, by the medians")
    return verdict("HTTP reaches 95% of batch", share >= 0.95)


def latency(setup: Setup, requests: int = 3000) -> bool:
    """One-token requests, one at a time. The time outside compute bounds the server's cost."""
    request = encode(make_bodies(1, 8, 1)[0], connection="keep-alive")
    with setup.serve(1) as server, socket.create_connection(("127.0.0.1", server.port)) as client:
        times = [round_trip(client, request) for _ in range(requests)]
        compute = sum(rank["compute_seconds"] for rank in server.get("/status")["ranks"]) / requests
    rest = statistics.mean(times) - compute
    print(f"round trip: {spread(times)}")
    print(f"on average {1000 * compute:.2f} ms is the model and {1000 * rest:.2f} ms all the rest")
    return verdict("the server adds under 1 ms", rest < 0.001)


def fairness(setup: Setup, long_prompt: int = 4000) -> bool:
    """A short request, sent at several moments while a long prompt is being computed."""
    long_bodies = iter(make_bodies(5, long_prompt, 1))
    short = make_bodies(1, 12, 8)[0]
    with setup.serve(64) as server, ThreadPoolExecutor(1) as background:

        def seconds(body: Row) -> float:
            start = time.perf_counter()
            if "error" in (reply := server.post("/v1/completions", body)):
                raise BenchError(reply["error"]["message"])
            return time.perf_counter() - start

        short_alone, long_alone = seconds(short), seconds(next(long_bodies))
        behind = []
        for moment in (0.02, 0.3, 0.6, 0.8):
            running = background.submit(seconds, next(long_bodies))
            time.sleep(moment * long_alone)
            behind.append(seconds(short))
            running.result()
    print(f"alone: {long_alone:.2f} s for the long prompt, {short_alone:.2f} s for the short one")
    print(f"the short request behind the long: {', '.join(f'{wait:.2f}' for wait in behind)} s")
    return verdict(
        "it takes under a quarter of the long prompt's time", max(behind) < long_alone / 4
    )


def main() -> bool:
    parser = argparse.ArgumentParser("./dev bench serving", description=__doc__)
    measures: dict[str, Callable[[Setup], bool]] = {
        "throughput": throughput,
        "latency": latency,
        "fairness": fairness,
    }
    parser.add_argument("measure", choices=["soak", *measures])
    parser.add_argument("model", help="decoder-only, with a tokenizer; tiny for soak and latency")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=600, help="of the soak")
    parser.add_argument("--pause", type=float, default=0, help="seconds between the soak's waves")
    options = parser.parse_args()
    max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    print(machine.describe(), flush=True)
    with scratch_folder() as scratch:
        setup = Setup(options.model, options.ranks, scratch)
        if options.measure == "soak":
            return soak(setup, options.seconds, options.pause)
        return measures[options.measure](setup)


if __name__ == "__main__":
    run(main)
