"""The Python package against the command line, and its wheel."""

import contextlib
import datetime
import json
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import harness
import httpx
import pandas
import psutil
import pyarrow
import pytest
import spillway
from harness import ROOT, read_jsonl, write_jsonl
from jupyter_client.manager import start_new_kernel
from long_job import is_alive, paused

from bench.server import wait_for

# Left to itself, the planner keeps a tiny model on one rank.
SPLIT = {"ranks": 2, "device_map": "balanced"}
AWKWARD = ["-h", "--help", ":", "", " ", "$(exit 1) `x` ; \"'\\", "a\nb\r\n\0", "é 猫 🙂\u2028"]
PROMPTS = ["One.", "And two.", [5, 6, 7], *AWKWARD]
CHATS = [[{"role": "user", "content": text}] for text in ("Hello.", ":", "é 猫")]
# Minutes of work, so that a test always comes to interrupt it.
ENDLESS = "['One.'] * 20_000, max_tokens=240, ignore_eos=True, temperature=1, n=8"


@pytest.fixture(scope="module", autouse=True)
def built_program():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPILLWAY_BINARY", str(harness.SPILLWAY))
        patch.setenv("PYTHONPATH", str(ROOT / "python"))
        yield


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model("llama")


@pytest.fixture(scope="module")
def llm(built_program, model):
    with spillway.LLM(model, max_memory={"cpu": "1GiB"}, seed=0, **SPLIT) as llm:
        yield llm


@pytest.fixture
def scratch(monkeypatch):
    """The temporary folder of this process and of those that it starts."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


def outputs_in(path):
    return [row["output"] for row in read_jsonl(path)]


@contextlib.contextmanager
def started_here():
    """A list that receives the processes that the block starts and leaves running."""
    before, started = set(psutil.Process().children(recursive=True)), []
    yield started
    started += set(psutil.Process().children(recursive=True)) - before


def ranks_among(processes):
    ranks = [process for process in processes if process.name() == "spillway"]
    return sorted(ranks, key=lambda rank: rank.environ().get("OMPI_COMM_WORLD_RANK"))


@contextlib.contextmanager
def python(code, **options):
    """A user's script, in a process group of its own as a shell would start it."""
    prelude = "import signal, spillway; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    with psutil.Popen([sys.executable, "-c", prelude + code], process_group=0, **options) as script:
        try:
            yield script
        finally:
            if script.poll() is None:
                script.kill()


FIELDS = [
    {},
    {"temperature": 1},
    {"temperature": 1, "n": 3, "seed": 7, "stop": ["e", "a"]},
    {"num_beams": 3, "n": 2, "return_token_ids": True},
    {"logprobs": 20, "temperature": 2},
    {"logprobs": 1, "echo": True},
]


@pytest.mark.parametrize(("key", "items"), [("prompt", PROMPTS), ("messages", CHATS)])
@pytest.mark.parametrize("fields", FIELDS, ids=json.dumps)
def test_answers_are_the_objects_that_a_batch_writes(llm, model, tmp_path, key, items, fields):
    fields = {"max_tokens": 8, **fields}
    expected = harness.batch(model, [{key: item, **fields} for item in items], tmp_path)
    assert (llm.generate if key == "prompt" else llm.chat)(items, **fields) == expected


def test_a_translation_and_its_losses_are_those_of_a_batch(tiny_model, tmp_path):
    model, texts = tiny_model("m2m100"), ["One. And two.", "", "word " * 400]
    flags = ("--from", "fr", "--to", "en", "--max-tokens", 5, "--truncate", "--return-token-ids")
    expected = harness.batch(model, [{"prompt": text} for text in texts], tmp_path, *flags)
    defaults = {"source_lang": "fr", "truncate": True, "return_token_ids": True}
    with spillway.LLM(model, **defaults) as llm:
        assert llm.generate(texts, target_lang="en", max_tokens=5) == expected


def test_a_chat_may_be_text_or_messages_and_have_a_system_message(llm, model, tmp_path):
    own = [{"role": "system", "content": "Be long."}, *CHATS[0]]
    rows = [{"messages": chat, "max_tokens": 4} for chat in (CHATS[0], own)]
    expected = harness.batch(model, rows, tmp_path, "--system", "Be brief.")
    options = {"system": "Be brief.", "max_tokens": 4}
    assert llm.chat(["Hello.", own], **options) == expected
    assert llm.chat("Hello.", **options) == llm.chat(CHATS[0], **options) == expected[:1]
    assert llm.chat(pyarrow.table({"messages": [CHATS[0], own]}), **options) == expected
    assert "".join(it["text"] for it in llm.stream(CHATS[0], **options)) == expected[0]["text"]
    assert llm.chat([]) == []


COLUMNS = {"prompt": ["One.", "007", "Three."], "max_tokens": [2, None, 4]}


@pytest.mark.parametrize("make", [pandas.DataFrame, pyarrow.table, pyarrow.record_batch])
def test_a_table_gives_rows_and_a_column_gives_prompts(llm, make):
    rows = [{"prompt": "One.", "max_tokens": 2}, "007", {"prompt": "Three.", "max_tokens": 4}]
    outputs = llm.generate(make(COLUMNS), max_tokens=3)
    assert outputs == llm.generate(iter(rows), max_tokens=3)
    assert [output["usage"]["completion_tokens"] for output in outputs] == [2, 3, 4]
    expected = llm.generate(COLUMNS["prompt"], max_tokens=3)
    assert llm.generate(make(COLUMNS)["prompt"], max_tokens=3) == expected


@pytest.mark.parametrize("prompt", ["One.", ":", "--help", [5, 6], CHATS[0]], ids=str)
def test_a_stream_adds_up_to_the_answer(llm, prompt):
    (output,) = (llm.chat if prompt == CHATS[0] else llm.generate)([prompt], max_tokens=30)
    chunks = list(llm.stream(prompt, max_tokens=30))
    assert "".join(chunk["text"] for chunk in chunks) == output["text"]
    assert [chunk["finish_reason"] for chunk in chunks if chunk["finish_reason"]] == ["length"]


def test_failed_rows_raise_the_programs_messages_and_lose_no_answer(llm):
    rows = ["One.", {"prompt": "Two.", "top_p": 7}, None, ["a", "b"], "\ud800", "One."]
    with pytest.raises(spillway.RowsFailed, match="4 of 6 rows failed\nrow 1: `top_p`") as caught:
        llm.generate(rows, max_tokens=2)
    (good,) = llm.generate("One.", max_tokens=2)
    assert caught.value.outputs == [good, None, None, None, None, good]
    assert list(caught.value.errors) == [1, 2, 3, 4]


def test_a_misspelt_field_is_named(llm):
    with pytest.raises(spillway.RowsFailed, match="`max_token` .* did you mean"):
        llm.generate("One.", max_token=2)
    with pytest.raises(spillway.Refused, match="`max_token` .* did you mean"):
        next(llm.stream("One.", max_token=2))


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_refusal_is_the_programs_message(model, scratch, ranks):
    printed = harness.spillway("serve", model, "--max-memry=1", status=2).stderr
    with started_here() as left, pytest.raises(spillway.Refused) as caught:
        spillway.LLM(model, max_memry=1, ranks=ranks)
    assert printed == f"spillway: error: {caught.value}\n"
    assert (left, list(scratch.iterdir())) == ([], [])


def test_a_missing_mpirun_or_program_is_named(model, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(spillway.Refused, match="Open MPI"):
        spillway.plan(model, ranks=2)
    monkeypatch.delenv("SPILLWAY_BINARY")
    with pytest.raises(spillway.Refused, match="cannot find the program"):
        spillway.plan(model)


def test_a_lost_rank_is_named(model, scratch):
    with started_here() as started:
        llm = spillway.LLM(model, **SPLIT)
    with llm:
        ranks_among(started)[1].kill()
        for _ in range(2):
            with pytest.raises(spillway.Error, match="rank 1"):
                llm.generate("One.", max_tokens=2)
    assert not any(is_alive(process.pid) for process in started)


def test_a_batch_takes_a_file_or_a_table_and_resumes(model, tmp_path):
    rows = [{"prompt": prompt} for prompt in PROMPTS]
    expected = harness.batch(model, rows, tmp_path, "--max-tokens", 4)
    by_file = spillway.batch(model, tmp_path / "in.jsonl", tmp_path / "a.jsonl", max_tokens=4)
    assert by_file.read_bytes() == (tmp_path / "out.jsonl").read_bytes()

    frame = pandas.DataFrame({"prompt": PROMPTS, "id": "007", "score": None})
    frame["day"] = datetime.date(2020, 1, 2)
    output = spillway.batch(model, frame, tmp_path / "b.jsonl", max_tokens=4, **SPLIT)
    data = {"id": "007", "score": None, "day": "2020-01-02"}
    whole = [row | data | {"output": it} for row, it in zip(rows, expected, strict=True)]
    assert read_jsonl(output) == whole
    output.unlink()
    assert read_jsonl(spillway.batch(model, frame, output, max_tokens=4)) == whole


def test_a_batch_reports_failed_rows_and_a_dry_run(model, tmp_path, capsys):
    output = tmp_path / "out.jsonl"
    spillway.batch(model, ["One."], output, dry_run=True, overwrite=False)
    assert "1 to run" in capsys.readouterr().out and not output.exists()
    with pytest.raises(spillway.RowsFailed, match="(?s)1 failed.*line 2: the row has neither"):
        spillway.batch(model, ["One.", {}], output, max_tokens=2, progress=False)
    assert ["output" in row for row in read_jsonl(output)] == [True, False]
    assert all("warning" in line for line in capsys.readouterr().err.splitlines())


@pytest.mark.parametrize("system", [":", "--mca", "", "$HOME; `x` 'a\nb'"])
def test_text_in_a_flag_stays_text_under_mpirun(llm, model, tmp_path, monkeypatch, system):
    monkeypatch.chdir(tmp_path)
    Path("-model").symlink_to(model)
    fields = {"max_tokens": 6, "stop": [":", "-np", "[a,e]"], "return_token_ids": True}
    fields |= {"logit_bias": {9: 3}, "stop_token_ids": [5, 6], "echo": False}
    rows = [{"messages": CHATS[0]}]
    output = spillway.batch("-model", rows, "-o.jsonl", system=system, ranks=2, **fields)
    assert outputs_in(output) == llm.chat(CHATS[0], system=system, **fields)


def test_a_plan_is_an_object_that_a_run_takes(llm, model, tmp_path):
    paged = {"": "0/disk", "model.layers.1": "1/disk"}
    plan = spillway.plan(model, ranks=2, device_map=paged, max_memory={"cpu": 2**30})
    assert {stage["rank"] for stage in plan["stages"]} == {0, 1}
    output = spillway.batch(model, ["One."], tmp_path / "o.jsonl", ranks=2, plan=plan, max_tokens=3)
    assert outputs_in(output) == llm.generate("One.", max_tokens=3)


def test_the_server_is_private_and_leaves_nothing(model, scratch):
    with started_here() as started:
        llm = spillway.LLM(model)
    with pytest.raises(KeyError), llm:
        llm.generate("A secret.", max_tokens=1)
        (server,) = ranks_among(started)
        (address,) = [it.laddr for it in server.net_connections() if it.status == "LISTEN"]
        assert address.ip == "127.0.0.1"
        with httpx.Client(base_url=f"http://127.0.0.1:{address.port}", trust_env=False) as http:
            assert http.post("/v1/completions", json={"prompt": "One."}).status_code == 401
            assert http.get("/v1/files").status_code == 401
        key = server.environ()["SPILLWAY_API_KEY"]
        assert len(key) >= 32 and "SPILLWAY_API_KEY" not in os.environ
        assert not any(key in word for process in started for word in process.cmdline())
        (folder,) = scratch.iterdir()
        assert folder.stat().st_mode & 0o777 == 0o700
        assert not [it for it in folder.rglob("*") if it.is_file() and b"secret" in it.read_bytes()]
        raise KeyError
    assert not any(is_alive(process.pid) for process in started)
    assert list(scratch.iterdir()) == []
    with pytest.raises(spillway.Error, match="closed"):
        llm.generate("One.")
    with pytest.raises(TypeError, match="private"):
        spillway.LLM(model, no_auth=True)


def test_a_model_outlives_its_thread_and_a_fork_but_not_its_last_reference(model, scratch):
    made = []
    with started_here() as started:
        thread = threading.Thread(target=lambda: made.append(spillway.LLM(model)))
        thread.start()
        thread.join()
    fork = multiprocessing.get_context("fork").Process(target=made.clear)
    fork.start()
    fork.join()
    assert made[0].generate("One.", max_tokens=1)
    made.clear()
    assert started and not any(is_alive(process.pid) for process in started)
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda it: it.name)
@pytest.mark.parametrize(("call", "ranks"), [("generate", 2), ("batch", 1)])
def test_no_process_or_file_outlives_python(model, scratch, tmp_path, call, ranks, number):
    setup = f"ranks={ranks}, device_map='balanced'"
    code = f"spillway.LLM('{model}', {setup}).generate({ENDLESS})"
    started_work = scratch, "*/*/batches/**/*.job"
    if call == "batch":
        code = f"spillway.batch('{model}', {ENDLESS}, output='{tmp_path}/out.jsonl', {setup})"
        started_work = tmp_path, "out.jsonl.job"
    with python(code) as script:
        wait_for(lambda: any(Path.glob(*started_work)) or script.poll() is not None)
        started = script.children(recursive=True)
        assert len(ranks_among(started)) == ranks
        os.killpg(script.pid, number)
        assert script.wait() == -number
    if number == signal.SIGKILL:
        wait_for(lambda: not any(is_alive(process.pid) for process in started))
    assert not any(is_alive(process.pid) for process in started)
    assert list(scratch.iterdir()) == []


def test_no_rank_outlives_the_guard(model):
    with started_here() as started:
        llm = spillway.LLM(model)
    with llm:
        (guard,) = [process for process in started if process.ppid() == os.getpid()]
        guard.kill()
        wait_for(lambda: not any(is_alive(process.pid) for process in started))


def test_closing_a_stream_closes_its_connection(llm):
    before = len(psutil.Process().net_connections())
    with contextlib.closing(llm.stream("One.", max_tokens=200, ignore_eos=True)) as stream:
        next(stream)
        assert len(psutil.Process().net_connections()) == before + 1
    assert len(psutil.Process().net_connections()) == before


def test_closing_ends_a_rank_that_hangs(model):
    with started_here() as started:
        llm = spillway.LLM(model, **SPLIT)
    with paused(ranks_among(started)[1].pid):
        llm.close()
        assert not any(is_alive(process.pid) for process in started)


def test_a_terminal_shows_the_programs_bar(model, scratch, tmp_path):
    screen, terminal = os.openpty()
    code = f"spillway.batch('{model}', {ENDLESS}, output='{tmp_path}/out.jsonl', ranks=2)"
    with open(screen, "rb", buffering=0) as file, python(code, stderr=terminal) as script:
        os.close(terminal)
        shown = b""
        while len(re.findall(rb"\r\[[# ]{16}\] \d+/20000 rows", shown)) < 2:
            shown += file.read(4096)
        script.send_signal(signal.SIGINT)
        script.wait()


@pytest.fixture
def notebook(monkeypatch, tmp_path):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    kernel, client = start_new_kernel(cwd=tmp_path)
    yield kernel, client
    client.stop_channels()
    kernel.shutdown_kernel()


def test_a_notebook_shows_progress_and_keeps_its_model_when_interrupted(model, notebook):
    kernel, client = notebook

    def run_cell(code, interrupt=False):
        shown = []

        def on_output(message):
            nonlocal interrupt
            shown.append(message["content"].get("text", ""))
            if interrupt and re.search(r"\r\[[# ]{16}\] \d+/20000 rows", "".join(shown)):
                interrupt = False
                kernel.interrupt_kernel()

        reply = client.execute_interactive(code, output_hook=on_output, timeout=120)
        assert "\033" not in "".join(shown)
        return reply["content"].get("ename"), "".join(shown)

    assert "spillway: loaded" in run_cell(f"import spillway; llm = spillway.LLM('{model}')")[1]
    for code in (f"llm.generate({ENDLESS})", f"spillway.batch('{model}', {ENDLESS}, output='o')"):
        assert run_cell(code, interrupt=True)[0] == "KeyboardInterrupt"
    error, shown = run_cell("print(llm.generate('One.', max_tokens=1)); llm.close()")
    assert error is None and "finish_reason" in shown


def test_the_examples_of_the_readme_and_the_manual_run(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stand_in = Path("HuggingFaceTB/SmolLM2-135M-Instruct")  # a folder beats a Hub name
    stand_in.parent.mkdir()
    stand_in.symlink_to(model)
    Path("reviews.csv").write_text('id,review\n007,Fine.\n008,"Late, and cold."\n')
    write_jsonl(Path("in.jsonl"), [{"prompt": "One."}])
    manual = (ROOT / "README.md").read_text() + (ROOT / "docs" / "python.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
    labelled = pandas.read_parquet("labelled.parquet")
    assert list(labelled["id"]) == ["007", "008"] and labelled["label"].str.len().all()
    assert len(outputs_in(Path("out.jsonl"))) == 1


def test_the_wheel_runs_a_job_on_two_ranks_in_a_clean_environment(model, tmp_path, monkeypatch):
    rows = [{"prompt": prompt, "max_tokens": 4} for prompt in PROMPTS]
    expected = harness.batch(model, rows, tmp_path)
    for name in ("SPILLWAY_BINARY", "PYTHONPATH"):
        monkeypatch.delenv(name)

    def run(*words):
        return subprocess.check_output(words, cwd=tmp_path, text=True).strip()

    made, venv = tmp_path / "made", tmp_path / "venv"
    run(ROOT / "tools" / "package.sh", made)
    wheel = run(sys.executable, ROOT / "tools" / "make_wheel.py", made, tmp_path, "--level=0")
    shutil.rmtree(made)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin" / "python")
    run(*pip, "install", "--no-index", "--disable-pip-version-check", wheel)
    os.remove(wheel)

    paged = {"": "0/disk", "model.layers.1": "1/disk"}
    code = f"spillway.batch('{model}', 'in.jsonl', 'wheel.jsonl', ranks=2, device_map={paged})"
    run(venv / "bin" / "python", "-c", f"import spillway; {code}")
    assert outputs_in(tmp_path / "wheel.jsonl") == expected

    monkeypatch.setenv("LD_DEBUG", "libs")
    monkeypatch.setenv("LD_DEBUG_OUTPUT", str(tmp_path / "loader"))
    run(venv / "bin" / "spillway", "doctor")
    logs = "".join(log.read_text() for log in tmp_path.glob("loader.*"))
    (libtorch,) = set(re.findall(r"calling init: (.*/libtorch_cpu\.so)", logs))
    assert Path(libtorch).is_relative_to(venv)
    shutil.rmtree(venv)
