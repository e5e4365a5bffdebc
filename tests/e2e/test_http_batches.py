"""OpenAI's files and batches, through the `openai` package."""

import contextlib
import json
import random
import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from gates import ROWS_BEFORE_INPUT_GATE
from harness import plan, spillway, write_json
from serving import serve

from bench.server import wait_for


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture(scope="module")
def server(tiny_model, state):
    with serve(tiny_model("qwen2"), state) as server:
        yield server


def bodies(count, tokens=40):
    fields = {"max_tokens": tokens, "ignore_eos": True, "temperature": 1}
    return [{"prompt": f"Row {i}", "seed": i, **fields} for i in range(count)]


def until(server, batch, condition):
    def poll():
        now = server.openai.batches.retrieve(batch.id)
        return now if condition(now) else None

    return wait_for(poll)


def ended(server, batch):
    return until(server, batch, lambda now: now.status in ("completed", "cancelled", "failed"))


def under_way(server, batch, beyond=0):
    return until(server, batch, lambda now: now.request_counts.completed > beyond)


def committed_rows(state_dir):
    """Of the one batch of a server that has ended."""
    [path] = state_dir.rglob("*.job")
    with contextlib.closing(sqlite3.connect(path)) as job:
        return job.execute("SELECT count(*) FROM finished").fetchone()[0]


def lines(server, file_id):
    return [json.loads(line) for line in server.openai.files.content(file_id).content.splitlines()]


def texts(server, batch):
    rows = lines(server, batch.output_file_id)
    return [(int(row["custom_id"]), row["response"]["body"]["choices"][0]["text"]) for row in rows]


def test_files_are_stored_listed_and_deleted(server):
    files, contents = server.openai.files, random.Random(1).randbytes(5 << 20)
    made = [files.create(file=(f"../é {i}", contents[i:]), purpose="batch") for i in range(3)]
    assert (made[1].filename, made[1].bytes) == ("../é 1", len(contents) - 1)
    assert files.content(made[1].id).content == contents[1:]
    assert files.retrieve(made[1].id) == made[1]
    assert list(files.list(limit=2))[:3] == made[::-1]
    assert list(files.list(limit=1, order="asc"))[-3:] == made
    assert all(files.delete(file.id).deleted for file in made)
    for missing in (made[0].id, "../lock"):
        with pytest.raises(openai.NotFoundError):
            files.content(missing)
    with pytest.raises(openai.BadRequestError, match="purpose"):
        files.create(file=("a", b"{}"), purpose="fine-tune")


def test_a_batch_gives_the_interactive_answers_and_sets_bad_rows_apart(server):
    rows = bodies(6, tokens=8)
    rows[2] = {"prompt": "A", "suffix": "B"}
    batch = ended(server, server.start_batch(rows))
    assert batch.status == "completed"
    assert batch.request_counts.to_dict() == {"total": 6, "completed": 5, "failed": 1}
    assert texts(server, batch) == [(i, server.complete(**rows[i])) for i in (0, 1, 3, 4, 5)]
    [error] = lines(server, batch.error_file_id)
    assert error["custom_id"] == "2" and "suffix" in json.dumps(error)
    assert next(iter(server.openai.batches.list())) == batch


def test_a_row_for_another_endpoint_fails(server):
    body = {"messages": [{"role": "user", "content": "A"}], "max_tokens": 1}
    row = {"custom_id": "0", "url": "/v1/chat/completions", "body": body}
    batch = ended(server, server.start_batch_file(json.dumps(row).encode()))
    [error] = lines(server, batch.error_file_id)
    assert "endpoint, /v1/completions" in error["error"]["message"]


def test_a_file_that_is_no_batch_fails_with_the_reason(server):
    batch = ended(server, server.start_batch_file('{"a": 1}\n'.encode("utf-16")))
    assert batch.status == "failed" and "UTF-16" in batch.errors.data[0].message
    assert "spillway-state" not in batch.errors.data[0].message


def test_an_empty_file_and_a_repeated_custom_id_fail_the_batch(server):
    row = json.dumps({"custom_id": "twice", "url": "/v1/completions", "body": {"prompt": "A"}})
    for contents, reason in (("", "empty"), (f"{row}\n{row}\n", "custom_id")):
        batch = ended(server, server.start_batch_file(contents.encode()))
        assert batch.status == "failed" and reason in batch.errors.data[0].message


def test_the_same_rows_sent_twice_get_other_samples_and_ids(server):
    rows = [{"prompt": "A", "max_tokens": 20, "ignore_eos": True, "temperature": 1}] * 3
    rows.append(rows[0] | {"seed": 7})
    first, second = (ended(server, server.start_batch(rows)) for _ in range(2))
    same = [a == b for a, b in zip(texts(server, first), texts(server, second), strict=True)]
    assert same == [False, False, False, True]
    replies = lines(server, first.output_file_id) + lines(server, second.output_file_id)
    assert len({row["id"] for row in replies}) == 8
    assert len({row["response"]["body"]["id"] for row in replies}) == 8


def test_files_expire_when_asked_but_not_under_a_batch(server, state):
    files, soon = server.openai.files, {"anchor": "created_at", "seconds": 1}
    row = json.dumps({"custom_id": "0", "url": "/v1/completions", "body": bodies(1)[0]}).encode()
    kept = files.create(file=("kept", row), purpose="batch")
    with server.stalled():
        read = files.create(file=("a", row), purpose="batch", expires_after=soon | {"seconds": 2})
        batch = server.openai.batches.create(
            input_file_id=read.id,
            endpoint="/v1/completions",
            completion_window="24h",
            output_expires_after=soon,
        )
        idle = files.create(file=("b", row), purpose="batch", expires_after=soon | {"seconds": 2})
        assert idle.expires_at == idle.created_at + 2
        wait_for(lambda: idle not in files.list())
        assert read in files.list()
    batch = ended(server, batch)
    assert batch.request_counts.completed == 1
    for gone in (idle.id, read.id, batch.output_file_id):
        wait_for(lambda gone=gone: not list(state.rglob(f"{gone}*")))
    assert files.retrieve(kept.id).expires_at is None
    with pytest.raises(openai.BadRequestError, match="expires_after"):
        files.create(file=("c", row), purpose="batch", expires_after=soon | {"seconds": 0})


def test_a_batch_that_fails_at_every_try_ends_and_blocks_nothing(server, state):
    with server.stalled():
        server.start_batch(bodies(1))
        broken, later = server.start_batch(bodies(1)), server.start_batch(bodies(1))
        (state / "spillway-state" / "batches" / broken.id).write_text("in place of its folder")
    later, broken = ended(server, later), ended(server, broken)
    assert later.status == "completed" and later.completed_at < broken.failed_at
    assert "Not a directory" in broken.errors.data[0].message
    assert str(state) not in broken.errors.data[0].message


def test_requests_are_answered_during_a_batch_and_cancelling_keeps_finished_rows(
    tiny_model, input_gate, tmp_path
):
    rows = bodies(2 * ROWS_BEFORE_INPUT_GATE, tokens=2)
    with serve(tiny_model("qwen2"), tmp_path, env=input_gate.env) as server:
        with server.stalled():
            batch, queued = server.start_batch(rows), server.start_batch(rows[:1])
            wait_for(lambda: server.get("/status")["waiting"] > 0)
        server.complete("A", max_tokens=3)
        input_gate.wait_for(server.process)
        assert server.openai.batches.cancel(queued.id).status == "cancelled"
        with pytest.raises(openai.BadRequestError, match="unfinished batch"):
            server.openai.files.delete(batch.input_file_id)

        assert server.openai.batches.cancel(batch.id).status == "cancelling"
        input_gate.open()
        batch = ended(server, batch)
        answers = texts(server, batch)
        assert batch.status == "cancelled"
        assert 0 < len(answers) == batch.request_counts.completed < len(rows)
        assert answers[-1][1] == server.complete(**rows[answers[-1][0]])


def test_a_backlog_of_interactive_requests_does_not_starve_a_batch(tiny_model, tmp_path):
    model = tiny_model("qwen2")
    saved = plan(model, "--dtype", "float32")
    saved["pipelines"][0]["cache_slots"] = 300  # so that requests run one after another
    options = "--plan", write_json(tmp_path / "plan.json", saved)
    many = {"prompt": ["A"] * 500, "max_tokens": 255, "ignore_eos": True, "temperature": 1}
    with ThreadPoolExecutor() as pool, serve(model, tmp_path, *options, ranks=1) as server:
        backlog = pool.submit(server.http.post, "/v1/completions", json=many)
        wait_for(lambda: server.get("/status")["running"] or backlog.done())
        assert not backlog.done(), backlog.result().text
        assert ended(server, server.start_batch(bodies(20, tokens=4))).status == "completed"
        assert server.get("/status")["waiting"] > 200 and not backlog.done()


def test_a_batch_outlives_the_server_with_each_row_once(tiny_model, input_gate, tmp_path):
    model, count = tiny_model("qwen2"), 2 * ROWS_BEFORE_INPUT_GATE + 5000
    rows = bodies(count, tokens=2)
    for row in rows[1::2]:
        del row["seed"]
    with serve(model, tmp_path, env=input_gate.env) as server:
        batch = server.start_batch(rows)
        input_gate.wait_for(server.process)
        seen = server.openai.batches.retrieve(batch.id).request_counts.completed
    assert 0 < seen == committed_rows(tmp_path) < count

    other = ("serve", tiny_model("llama"), "--port", 0, "--state-dir", tmp_path)
    assert "unfinished batches" in spillway(*other, status=2).stderr

    input_gate.close()
    with serve(model, tmp_path, ranks=1, env=input_gate.env) as server:
        input_gate.wait_for(server.process)
        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: server.get("/health")["status"] == "draining")
        input_gate.open()
        assert server.process.wait(60) == 75
    left = count - committed_rows(tmp_path)
    assert 0 < left < count - seen

    with serve(model, tmp_path) as server:
        batch = ended(server, batch)
        assert batch.request_counts.to_dict() == {"total": count, "completed": count, "failed": 0}
        assert server.get("/status")["generated_tokens"] == left * 2
        assert len(list(server.openai.files.list())) == 2
        answers = texts(server, batch)
        assert [index for index, _ in answers] == list(range(count))
        assert all(text == server.complete(**rows[i]) for i, text in answers[::500])
    # Rows without a seed took theirs from the batch, whichever server ran them.
    with serve(model, tmp_path / "again", "--seed", batch.seed, ranks=1) as server:
        assert texts(server, ended(server, server.start_batch(rows))) == answers


def test_a_resumed_batch_keeps_its_settings_and_its_rows(tiny_model, input_gate, tmp_path):
    model, state = shutil.copytree(tiny_model("qwen2"), tmp_path / "model"), tmp_path / "state"
    saved = plan(model, "--dtype", "float32")

    def with_cache(slots):
        saved["pipelines"][0]["cache_slots"] = slots
        return "--plan", write_json(tmp_path / "plan.json", saved)

    def refusal(*args):
        return spillway("serve", model, "--port", 0, "--state-dir", state, *args, status=2).stderr

    with serve(model, state, *with_cache(100), ranks=1, env=input_gate.env) as server:
        batch = server.start_batch(bodies(2 * ROWS_BEFORE_INPUT_GATE, tokens=20))
        under_way(server, batch)

    assert "is now 128" in refusal("--dtype", "float32", "--max-context", 128)
    added = write_json(model / "added_tokens.json", {})
    assert "added_tokens.json changed" in refusal(*with_cache(100))
    added.unlink()

    before = committed_rows(state)
    with serve(model, state, *with_cache(400), ranks=1, env=input_gate.env) as server:
        seen = under_way(server, batch, beyond=before).request_counts.completed

    # Without its input the batch cannot go on, but it still yields what it finished.
    for path in state.rglob(f"{batch.input_file_id}*"):
        if path.stat().st_size > 100_000:
            path.write_text("{}")
    with serve(model, state, *with_cache(400), ranks=1) as server:
        batch = ended(server, batch)
        rows = lines(server, batch.output_file_id)
    assert batch.status == "failed" and "the input had" in batch.errors.data[0].message
    assert len(rows) == batch.request_counts.completed >= seen
    assert {row["response"]["body"]["usage"]["completion_tokens"] for row in rows} == {20}
