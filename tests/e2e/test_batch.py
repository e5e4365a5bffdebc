"""`spillway batch` with files as people save them, bad rows, and second runs."""

import contextlib
import json
import os
import pty
import re
import shutil
import subprocess
import time

import pytest
from harness import batch, command, plan, read_jsonl, spillway, write_json, write_jsonl
from long_job import write_rows
from tiny_models import CONTEXT

LINES = ["The train is late.", "Où est\u2028la gare ?", "one two three", "The train is late."]
FLAGS = ["--max-tokens", 6, "--raw"]


class Folder:
    """Runs jobs of one model on the files of one folder."""

    def __init__(self, model, path):
        self.model, self.path = model, path

    def run(self, source, output, *args, **options):
        files = ["--input", self.path / source, "--output", self.path / output]
        return spillway("batch", self.model, *files, *FLAGS, *args, **options)

    def refusal(self, source, output, *args):
        before = self.contents()
        message = self.run(source, output, *args, status=2).stderr
        assert self.contents() == before
        return message

    def contents(self):
        return {file.name: file.read_bytes() for file in self.path.iterdir() if file.is_file()}

    def __truediv__(self, name):
        return self.path / name


@pytest.fixture
def here(tiny_model, tmp_path):
    (tmp_path / "in.txt").write_text("\n".join(LINES) + "\n")
    write_jsonl(tmp_path / "in.jsonl", [{"prompt": line} for line in LINES])
    return Folder(tiny_model("llama"), tmp_path)


@pytest.fixture(scope="module")
def answers(tiny_model, tmp_path_factory):
    rows, folder = [{"prompt": line} for line in LINES], tmp_path_factory.mktemp("clean")
    found = batch(tiny_model("llama"), rows, folder, "--max-tokens", 6)
    assert len({answer["text"] for answer in found}) == len(set(LINES))
    return found


def as_line(answer):
    return answer["text"].replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")


def lines_of(path):
    return path.read_bytes().decode().split("\n")[:-1]


def test_json_lines_as_people_save_them_give_the_clean_result(here, answers):
    ids = ["9223372036854775809", "7", "7", "1.10"]
    rows = [f'{{"id":{id}, "prompt": "{line}"}}' for id, line in zip(ids, LINES, strict=True)]
    (here / "saved.jsonl").write_bytes(("\ufeff" + "\r\n \r\n".join(rows)).encode())
    here.run("saved.jsonl", "out.jsonl")
    assert [row["output"] for row in read_jsonl(here / "out.jsonl")] == answers
    for row, line in zip(rows, lines_of(here / "out.jsonl"), strict=True):
        assert line.startswith(row[:-1])


def test_text_stays_aligned_past_blank_and_bad_lines(here, answers):
    lines = [LINES[0].encode(), b"", b"caf\xe9", LINES[1].encode(), b"x" * (5 << 20), b"\t"]
    (here / "saved.txt").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(lines))
    log = here.run("saved.txt", "out.txt", status=3).stderr
    assert lines_of(here / "out.txt") == [as_line(answers[0]), "", "", as_line(answers[1]), "", ""]
    errors = {row["line"]: row["message"] for row in read_jsonl(here / "out.txt.errors.jsonl")}
    assert errors.keys() == {3, 5} and "UTF-8" in errors[3] and "4.00 MiB" in errors[5]
    assert "6 of 6 rows finished: 2 failed, 2 cut" in log


def test_a_bad_row_costs_one_row(here, answers):
    bad = ["null", '{"prompt": "a', r'{"prompt": "\ud800"}', '{"id": 4}', '{"prompt": [999999]}']
    good = json.dumps({"prompt": LINES[0]})
    (here / "bad.jsonl").write_text("\n".join([*bad, "", good]))
    here.run("bad.jsonl", "out.jsonl", ranks=2, status=3)
    *failed, last = read_jsonl(here / "out.jsonl")
    assert [row["error"]["line"] for row in failed] == [1, 2, 3, 4, 5]
    assert [set(row) - {"error"} for row in failed] == [set(), set(), set(), {"id"}, {"prompt"}]
    assert last["output"] == answers[0]


def test_text_may_be_answered_as_json(here, answers):
    here.run("in.txt", "out.jsonl")
    rows = read_jsonl(here / "out.jsonl")
    assert [(row["prompt"], row["output"]) for row in rows] == [*zip(LINES, answers, strict=True)]


def test_pipes(here, answers):
    args = ["batch", here.model, *FLAGS, "--input", "-", "--output"]
    printed = spillway(*args, "-", stdin=(here / "in.txt").read_text()).stdout
    assert printed == "".join(as_line(answer) + "\n" for answer in answers)

    rows = (here / "in.jsonl").read_text()
    spillway(*args, here / "out", stdin=rows, ranks=2)
    assert [row["output"] for row in read_jsonl(here / "out")] == answers
    assert "4 rows and now has 8" in spillway(*args, here / "out", stdin=rows * 2, status=2).stderr


def test_redirected_files_are_used_from_where_they_stand(here, answers):
    words = command("batch", here.model, *FLAGS, "--input", "-", "--output", "-")
    with (here / "in.txt").open("rb", 0) as source, (here / "log").open("wb", 0) as log:
        source.readline()
        subprocess.run(words, stdin=source, stdout=log, check=True)
        log.write(b"END\n")
    assert lines_of(here / "log") == [*map(as_line, answers[1:]), "END"]


def test_stdout_may_not_be_the_input(here):
    before, source = here.contents(), here / "in.txt"
    for name in (source, "-"):
        words = command("batch", here.model, "--input", name, "--output", "-")
        with source.open() as stdin, source.open("a") as stdout:
            done = subprocess.run(words, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE)
        assert done.returncode == 2 and b"both the input and the output" in done.stderr
    assert here.contents() == before


def test_piped_json_lines_may_start_with_bad_rows(here, answers):
    args = ["batch", here.model, *FLAGS, "--input", "-", "--output", here / "out"]
    spillway(*args, stdin='null\nmpt": "a"}\n' + (here / "in.jsonl").read_text(), status=3)
    assert [row.get("output") for row in read_jsonl(here / "out")] == [None, None, *answers]


def test_openai_lines_get_openai_answers(here, answers):
    from openai.types import Completion

    def line(name, url, **body):
        return json.dumps({"custom_id": name, "method": "POST", "url": url, "body": body})

    lines = ["{broken", line("a", "/v1/completions", prompt=LINES[:2]), line("b", "/v1/images")]
    (here / "calls.jsonl").write_text("\n".join(lines))
    here.run("calls.jsonl", "out.jsonl", status=3)
    broken, good, unknown = rows = read_jsonl(here / "out.jsonl")
    assert all(row.keys() == {"id", "custom_id", "response", "error"} for row in rows)
    assert [row["custom_id"] for row in rows] == [None, "a", "b"]
    assert (good["response"]["status_code"], good["error"]) == (200, None)
    choices = Completion.model_validate(good["response"]["body"]).choices
    assert [choice.text for choice in choices] == [answer["text"] for answer in answers[:2]]
    assert (broken["error"]["line"], unknown["response"]["status_code"]) == (1, 400)


def test_sampled_rows_have_seeds_of_their_own(here):
    rows = [{"prompt": "one"}] * 4 + [{"prompt": "one", "seed": 5}] * 2
    found = batch(here.model, rows, here.path, "--temperature", 2, "--max-tokens", 12)
    texts = [answer["text"] for answer in found]
    assert len(set(texts)) == 5 and texts[4] == texts[5]


def test_rows_have_their_own_languages_and_paragraphs_go_by_sentence(tiny_model, tmp_path):
    sentences = ["Hi Sam.", "The train is late.", "Dr. Lee paid 3.50 for tea."]
    rows = [{"prompt": text} for text in ["{} {}\n\n{}".format(*sentences), *sentences]]
    rows.append({"prompt": sentences[0], "target_lang": "deu_Latn"})
    flags = ["--from", "eng_Latn", "--to", "fra_Latn", "--return-token-ids"]
    model = tiny_model("nllb")
    paragraph, *parts, german = batch(model, rows, tmp_path, *flags)
    assert paragraph["text"] == "{} {}\n\n{}".format(*(part["text"] for part in parts))
    assert german["token_ids"][0] != parts[0]["token_ids"][0]
    [whole] = batch(model, rows[:1], tmp_path, *flags, "--no-sentence-split")
    end = whole["prompt_token_ids"][-1]
    assert [row["prompt_token_ids"].count(end) for row in (whole, paragraph)] == [1, 3]


def test_a_language_that_fails_every_row_is_refused_at_once(tiny_model, here):
    here.model = tiny_model("m2m100")
    assert "fra_Latn" in here.refusal("in.jsonl", "out.jsonl", "--to", "fra_Latn")
    assert "target" in here.refusal("in.txt", "out.txt")


def test_no_file_of_the_users_is_overwritten(here):
    (here / "notes.txt").write_text("mine")
    (here / "link.txt").symlink_to("in.txt")
    (here / "wide.txt").write_text("hello\n", encoding="utf-16")
    assert "--overwrite" in here.refusal("in.txt", "notes.txt")
    assert "both the input and the output" in here.refusal("in.txt", "link.txt", "--overwrite")
    assert "--trace" in here.refusal("in.txt", "out.txt", "--trace", here / "in.txt")
    assert "UTF-16" in here.refusal("wide.txt", "notes.txt", "--overwrite")
    here.refusal("in.txt", "notes.txt", "--overwrite", "--max-memory", "cpu=1KB")


def test_error_lists_and_traces_replace_only_the_jobs_own(here):
    (here / "out.txt.errors.jsonl").write_text("mine")
    assert "out.txt.errors.jsonl exists" in here.refusal("in.txt", "out.txt")
    traced = ("in.txt", "new.txt", "--trace", here / "trace.json")
    here.run(*traced)
    here.run(*traced)
    (here / "trace.json").write_text("mine")
    assert "--trace" in here.refusal(*traced)
    assert "--trace" in here.refusal("in.txt", "other.txt", *traced[2:])


def test_an_output_linked_to_a_new_file_resumes(here):
    (here / "link.txt").symlink_to("out.txt")
    here.run("in.txt", "link.txt")
    assert "rows/s" not in here.run("in.txt", "link.txt").stderr


def test_a_row_that_the_plan_cannot_hold_fails_and_is_retried_whole(here):
    rows = [{"prompt": [5] * 3, "max_tokens": tokens} for tokens in (20, 200)]
    write_jsonl(here / "rows.jsonl", rows)
    flags = ["--truncate", "--ignore-eos", "--dtype", "float32"]
    saved = plan(here.model, "--dtype", "float32")
    saved["pipelines"][0]["cache_slots"] = 100
    small = ["--plan", write_json(here / "plan.json", saved)]
    assert "--retry-failed" in here.run("rows.jsonl", "out.jsonl", *flags, *small, status=3).stderr
    fits, too_long = read_jsonl(here / "out.jsonl")
    assert "output" in fits and "KV cache" in too_long["error"]["message"]
    here.run("rows.jsonl", "out.jsonl", *flags, "--retry-failed")
    here.run("rows.jsonl", "fresh.jsonl", *flags)
    assert lines_of(here / "out.jsonl") == lines_of(here / "fresh.jsonl")


def test_input_fields_are_never_overwritten(here, answers):
    rows = [{"prompt": LINES[0], "output": "gold"}, {"error": "mine"}]
    write_jsonl(here / "gold.jsonl", rows)
    assert re.search("line 1 .*--output-key", here.refusal("gold.jsonl", "out.jsonl"))
    here.run("gold.jsonl", "out.jsonl", "--output-key", "answer", status=3)
    first, second = read_jsonl(here / "out.jsonl")
    assert first == {**rows[0], "answer": answers[0]}
    assert (second["error"], second["answer_error"]["line"]) == ("mine", 2)


def test_a_second_run_names_what_changed(here):
    here.model = shutil.copytree(here.model, here / "model")
    files = ("in.txt", "out.txt")
    here.run(*files, "--dtype", "float32")
    assert "--top-k was unset and is now 3" in here.refusal(*files, "--top-k", 3)
    assert "--dtype was float32" in here.refusal(*files, "--dtype", "bfloat16")
    assert "--quantize was none" in here.refusal(*files, "--quantize", "int8")

    (here / "edited.txt").write_text((here / "in.txt").read_text().replace("two", "TWO"))
    assert "line 3 of the input changed" in here.refusal("edited.txt", "out.txt")

    (here.model / "generation_config.json").write_text('{"num_beams": 2}')
    weights = here.model / "model.safetensors"
    times = weights.stat().st_atime_ns, weights.stat().st_mtime_ns
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    os.utime(weights, ns=times)
    config = json.loads((here.model / "config.json").read_text())
    write_json(here.model / "config.json", {**config, "max_position_embeddings": 99})
    message = here.refusal(*files)
    assert re.search(f"--max-context .* was {CONTEXT} and is now 99", message)
    assert "generation_config.json changed" in message and "weight files" in message


def test_a_job_resumes_on_a_copy_of_its_checkpoint(here, answers):
    write_jsonl(here / "rows.jsonl", [{"prompt": LINES[0]}, {"promt": LINES[1]}])
    here.run("rows.jsonl", "out.jsonl", status=3)
    here.model = shutil.copytree(here.model, here / "copy", copy_function=shutil.copyfile)
    os.utime(here.model / "model.safetensors", (0, 0))
    write_jsonl(here / "rows.jsonl", [{"prompt": line} for line in LINES[:2]])
    assert "ran 1 rows" in here.run("rows.jsonl", "out.jsonl", "--retry-failed").stderr
    assert [row["output"] for row in read_jsonl(here / "out.jsonl")] == answers[:2]


def test_a_row_with_more_logprobs_than_the_budget_holds_fails_alone(here):
    short = {"prompt": [5], "n": 4, "max_tokens": 2, "logprobs": 200, "ignore_eos": True}
    rows = [short | {"n": 64, "max_tokens": 250}] + [short] * 8
    refused, *answered = batch(here.model, rows, here.path, "--max-memory", "cpu=24MiB", status=3)
    assert "--max-memory" in refused["message"]
    assert [len(answers) for answers in answered] == [4] * 8


def test_a_finished_job_restores_its_output_without_running(here):
    here.run("in.txt", "out.txt")
    before = (here / "out.txt").read_bytes()
    (here / "out.txt").unlink()
    assert "rows/s" not in here.run("in.txt", "out.txt", ranks=2).stderr
    assert (here / "out.txt").read_bytes() == before


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_failed_rows_are_retried_alone_in_the_jobs_type(here, dtype):
    rows = [{"prompt": "one"}, {"promt": "two"}, {"prompt": [5] * (CONTEXT + 1)}, {"prompt": "x"}]
    files, flags = ("rows.jsonl", "out.jsonl"), ["--logprobs", 1]
    write_jsonl(here / "rows.jsonl", rows)
    here.run(*files, *flags, "--dtype", dtype, status=3)

    rows[1] = {"prompt": "two"}
    write_jsonl(here / "rows.jsonl", rows)
    assert "--retry-failed" in here.refusal(*files, *flags)
    assert "ran 2 rows" in here.run(*files, *flags, "--retry-failed", "--truncate").stderr
    here.run("rows.jsonl", "fresh.jsonl", *flags, "--dtype", dtype, "--truncate")
    assert lines_of(here / "out.jsonl") == lines_of(here / "fresh.jsonl")


def test_an_empty_input_gives_an_empty_output(here):
    (here / "empty.txt").touch()
    here.run("empty.txt", "out.txt")
    assert (here / "out.txt").read_bytes() == b""


def test_a_dry_run_checks_every_row_and_writes_nothing(here):
    write_jsonl(here / "many.jsonl", [{"prompt": [5, 6]}] * 5000 + [{"prompt": [5] * 500}])
    before = here.contents()
    report = here.run("many.jsonl", "out.jsonl", "--dry-run", status=3).stdout
    assert re.search(f"line 5001: .*500.*{CONTEXT}", report)
    assert "1 would fail, 5000 to run with 10000 prompt tokens" in report
    assert re.search(r"estimated time: \d.* \(predicted by the plan\)", report)
    assert here.contents() == before


def test_the_summary_and_the_trace_cover_every_rank(here):
    flags = ["--device-map", "balanced", "--trace", here / "trace.json"]
    log = here.run("in.txt", "out.txt", *flags, ranks=2).stderr
    assert len(re.findall(r"rank \d on .*% compute, .*% disk wait, .*% link wait", log)) == 2
    assert "\033" not in log
    events = json.loads((here / "trace.json").read_text())
    named = {event["pid"] for event in events if event["name"] == "process_name"}
    assert len(named) == 2
    assert {event["pid"] for event in events if event["ph"] == "X"} == named


def test_a_terminal_gets_a_bar_through_mpirun(here, input_gate):
    files = ["--input", write_rows(here / "long.jsonl"), "--output", here / "out.jsonl"]
    screen, terminal = pty.openpty()
    words = command("batch", here.model, *files, ranks=2)
    env = os.environ | input_gate.env
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=terminal, env=env) as run:
        os.close(terminal)
        input_gate.wait_for(run)
        time.sleep(0.25)  # a shorter job gets no bar
        input_gate.open()
        shown = b""
        with contextlib.suppress(OSError):  # how a terminal says that it was closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert re.search(rb"\[#* *\] \d+/\d+ rows.* tokens/s, .* left", shown)
