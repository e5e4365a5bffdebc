"""The installed program, the archive's folder and the files in deploy/, away from the checkout."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import harness
import httpx
import pytest
import yaml
from harness import ROOT, batch, read_jsonl, spillway, write_json, write_jsonl
from long_job import ROWS, Run, has_pending_signal, paused, write_rows

from bench.server import wait_for

DEPLOY = ROOT / "deploy"
PROMPTS = [{"prompt": text, "max_tokens": 8, "temperature": 0} for text in ("One.", "And two.")]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", ROOT / "build", "--prefix", prefix], check=True)
    return prefix


@pytest.fixture(scope="module")
def packaged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packaged")
    subprocess.run([ROOT / "tools" / "package.sh", folder / "made"], check=True)
    yield (folder / "made").rename(folder / "moved since")
    shutil.rmtree(folder)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def path_with(*folders):
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])


def libraries_loaded(folder, *args, env=None, **options):
    """The files that the loader starts in the ranks of a command."""
    logs = folder / "loader"
    env = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(logs), **(env or {})}
    spillway(*args, env=env, **options)
    texts = [log.read_text() for log in folder.glob("loader.*")]
    ranks = [text for text in texts if re.search(r"initialize program: .*/spillway\n", text)]
    return {Path(file) for text in ranks for file in re.findall(r"calling init: (.*)", text)}


@pytest.mark.parametrize("kind", ["installed", "packaged"])
def test_a_paged_job_runs_under_mpirun(request, monkeypatch, tiny_model, tmp_path, kind):
    model = tiny_model("llama")
    expected = batch(model, PROMPTS, tmp_path)
    (tmp_path / "spillway").symlink_to(request.getfixturevalue(kind) / "bin" / "spillway")
    monkeypatch.setattr(harness, "SPILLWAY", tmp_path / "spillway")
    monkeypatch.chdir(tmp_path)
    paged = write_json(tmp_path / "map.json", {"": "0/disk", "model.layers.1": "1/disk"})
    assert batch(model, PROMPTS, tmp_path, "--device-map", paged, ranks=2) == expected
    loaded = libraries_loaded(tmp_path, "doctor")
    assert any(file.name == "libspillway_aten.so" for file in loaded)
    assert not [file for file in loaded if file.is_relative_to(ROOT / "build")]


def test_the_archive_alone_needs_only_the_c_and_cpp_runtime(monkeypatch, packaged, tmp_path):
    for tool in ("dirname", "readlink"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    monkeypatch.setattr(harness, "SPILLWAY", packaged / "bin" / "spillway")
    loaded = libraries_loaded(tmp_path, "doctor", env={"PATH": str(tmp_path)})
    others = {file.name.split(".so")[0] for file in loaded if not file.is_relative_to(packaged)}
    runtime = {"libc", "libm", "libdl", "librt", "libpthread", "libresolv", "libutil", "libgcc_s"}
    assert "libc" in others
    assert {name for name in others if not name.startswith("ld-")} <= {*runtime, "libstdc++"}


def test_ranks_of_the_archive_load_their_launchers_mpi(monkeypatch, packaged, tmp_path):
    monkeypatch.setattr(harness, "SPILLWAY", packaged / "bin" / "spillway")
    loaded = libraries_loaded(tmp_path, "--version", ranks=2)
    (mpi,) = [file for file in loaded if file.name.startswith("libmpi.")]
    assert mpi.resolve().is_relative_to(Path(shutil.which("mpirun")).resolve().parents[1])


def test_the_slurm_script_drains_requeues_and_resumes(installed, tiny_model, input_gate, tmp_path):
    mpirun = shutil.which("mpirun")
    script(tmp_path / "mpirun", f'exec {mpirun} --allow-run-as-root --oversubscribe -np 2 "$@"')
    script(tmp_path / "scontrol", 'echo "scontrol $*" >&2')
    output = tmp_path / "out.jsonl"
    words = [
        DEPLOY / "batch.sbatch",
        tiny_model("llama"),
        "--overwrite",
        "--device-map",
        "balanced",
    ]
    words += ["--input", write_rows(tmp_path / "in.jsonl"), "--output", output]
    env = {"PATH": path_with(tmp_path, installed / "bin"), "SLURM_JOB_ID": "7"}

    with Run(words, env | input_gate.env) as run:
        input_gate.wait_for(run.process)
        with paused(run.pid_of_rank(1)):  # until the signal has been passed on
            input_gate.open()
            run.process.send_signal(signal.SIGUSR1)
            wait_for(lambda: "draining" in run.stderr or run.ended())
        assert run.finish() == 0 and "scontrol requeue 7" in run.stderr, run.stderr
    with Run(words, env | {"SLURM_RESTART_COUNT": "1"}) as run:
        assert run.finish() == 3, run.stderr  # some of the rows are bad
        assert "resuming" in run.stderr and "scontrol" not in run.stderr
    assert [row["id"] for row in read_jsonl(output)] == list(range(ROWS))


def test_the_slurm_script_stops_requeueing(tmp_path):
    script(tmp_path / "mpirun", "exit 75")
    script(tmp_path / "scontrol", "exit 9")
    env = {"PATH": path_with(tmp_path), "SLURM_RESTART_COUNT": "50"}
    with Run([DEPLOY / "batch.sbatch"], env) as run:
        assert run.finish() == 75 and "not requeued" in run.stderr


@contextlib.contextmanager
def sagemaker(installed, model, folder, key):
    env = {"PATH": path_with(installed / "bin"), "SPILLWAY_API_KEY": key}
    env |= {
        "SPILLWAY_MODEL": str(model),
        "SPILLWAY_OPTIONS": f"--state-dir {folder} --max-tokens 3",
    }
    env |= {"SPILLWAY_HOST": "127.0.0.1", "SAGEMAKER_BIND_TO_PORT": "0"}
    with Run([installed / "share/spillway/deploy/entrypoint.sh", "serve"], env) as run:
        wait_for(lambda: "ready at" in run.stderr or run.ended())
        assert not run.ended(), run.stderr
        port = re.search(r"listening on \S+:(\d+)", run.stderr)[1]
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http:
            yield http
        run.process.terminate()
        assert run.finish() == 0, run.stderr


@pytest.mark.parametrize("key", ["", "secret"])
def test_the_entry_point_meets_sagemakers_contract(installed, tiny_model, tmp_path, key):
    model, body = tiny_model("llama"), {"prompt": "One.", "temperature": 0}
    (expected,) = batch(model, [body], tmp_path, "--max-tokens", 3)
    with sagemaker(installed, model, tmp_path, key) as http:
        assert http.get("/ping").status_code == 200
        if key:
            assert http.post("/invocations", json=body).status_code == 401
            http.headers["Authorization"] = f"Bearer {key}"
        else:
            http.headers["Host"] = "endpoint.example"
        assert http.post("/invocations", json=body).json()["choices"][0]["text"] == expected["text"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_the_entry_point_drains_a_job(installed, tiny_model, input_gate, tmp_path, number):
    words = [DEPLOY / "entrypoint.sh", "batch", tiny_model("llama")]
    words += ["--input", write_rows(tmp_path / "in.jsonl"), "--output", tmp_path / "out.jsonl"]
    with Run(words, {"PATH": path_with(installed / "bin")} | input_gate.env) as run:
        input_gate.wait_for(run.process)
        [job] = set(run.processes()) - {run.process.pid}
        with paused(job):  # so that it has the signal before it can finish
            input_gate.open()
            run.process.send_signal(number)
            wait_for(lambda: has_pending_signal(job))
        assert run.finish() == 75, run.stderr


def test_the_entry_point_passes_on_its_input_and_the_status(installed, tiny_model):
    words = [DEPLOY / "entrypoint.sh", "batch", tiny_model("llama"), "--input=-", "--output=-"]
    env = {**os.environ, "PATH": path_with(installed / "bin")}
    rows = '{"prompt": "One.", "max_tokens": 1}\n{}\n'
    done = subprocess.run(words, input=rows, env=env, capture_output=True, text=True, timeout=300)
    assert (done.returncode, len(done.stdout.splitlines())) == (3, 2), done.stderr


def mpijob_launcher():
    job = yaml.safe_load((DEPLOY / "mpijob.yaml").read_text())
    assert job["spec"]["runPolicy"]["backoffLimit"] == 0, "the operator retries every status"
    (launcher,) = job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"]["containers"]
    return launcher


def test_the_mpijob_finishes_although_a_row_fails(installed, tiny_model, tmp_path):
    launcher = mpijob_launcher()
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "model").symlink_to(tiny_model("llama"))
    write_jsonl(tmp_path / "data" / "in.jsonl", [*PROMPTS, {}])
    words = [*launcher["command"], "--host", "localhost:2"]
    words += [word.removeprefix("/") for word in launcher["args"]]
    env = {**os.environ, "PATH": path_with(installed / "bin")}
    subprocess.run(words, cwd=tmp_path, env=env, check=True, timeout=300)
    rows = read_jsonl(tmp_path / "data" / "out.jsonl")
    assert ["error" in row for row in rows] == [False, False, True]


@pytest.mark.parametrize(
    ("statuses", "outcome"), [([3], 0), ([2], 2), ([137, 75, 1, 0], 0), ([1] * 7, 1)]
)
def test_the_mpijob_retries_only_what_may_go_better(tmp_path, statuses, outcome):
    (tmp_path / "left").write_text("".join(f"{status}\n" for status in [*statuses, 99]))
    script(tmp_path / "mpirun", "read -r status <left; sed -i 1d left; exit $status")
    script(tmp_path / "sleep", "")
    env = {**os.environ, "PATH": path_with(tmp_path)}
    done = subprocess.run(mpijob_launcher()["command"], cwd=tmp_path, env=env, timeout=60)
    assert (done.returncode, (tmp_path / "left").read_text()) == (outcome, "99\n")
