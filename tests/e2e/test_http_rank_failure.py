"""What a server's clients learn when one of its ranks dies."""

import contextlib
import http.client
import json
import re
import signal
import subprocess
import sys

import psutil
import pytest
from long_job import Run
from namespaces import Hosts, can_make_hosts
from serving import serve

from bench.server import wait_for

CLIENTS = 120
BODY = {"prompt": "A", "max_tokens": 100, "ignore_eos": True}


@contextlib.contextmanager
def waiting_clients(server):
    """Every other one streams, and every third will not keep its connection."""
    with contextlib.ExitStack() as stack:
        clients = []
        for number in range(CLIENTS):
            client = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
            body = json.dumps(BODY | {"stream": number % 2 == 0})
            headers = {"Connection": "keep-alive" if number % 3 else "close"}
            client.request("POST", "/v1/completions", body, headers)
            clients.append(stack.enter_context(contextlib.closing(client)))
        wait_for(lambda: sum(map(server.get("/status").get, ("waiting", "running"))) == CLIENTS)
        yield clients


def errors(clients):
    """The message that ends each reply."""
    replies = (client.getresponse().read().decode() for client in clients)
    return [json.loads(text.split("data: ")[-1])["error"]["message"] for text in replies]


@pytest.mark.parametrize("links", ["self,vader", "self,tcp"])
def test_every_client_is_told_which_rank_was_killed(tiny_model, tmp_path, links):
    with (
        serve(tiny_model("qwen2"), tmp_path, ranks=3, env={"OMPI_MCA_btl": links}) as server,
        contextlib.ExitStack() as stack,
    ):
        middle = server.ranks()[1]
        middle.suspend()  # so that no request can finish first
        clients = stack.enter_context(waiting_clients(server))
        middle.kill()
        assert all("rank 1 on " in message for message in errors(clients))
        health = server.get("/health")
        assert health["status"] == "failed" and "rank 1 on " in health["error"]
        assert server.process.wait(60) == 128 + signal.SIGKILL
        assert "error: rank 1 on " in server.log()


def test_sigterm_names_the_rank_that_had_stopped_answering(tiny_model, tmp_path):
    with serve(tiny_model("qwen2"), tmp_path, ranks=3) as server:
        first, middle, last = server.ranks()
        middle.suspend()
        with waiting_clients(server) as clients:
            wait_for(lambda: server.get("/health")["ranks"][1]["silent_seconds"] >= 1.5)
            last.terminate()
            first.terminate()
            assert all("rank 1 on " in message for message in errors(clients))


ASK = """
import http.client, sys
client = http.client.HTTPConnection("127.0.0.1", 8080)
print("ready", flush=True)
sys.stdin.read()
client.request("POST", "/v1/completions", '{"prompt": "A"}')
print(client.getresponse().read().decode())
"""


@pytest.mark.skipif(not can_make_hosts(), reason="network namespaces cannot be made here")
def test_a_client_is_told_of_a_rank_that_is_killed_on_another_host(tiny_model, tmp_path):
    words = "serve", tiny_model("qwen2"), "--device-map", "balanced", "--state-dir", tmp_path / "s"
    names = ["first", "middle", "last"]
    # A remote shell that exits interrupts the pause that mpirun makes before it kills the ranks.
    with (
        Hosts(names, tmp_path, linger=4) as hosts,
        Run(hosts.mpirun(dict.fromkeys(names, words))) as run,
    ):
        wait_for(lambda: "ready at" in run.stderr or run.ended())
        [middle] = (
            process
            for process in map(psutil.Process, hosts.processes())
            if process.environ().get("OMPI_COMM_WORLD_RANK") == "1"
        )
        ask = [*hosts.enter("first"), sys.executable, "-S", "-c", ASK]
        with subprocess.Popen(ask, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
            assert client.stdout.readline()
            middle.kill()
            reply = client.communicate(timeout=60)[0].decode()
        # A reset connection can leave Open MPI, and the heartbeats with it, stuck on rank 0.
        assert run.finish() != 0 and "rank 1" in run.stderr
        named = "(rank 1 on middle|a rank on another host) stopped answering"
        assert re.search(named, reply), run.stderr
