"""Whatever ends a job, running it again gives the uninterrupted run's output, byte for byte."""

import os
import random
import shutil
import signal
import socket
import subprocess
import time

import namespaces
import pytest
from harness import command, spillway
from long_job import ROWS, Run, is_alive, paused, send, size_of, write_rows

from bench.server import wait_for

KILLS = int(os.environ.get("SPILLWAY_KILLS", 4))
SOME_ROWS_FAILED = 3
RANK_TIMEOUT = 3
IMPATIENT = {"SPILLWAY_RANK_TIMEOUT": str(RANK_TIMEOUT)}


class Job:
    def __init__(self, model, source, output, expected=None):
        self.model, self.source, self.output, self.expected = model, source, output, expected

    @property
    def args(self):
        files = ["--input", self.source, "--output", self.output]
        return ["batch", self.model, *files, "--device-map", "balanced"]  # every rank takes part

    def start(self, ranks=1, env=None):
        return Run(command(*self.args, ranks=ranks), env)

    def is_partly_written(self):
        written = self.output.read_bytes()
        return 0 < len(written) < len(self.expected) and self.expected.startswith(written)

    def is_whole(self):
        return self.output.read_bytes() == self.expected

    def resume(self, ranks=1):
        done = spillway(*self.args, ranks=ranks, status=SOME_ROWS_FAILED)
        assert self.is_whole()
        return done.stderr


@pytest.fixture(scope="module")
def uninterrupted(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uninterrupted")
    job = Job(tiny_model("llama"), write_rows(folder / "in.jsonl"), folder / "out.jsonl")
    spillway(*job.args, status=SOME_ROWS_FAILED)
    assert job.output.read_bytes().count(b"\n") == ROWS
    return job


@pytest.fixture
def job(uninterrupted, tmp_path):
    expected = uninterrupted.output.read_bytes()
    return Job(uninterrupted.model, uninterrupted.source, tmp_path / "out.jsonl", expected)


def kill_at_random(job, draw):
    """Starts the job and kills a rank or mpirun. Returns whether it was in time to."""
    ranks, written = draw.randint(1, 3), size_of(job.output)
    with job.start(ranks) as run:
        if draw.random() < 0.75:  # otherwise while it starts, plans or loads
            wait_for(lambda: size_of(job.output) > written or run.ended())
        time.sleep(draw.uniform(0, 0.5))
        victim = run.pid_of_rank(draw.randint(0, ranks)) or run.process.pid
        if not run.ended():
            send(victim, signal.SIGKILL)
        status = run.finish(seconds=30)
        assert status not in (0, 2), run.stderr
        return status != SOME_ROWS_FAILED


def test_kills_at_random_moments_change_nothing(job):
    draw, kills, jobs = random.Random(1), 0, 1
    while kills < KILLS:
        kills += kill_at_random(job, draw)
        assert size_of(job.output) == 0 or job.is_partly_written() or job.is_whole()
        if size_of(job.output) == len(job.expected):
            job.resume()
            job.output, jobs = job.output.with_name(f"out-{jobs}.jsonl"), jobs + 1
    job.resume(ranks=2)
    print(f"{kills} kills over {jobs} jobs of {ROWS} rows")


def test_a_drained_job_resumes_past_a_torn_line(job, input_gate):
    with job.start(ranks=2, env=input_gate.env) as run:
        input_gate.wait_for(run.process)
        with paused(run.pid_of_rank(1)):  # until mpirun has passed the signal on
            input_gate.open()
            run.process.send_signal(signal.SIGUSR1)
            wait_for(lambda: "draining" in run.stderr or run.ended())
        assert run.finish() == 75, run.stderr
    assert job.is_partly_written()
    os.truncate(job.output, size_of(job.output) - 20)
    assert "resuming" in job.resume()


@pytest.mark.parametrize(
    "rank, blow", [(1, signal.SIGKILL), (0, signal.SIGSTOP), (1, signal.SIGSTOP)]
)
def test_a_dead_or_paused_rank_ends_the_run_by_name(job, input_gate, rank, blow):
    with job.start(ranks=3, env=input_gate.env | IMPATIENT) as run:
        input_gate.wait_for(run.process)
        send(run.pid_of_rank(rank), blow)
        input_gate.open()
        assert run.finish(seconds=30) not in (0, 2, SOME_ROWS_FAILED)
        assert f"rank {rank}" in run.stderr and socket.gethostname() in run.stderr
    assert job.is_partly_written()


def test_a_slow_disk_is_not_taken_for_death(job, weights_gate, input_gate):
    with job.start(ranks=2, env=weights_gate.env | input_gate.env | IMPATIENT) as run:
        weights_gate.wait_for(run.process)
        time.sleep(RANK_TIMEOUT + 1)
        weights_gate.open()
        input_gate.wait_for(run.process)
    assert job.is_partly_written()


def test_a_rank_paused_while_it_loads_is_named(job, weights_gate):
    with job.start(ranks=2, env=weights_gate.env | IMPATIENT) as run:
        weights_gate.wait_for(run.process)
        send(run.pid_of_rank(1), signal.SIGSTOP)
        assert run.finish(seconds=30) == 1
        assert f"rank 1 on {socket.gethostname()}" in run.stderr
    assert not job.output.exists()


@pytest.mark.parametrize("locks", [{}, {"LOCKS": "granted"}, {"LOCKS": "unavailable"}])
def test_two_runs_cannot_share_a_job_and_a_killed_one_frees_it(job, input_gate, locks):
    env = input_gate.env | locks
    with job.start(env=env) as run:
        input_gate.wait_for(run.process)
        message = spillway(*job.args, "--overwrite", env=env, status=2).stderr
        assert "another run" in message
        assert f"process {run.process.pid} on {socket.gethostname()}" in message
    input_gate.close()
    with job.start(env=env) as run:
        input_gate.wait_for(run.process)
        assert "resuming" in run.stderr and "still runs" not in run.stderr
    assert job.is_partly_written()


def save_as_an_editor_does(path, contents):
    path.with_name("saved").write_bytes(contents)
    path.with_name("saved").replace(path)


def test_an_output_or_state_that_is_lost_under_the_job_is_written_again(job, input_gate):
    state = job.output.with_name("out.jsonl.job")
    with job.start(env=input_gate.env) as run:
        input_gate.wait_for(run.process)
        save_as_an_editor_does(job.output, job.output.read_bytes()[:-50])
        state.unlink()
        input_gate.open()
        assert run.finish() == SOME_ROWS_FAILED, run.stderr
    assert job.is_whole()
    with job.output.open("r+b") as file:  # as a node's crash leaves it
        file.seek(8192)
        file.write(bytes(4096))
    assert "rows/s" not in job.resume()


def test_an_edit_to_the_output_stops_the_job_and_is_kept(job, input_gate):
    with job.start(env=input_gate.env) as run:
        input_gate.wait_for(run.process)
        edited = job.output.read_bytes().replace(b'"id"', b'"ID"', 1)
        save_as_an_editor_does(job.output, edited)
        input_gate.open()
        assert run.finish() == 1
        assert f"line 1 of {job.output} is not what this job wrote" in run.stderr
    assert job.output.read_bytes() == edited


@pytest.mark.parametrize("ranks", [1, 2])
def test_ctrl_c_says_how_to_resume(job, input_gate, ranks):
    with Run(command(*job.args, "--overwrite", ranks=ranks), input_gate.env) as run:
        input_gate.wait_for(run.process)
        run.process.send_signal(signal.SIGINT)
        assert run.finish(seconds=30) not in (0, SOME_ROWS_FAILED)
        assert run.stderr.count("again, without --overwrite, to resume") == 1
    assert job.is_partly_written()


def test_a_drain_while_the_model_loads_does_not_wait_for_it(job, weights_gate):
    with job.start(ranks=2, env=weights_gate.env) as run:
        weights_gate.wait_for(run.process)
        run.process.send_signal(signal.SIGUSR1)
        assert run.finish(seconds=30) == 75, run.stderr
    assert not job.output.exists()


@pytest.mark.parametrize("changed", ["model/model.safetensors", "in.jsonl"])
def test_a_file_changed_under_the_job_stops_it_and_spoils_no_row(
    job, input_gate, tmp_path, changed
):
    job.model = shutil.copytree(job.model, tmp_path / "model")
    job.source = shutil.copy(job.source, tmp_path / "in.jsonl")
    original = shutil.copy2(tmp_path / changed, tmp_path / "original")
    with job.start(env=input_gate.env) as run, open(tmp_path / changed, "r+b", buffering=0) as file:
        input_gate.wait_for(run.process)
        file.seek(-5000, os.SEEK_END)
        file.write(bytes(5000))
        input_gate.open()
        assert run.finish() == 1
        assert changed in run.stderr and "changed" in run.stderr
    assert job.is_partly_written()
    shutil.copy2(original, tmp_path / changed)
    job.resume()


@pytest.mark.skipif(
    not namespaces.can_run(*namespaces.AS_ROOT, "--mount", "mount", "-t", "tmpfs", "none", "/mnt"),
    reason="a small disk cannot be mounted here",
)
def test_a_full_disk_is_named_and_keeps_the_finished_rows(job, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=5m none "$0"; "$@"; status=$?; cp "$0"/* "$0/.."; exit $status'
    on_disk = Job(job.model, job.source, disk / job.output.name)
    words = [*namespaces.AS_ROOT, "--mount", "sh", "-c", script, disk, *command(*on_disk.args)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1, done.stderr
    assert "disk is full" in done.stderr or "No space left" in done.stderr
    assert "resuming" in job.resume()


@pytest.mark.skipif(
    not namespaces.can_make_hosts(), reason="network namespaces cannot be made here"
)
class TestThreeHosts:
    BUDGETS = {"ash": "cpu=96MiB", "birch": "cpu=48MiB", "cedar": "cpu=64MiB"}

    @pytest.fixture
    def hosts(self, tmp_path):
        with namespaces.Hosts(list(self.BUDGETS), tmp_path) as hosts:
            yield hosts

    def start(self, hosts, job, names, env=None):
        options = ["--threads", 1, "--max-memory"]
        args = {name: [*job.args, *options, self.BUDGETS[name]] for name in names}
        return Run(hosts.mpirun(args), env)

    def test_give_the_output_of_one_rank(self, hosts, job):
        with self.start(hosts, job, self.BUDGETS) as run:
            assert run.finish() == SOME_ROWS_FAILED, run.stderr
            for rank, name in enumerate(self.BUDGETS):
                assert f"rank {rank} on {name}" in run.stderr
                assert hosts.bytes_sent(name) > 1_000_000, "it passed on no activations"
        assert job.is_whole()

    def test_end_in_time_when_a_link_is_cut_and_resume_on_two(self, hosts, job, input_gate):
        with self.start(hosts, job, self.BUDGETS, input_gate.env) as run:
            input_gate.wait_for(run.process)
            hosts.cut("birch")
            input_gate.open()
            cut_at = time.monotonic()
            wait_for(lambda: run.ended() and not any(map(is_alive, hosts.processes())), 30)
            print(f"every process had ended {time.monotonic() - cut_at:.1f} s after the cut")
            assert run.finish() == 1, run.stderr
            assert "rank 1 on birch" in run.stderr
        assert job.is_partly_written()

        with self.start(hosts, job, ["ash", "cedar"]) as run:
            assert run.finish() == SOME_ROWS_FAILED, run.stderr
            assert "resuming" in run.stderr
        assert job.is_whole()
