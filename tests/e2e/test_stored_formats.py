"""What each release stored still opens."""

import json
import shutil

import pytest
from harness import batch, plan, read_jsonl, spillway
from serving import serve
from stored_formats import FINISHED_ROWS, RELEASES, REQUESTS, job_arguments, write_model

from bench.server import wait_for


@pytest.fixture(params=sorted(release.name for release in RELEASES.iterdir()))
def stored(request, tmp_path):
    return shutil.copytree(RELEASES / request.param, tmp_path / "stored")


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


def test_an_unfinished_job_resumes_to_the_same_output(stored, model):
    job = stored / "job"
    done = spillway("batch", model, *job_arguments(job))
    assert f"{FINISHED_ROWS} of {len(REQUESTS)} rows" in done.stderr
    assert (job / "out.jsonl").read_bytes() == (job / "whole.jsonl").read_bytes()


def test_a_saved_plan_is_followed(stored, model, tmp_path):
    saved = json.loads((stored / "plan.json").read_text())
    assert plan(model, "--plan", stored / "plan.json")["device_map"] == saved["device_map"]
    answers = [row["output"] for row in read_jsonl(stored / "job" / "whole.jsonl")]
    arguments = ["--plan", stored / "plan.json", "--offload-dir", tmp_path / "offload"]
    assert batch(model, REQUESTS, tmp_path, *arguments) == answers


def test_a_server_keeps_its_files_and_finishes_its_batch(stored, model):
    with serve(model, stored / "server", ranks=1) as server:
        files, batches = server.openai.files, server.openai.batches
        for file in json.loads((stored / "server" / "files.json").read_text()):
            assert server.get(f"/v1/files/{file['id']}").items() >= file.items()
            assert len(files.content(file["id"]).content) == file["bytes"]

        wait_for(lambda: all(batch.status == "completed" for batch in batches.list()))
        resumed, earlier = (files.content(batch.output_file_id) for batch in batches.list())

    def choices(output):
        return [json.loads(line)["response"]["body"]["choices"] for line in output.iter_lines()]

    assert len(choices(earlier)) == len(REQUESTS)
    assert choices(resumed) == choices(earlier)
