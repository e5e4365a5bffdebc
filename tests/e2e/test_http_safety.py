"""Limits, clients that misbehave, and the server's start and end."""

import contextlib
import http.client
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest
from harness import need_true_memory, spillway
from huggingface_hub import InferenceClient
from oracle import config_of
from serving import TestedServer, serve

from bench.server import wait_for

LIMITS = "--max-concurrency", 4, "--max-context", 128
SMALL_BUDGET = "--max-memory", "cpu=100MiB"
REQUEST_MEMORY = (16 << 20) + (100 << 20) // 32  # what the plan sets aside under that
LONG = {"prompt": "A", "max_tokens": 100, "ignore_eos": True}


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("server") / "state"


@pytest.fixture(scope="module")
def server(tiny_model, state):
    with serve(tiny_model("qwen2"), state, *LIMITS) as server:
        yield server


def send(server, path, body, headers=""):
    """Sends a request and returns its socket."""
    text = json.dumps(body)
    client = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    headers = headers or f"Content-Length: {len(text)}"
    client.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n{text}".encode())
    return client


def await_requests(server, count):
    def admitted():
        status = server.get("/status")
        return status["waiting"] + status["running"] == count

    wait_for(admitted)


def test_a_public_address_needs_a_key(tmp_path):
    args = ("serve", "none", "--host", "0.0.0.0", "--port", 0, "--state-dir", tmp_path)
    refusal = spillway(*args, ranks=2, status=2, env={"SPILLWAY_API_KEY": ""}).stderr
    assert "SPILLWAY_API_KEY" in refusal and "listening" not in refusal


def test_the_state_is_private_and_has_one_server(server, state):
    assert "listening on http://127.0.0.1:" in server.log()
    assert state.stat().st_mode & 0o777 == 0o700
    refusal = spillway("serve", "none", "--port", 0, "--state-dir", state, status=2).stderr
    assert "another server" in refusal


def test_limits_are_refused_with_their_status(server):
    for path, size in (("/v1/completions", (4 << 20) + 1), ("/v1/files", 201 << 20)):
        headers = f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {size}"
        with send(server, path, {}, headers) as client:
            assert client.recv(12) == b"HTTP/1.1 413"
    for body, named in (
        (b"[" * 100_000, "deeper"),
        (b'{"prompt": "\xff"}', "JSON"),
        (json.dumps({"prompt": [1] * 129}), "128"),
        (json.dumps({"prompt": ["A"] * 5}), "--max-concurrency"),
        (json.dumps({"prompt": ["A"] * 2000, "target_lang": "x" * 10**6}), "may hold"),
        (json.dumps({"prompt": "A"} | {str(i): 0 for i in range(100_000)}), "`0`|keys"),
    ):
        with pytest.raises(openai.BadRequestError, match=named):
            content = body if isinstance(body, bytes) else body.encode()
            server.openai.post("/completions", content=content, cast_to=object)
    assert server.http.get("/nothing").status_code == 404
    assert server.http.get("/v1/completions").headers["Allow"] == "POST"


def test_bodies_without_a_key_leave_room_for_those_with_one(tiny_model, tmp_path):
    size, env = 90_000, {"SPILLWAY_API_KEY": "secret"}
    with serve(tiny_model("qwen2"), tmp_path, *SMALL_BUDGET, ranks=1, env=env) as server:
        with contextlib.ExitStack() as stack:
            length = f"Content-Length: {size}"
            clients = [
                stack.enter_context(send(server, "/translate", {}, length)) for _ in range(5)
            ]
            refused, _, _ = select.select(clients, [], [], 20)
            assert refused[0].recv(12) == b"HTTP/1.1 429"
            padded = json.dumps(LONG).ljust(size)
            assert server.http.post("/v1/completions", content=padded).status_code == 200
        wait_for(
            lambda: (
                httpx.post(f"{server.url}/translate", content=padded, trust_env=False).status_code
                == 401
            )
        )


def test_memory_stays_within_the_budget_whatever_clients_send(tiny_model, tmp_path):
    need_true_memory()
    with (
        ThreadPoolExecutor(8) as pool,
        serve(tiny_model("qwen2"), tmp_path, *SMALL_BUDGET, ranks=1) as server,
    ):

        def post(path, body):
            return server.http.post(path, content=json.dumps(body, separators=(",", ":")))

        def peak():
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])

        server.complete(**LONG)
        before = peak()
        text = "a b, " * ((4 << 20) // 5 - 10)
        for reply in pool.map(lambda _: post("/tokenize", {"prompt": text}), range(8)):
            assert reply.status_code == 413 and "--max-memory" in reply.text
        size = int(re.search(r"over (\d+) bytes", reply.text)[1]) - 200

        replies = [pool.submit(post, "/tokenize", {"prompt": text[:size]}) for _ in range(32)]
        assert server.complete(**LONG)
        assert {reply.result().status_code for reply in replies} == {200}
        for item, cost in ((0, 2), ([], 5), ("", 7), ({"": 0}, 13), ([[[[[[[[]]]]]]]], 33)):
            for name in ("prompt", "stop", "logit_bias"):
                body = {"prompt": "A", name: [item] * (size // cost)}
                assert post("/v1/completions", body).status_code == 400

        with contextlib.ExitStack() as stack:
            head = "".join(f"{number}:\r\n" for number in range(2000)) + "Content-Length: 9"
            for _ in range(100):
                stack.enter_context(send(server, "/tokenize", {}, head))
            assert server.complete(**LONG)
        unread = LONG | {"n": 128, "temperature": 1, "stream": True}
        with send(server, "/v1/completions", unread) as client:
            assert client.recv(12) == b"HTTP/1.1 200"
            await_requests(server, 0)
        print(f"the peak grew by {(peak() - before) / 2**20:.1f} MiB")
        assert peak() - before < REQUEST_MEMORY


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_without_a_key_files_and_batches_answer_only_the_servers_user(server):
    batch = server.start_batch([{"prompt": "confidential", "max_tokens": 1}])

    def as_another_user(method, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", server.port)
        os.seteuid(65534)  # a socket belongs to the user who makes it
        try:
            connection.sock = socket.socket()
        finally:
            os.seteuid(0)
        with contextlib.closing(connection):
            connection.sock.connect(("127.0.0.1", server.port))
            connection.request(method, path, body)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    paths = server.get("/openapi.json")["paths"]
    stored = [path for path in paths if path.startswith(("/v1/files", "/v1/batches"))]
    assert len(stored) == 6
    for path in stored:
        known = batch.input_file_id if "files" in path else batch.id
        for method in paths[path].keys() - {"parameters"}:
            status, text = as_another_user(method.upper(), re.sub("{.*}", known, path))
            assert status == 403 and "SPILLWAY_API_KEY" in text
    assert json.loads(as_another_user("GET", "/status")[1])["batches"] == []
    assert as_another_user("POST", "/v1/completions", json.dumps(LONG))[0] == 200
    assert server.get("/status")["batches"][0]["id"] == batch.id
    output = wait_for(lambda: server.openai.batches.retrieve(batch.id).output_file_id)
    assert all(server.openai.files.delete(file).deleted for file in (batch.input_file_id, output))


def test_a_keyless_sagemaker_endpoint_serves_two_routes_within_its_time_limit(tiny_model, tmp_path):
    env = {"SPILLWAY_INVOCATION_TIMEOUT": "3"}
    with serve(tiny_model("qwen2"), tmp_path, "--sagemaker", env=env) as server:
        assert server.http.get("/ping").status_code == 200
        for path in ("/", "/status", "/v1/files", "/v1/batches", "/v1/completions", "/metrics"):
            reply = server.http.get(path)
            assert reply.status_code == 404 and "only /ping and /invocations" in reply.text
        with send(server, "/invocations", {}, f"Content-Length: {(6 << 20) + 1}") as client:
            assert b"over 6291456 bytes" in client.recv(1000)
        with contextlib.ExitStack() as stack:
            with server.stalled():
                stream = stack.enter_context(
                    server.http.stream("POST", "/invocations", json=LONG | {"stream": True})
                )
                late = server.http.post("/invocations", json=LONG)
            assert late.status_code == 504 and "3 s" in late.text
            assert stream.read().endswith(b"data: [DONE]\n\n")


def test_real_clients_get_a_streams_head_at_once_and_skip_its_keep_alives(server):
    expected = server.complete("A", max_tokens=5, temperature=0)
    with contextlib.ExitStack() as stack:
        with server.stalled():
            chunks = server.openai.completions.create(
                model="any", prompt="A", max_tokens=5, temperature=0, stream=True
            )
            hub_client = stack.enter_context(InferenceClient(server.url))
            tokens = hub_client.text_generation("A", max_new_tokens=5, stream=True)
            beams = LONG | {"num_beams": 2, "stream": True}
            raw = stack.enter_context(server.http.stream("POST", "/v1/completions", json=beams))
            lines = raw.iter_lines()
            assert next(lines) == ": keep-alive"
        assert "".join(chunk.choices[0].text for chunk in chunks) == expected
        assert "".join(tokens) == expected
        assert "data: [DONE]" in lines


def test_an_abandoned_upload_leaves_nothing(server, state):
    headers = "Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 9999999"
    with send(server, "/v1/files", {}, headers) as client:
        client.sendall(b"\r\n--b\r\nContent-Disposition: form-data; name=file\r\n\r\n")
        client.sendall(bytes(1 << 20))
        wait_for(lambda: list(state.rglob("file-*")))
    wait_for(lambda: not list(state.rglob("file-*")))


def test_a_full_queue_gets_429_and_clients_that_leave_free_it(server):
    before = server.get("/status")["generated_tokens"]
    with server.stalled():
        clients = [send(server, "/v1/completions", LONG | {"stream": i < 2}) for i in range(4)]
        await_requests(server, 4)
        with pytest.raises(openai.RateLimitError):
            server.openai.completions.create(model="any", prompt="A")
        refusal = server.http.post("/generate", json={"inputs": "A"})
        assert (refusal.status_code, refusal.json()["error_type"]) == (429, "overloaded")
        for client in clients:
            client.close()
        left = 'route="/v1/completions",status="499"} 4'
        wait_for(lambda: left in server.http.get("/metrics").text)
        await_requests(server, 0)
    wait_for(lambda: server.get("/status")["cache_tokens_used"] == 0)
    assert server.get("/status")["generated_tokens"] - before <= 4 * 2
    whole_queue = {"prompt": ["A"] * 4, "max_tokens": 1}
    wait_for(lambda: server.http.post("/v1/completions", json=whole_queue).is_success)


def test_calls_that_could_hold_many_logprobs_take_turns(tiny_model, tmp_path):
    end = config_of(tiny_model("qwen2"))["eos_token_id"]
    half = {"prompt": "A", "n": 4, "max_tokens": 250, "logprobs": 1000, "logit_bias": {end: 100}}
    with ThreadPoolExecutor(8) as pool, serve(tiny_model("qwen2"), tmp_path) as server:
        with server.stalled():
            replies = [pool.submit(server.complete, **half) for _ in range(8)]
            await_requests(server, 8)
            with send(server, "/v1/completions", half):
                await_requests(server, 9)
            await_requests(server, 8)  # a client may leave while it waits
        assert [reply.result() for reply in replies] == [""] * 8
        steps = re.search(r"^spillway_steps_total (\d+)", server.http.get("/metrics").text, re.M)
        assert int(steps[1]) >= 8


def test_prompts_stay_out_of_the_log(server):
    server.complete("confidential", max_tokens=1)
    server.http.post("/v1/completions?confidential", content='{"prompt": "confidential')
    server.http.post("/generate", json={"inputs": "confidential " * 200})
    server.http.get("/confidential")
    assert "confidential" not in server.log() + server.http.get("/metrics").text


def test_schemathesis_finds_no_server_error(tiny_model, tmp_path):
    examples = os.environ.get("SPILLWAY_API_EXAMPLES")  # set it for the long run
    phases = "examples,coverage,fuzzing,stateful" if examples else "examples,fuzzing"
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    options = ["--checks", checks, "--max-examples", examples or "10", "--seed", "1", "--no-color"]
    options += ["--phases", phases, "--suppress-health-check", "all"]
    with serve(tiny_model("qwen2"), tmp_path / "state", *LIMITS) as server:
        run = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        done = subprocess.run([*run, *options], cwd=tmp_path, capture_output=True, text=True)
        print(done.stdout[-3000:])
        assert done.returncode == 0, done.stdout + done.stderr
        assert 'status="5' not in server.http.get("/metrics").text


def test_health_answers_while_the_model_downloads(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}"}
        env |= {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
        env |= {"HF_HUB_DOWNLOAD_TIMEOUT": "3600"}
        with TestedServer("some/model", tmp_path / "state", env=env) as server:
            for path in ("/health", "/ping"):
                reply = server.http.get(path)
                assert (reply.status_code, reply.json()["status"]) == (503, "loading")
                assert [rank["rank"] for rank in reply.json()["ranks"]] == [0, 1]
            assert server.http.post("/v1/completions", json=LONG).status_code == 503


def test_sigusr1_finishes_the_requests_under_way(tiny_model, tmp_path):
    with ThreadPoolExecutor() as pool, serve(tiny_model("qwen2"), tmp_path) as server:
        expected = server.complete(**LONG)
        with server.stalled():
            answer = pool.submit(server.complete, **LONG)
            await_requests(server, 1)
            server.process.send_signal(signal.SIGUSR1)
            wait_for(lambda: server.get("/health")["status"] == "draining")
            assert server.http.post("/v1/completions", json=LONG).status_code == 503
        assert answer.result() == expected
        assert server.process.wait(60) == 75


def test_health_is_degraded_for_as_long_as_a_rank_is_silent(server):
    with server.stalled():
        wait_for(lambda: server.get("/health")["ranks"][1]["status"] == "silent")
        assert server.http.get("/ping").status_code == 503
    wait_for(lambda: server.http.get("/ping").is_success)


def test_a_silent_rank_is_named_to_clients_and_ends_the_server(tiny_model, tmp_path):
    env = {"SPILLWAY_RANK_TIMEOUT": "3"}
    with ThreadPoolExecutor() as pool, serve(tiny_model("qwen2"), tmp_path, env=env) as server:
        with server.stalled():
            reply = pool.submit(server.http.post, "/v1/completions", json=LONG)
            assert reply.result().status_code == 500 and "rank 1" in reply.result().text
            assert server.process.wait(60) != 0
        with pytest.raises(httpx.TransportError):
            server.http.get("/health")
