"""Ranks that die, pause or dawdle while rank 0's main thread is stuck in a read."""

import contextlib
import os
import select
import signal
import socket
import time

import pytest
from harness import SPILLWAY
from long_job import Run, send

from bench.server import wait_for

TIMEOUT = 3


@contextlib.contextmanager
def stuck_run(model, folder):
    """Three ranks, the first waiting for the rest of its prompt, and a way to end that prompt."""
    pipe = folder / "prompt"
    os.mkfifo(pipe)
    script = 'exec "$0" run "$1" --max-tokens 4 <"$2"'
    words = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "3"]
    words += ["sh", "-c", script, SPILLWAY, model, pipe]
    with (
        pipe.open("r+b", buffering=0) as prompt,
        Run(words, {"SPILLWAY_RANK_TIMEOUT": str(TIMEOUT)}) as run,
    ):
        prompt.write(b"Hello")
        wait_for(lambda: not select.select([prompt], [], [], 0)[0] or run.ended())
        yield run, prompt.close


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "paused"])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_lost_rank_is_named_and_no_process_is_left(tiny_model, tmp_path, rank, blow):
    with stuck_run(tiny_model("gpt2"), tmp_path) as (run, _):
        send(run.pid_of_rank(rank), blow)
        status, host = run.finish(seconds=30), socket.gethostname()
        if blow == signal.SIGSTOP:
            assert status == 1 and run.stderr.count("spillway: error") == 1, run.stderr
            assert f"error: rank {rank} on {host} has not answered" in run.stderr
        else:
            assert status != 0 and f"rank {rank}" in run.stderr and host in run.stderr


def test_a_slow_read_a_suspended_job_and_sigusr1_end_nothing(tiny_model, tmp_path):
    with stuck_run(tiny_model("gpt2"), tmp_path) as (run, end_prompt):
        ranks = [run.pid_of_rank(rank) for rank in range(3)]
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for pid in ranks:
                send(pid, number)
            time.sleep(TIMEOUT + 1)
        for pid in ranks:
            send(pid, signal.SIGUSR1)
        end_prompt()
        assert run.finish() == 0, run.stderr
