"""Ranks, and the runs of one job, work on one model."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess

import pytest
from checkpoints import generate, read_tensors, resave, run_arguments, token_ids
from file_systems import file_system
from gates import ROWS_BEFORE_INPUT_GATE
from harness import SPILLWAY, command, read_jsonl, spillway, write_json, write_jsonl
from mock_hub import NAME, Hub
from serving import serve

from bench.server import wait_for

EMBEDDING = "transformer.wte.weight"
VOCABULARY = 4096
ROWS = [{"prompt": [row, 9], "max_tokens": 6, "return_token_ids": True} for row in range(5, 9)]


@pytest.fixture
def model(tiny_model, tmp_path):
    """Its embedding is 1 MiB, most of which a sample of the weights would miss."""
    tensors = read_tensors(tiny_model("gpt2"))
    tensors[EMBEDDING] = tensors[EMBEDDING].repeat(16, 1)[:VOCABULARY]
    return resave(tiny_model("gpt2"), tmp_path / "m", tensors, config={"vocab_size": VOCABULARY})


def zero_one_row(folder):
    """In place, and with the file's times restored."""
    path = folder / "model.safetensors"
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    row = read_tensors(folder)[EMBEDDING][VOCABULARY // 2].numpy().tobytes()
    offset = path.read_bytes().index(row, path.stat().st_size - (VOCABULARY // 2) * len(row))
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(len(row)))
    os.utime(path, ns=times)


def run_ranks(*ranks, status=0):
    """`run`, where each rank has its own MODEL and variables."""
    words = command(ranks=2)[:3]
    for model, variables in ranks:
        settings = [f"{name}={value}" for name, value in variables.items()]
        words += ["-np", 1, "env", *settings, SPILLWAY, "run", model, *run_arguments(), ":"]
    done = subprocess.run(list(map(str, words[:-1])), capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done


def test_ranks_with_other_weights_are_refused_by_name(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    (copy / "tokenizer.json").unlink()  # only rank 0 needs it
    assert token_ids(run_ranks((model, {}), (copy, {}))) == generate(model)
    zero_one_row(copy)
    message = run_ranks((model, {}), (model, {}), (copy, {}), status=2).stderr
    assert "rank 2" in message and "rank 0" in message and "differ in their weights" in message
    assert "rank 1" not in message


@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json"])
def test_ranks_with_other_settings_are_refused_by_file(model, tmp_path, file):
    copy = shutil.copytree(model, tmp_path / "copy")
    settings = json.loads((copy / file).read_text())
    (copy / file).write_text(json.dumps(settings | {"layer_norm_epsilon": 0.1}))
    assert f"differ in {file}" in run_ranks((model, {}), (copy, {}), status=2).stderr


def run_job(model, folder, **options):
    files = "--input", write_jsonl(folder / "in.jsonl", ROWS), "--output", folder / "out.jsonl"
    return spillway("batch", model, *files, **options)


def forget_rows(folder):
    """As if the job had been killed after its first row."""
    (folder / "out.jsonl").unlink()
    with contextlib.closing(sqlite3.connect(folder / "out.jsonl.job")) as job, job:
        job.execute("DELETE FROM finished WHERE row_index > 0")


def test_a_job_notices_one_changed_row_and_resumes_on_a_copy(model, tmp_path):
    run_job(model, tmp_path)
    whole = read_jsonl(tmp_path / "out.jsonl")
    forget_rows(tmp_path)
    copy = resave(model, tmp_path / "resharded", read_tensors(model), shards=2)
    zero_one_row(model)
    assert "weight files changed" in run_job(model, tmp_path, status=2).stderr
    run_job(copy, tmp_path, env={"HOME": "", "XDG_CACHE_HOME": ""})
    assert read_jsonl(tmp_path / "out.jsonl") == whole


def test_a_job_of_the_first_release_gains_the_whole_digest_when_it_resumes(model, tmp_path):
    config = json.loads((model / "config.json").read_text())
    write_json(model / "config.json", config | {"attention_chunk_size": 48})
    run_job(model, tmp_path)
    forget_rows(tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "out.jsonl.job")) as job, job:
        sample = "substr(value, 1, instr(value, ' ') - 1)"
        job.execute(f"UPDATE settings SET value = {sample} WHERE name LIKE '%weight files'")
        job.execute("UPDATE settings SET value = '1010000' WHERE name LIKE '--max-context%'")
        job.execute("DELETE FROM settings WHERE name LIKE '%chunked attention'")
    run_job(model, tmp_path)
    zero_one_row(model)
    assert "weight files changed" in run_job(model, tmp_path, status=2).stderr


@pytest.mark.parametrize("edited", [False, True])
def test_a_running_job_notices_an_edit_but_not_a_chmod(model, tmp_path, input_gate, edited):
    rows = [{"prompt": [5], "max_tokens": 1}] * (ROWS_BEFORE_INPUT_GATE + 1)
    files = "--input", write_jsonl(tmp_path / "in.jsonl", rows), "--output", tmp_path / "out.jsonl"
    run = subprocess.Popen(command("batch", model, *files), env=os.environ | input_gate.env)
    input_gate.wait_for(run)
    (model / "model.safetensors").chmod(0o640)
    if edited:
        zero_one_row(model)
    input_gate.open()
    assert run.wait() == int(edited)


def test_weights_are_hashed_once_and_only_for_a_comparison(model, tmp_path):
    log, cache = tmp_path / "reads", tmp_path / "cache"
    env = file_system(tmp_path, READ_LOG=log, XDG_CACHE_HOME=cache)
    spillway("run", model, *run_arguments(), ranks=2, env=env)
    assert not list(cache.rglob("digests*"))

    def bytes_read():
        log.write_text("")
        run_job(model, tmp_path, env=env)
        forget_rows(tmp_path)
        return sum(map(int, log.read_text().split()))

    first, second = bytes_read(), bytes_read()
    assert first - second == sum(tensor.nbytes for tensor in read_tensors(model).values())


@pytest.fixture
def hub(tiny_model, tmp_path):
    """`move` puts another model of the same shapes on its main branch."""
    source = tiny_model("gpt2")
    tensors = {name: tensor.flip(0) for name, tensor in read_tensors(source).items()}
    hub = Hub(tmp_path)
    hub.publish(source)
    hub.move = lambda: hub.move_main(resave(source, tmp_path / "newer", tensors))
    yield hub
    hub.stop()


def test_every_rank_takes_rank_0s_commit(hub, tiny_model, tmp_path):
    hub.fetch()
    hub.move()
    offline = NAME, hub.environment(HF_HUB_OFFLINE="1")
    online = NAME, hub.environment(HF_HOME=tmp_path / "other-host")
    assert token_ids(run_ranks(offline, online)) == generate(tiny_model("gpt2"))
    message = run_ranks(online, offline, status=2).stderr
    assert "rank 1" in message and f"at commit {hub.commit}" in message


def test_a_job_resumes_on_its_commit_after_main_has_moved(hub, tmp_path):
    run_job(NAME, tmp_path, env=hub.environment())
    whole = read_jsonl(tmp_path / "out.jsonl")
    forget_rows(tmp_path)
    hub.move()
    shutil.rmtree(hub.cache)
    hub.fetch()
    run_job(NAME, tmp_path, env=hub.environment())
    assert read_jsonl(tmp_path / "out.jsonl") == whole
    assert [ref.read_text() for ref in hub.cache.glob("*/refs/*")] == [hub.commit]


def test_a_server_finishes_its_batches_on_their_commit(hub, tmp_path, monkeypatch):
    for name, value in hub.environment().items():
        monkeypatch.setenv(name, value)
    with serve(NAME, tmp_path / "state") as server, server.stalled():
        batch = server.start_batch(ROWS)
        wait_for(lambda: server.openai.batches.retrieve(batch.id).status == "in_progress")
        server.kill()
    hub.move()
    with serve(NAME, tmp_path / "state", ranks=1) as server:
        wait_for(lambda: server.openai.batches.retrieve(batch.id).status == "completed")
    assert not list(hub.cache.glob(f"*/snapshots/{hub.commit}"))
