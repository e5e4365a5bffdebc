"""What a job leaves on disk, who may read it, and results that mpirun has to relay."""

import gzip
import json
import shutil
import stat
import subprocess

import gates
import namespaces
import pytest
from harness import command, peak_memory, read_jsonl, spillway, write_jsonl

MOUNT_TMPFS = [*namespaces.AS_ROOT, "--mount", "mount", "-t", "tmpfs", "none", "/mnt"]


@pytest.fixture
def run(tiny_model, tmp_path):
    (tmp_path / "in.txt").write_text("one two\nthree\n")

    def run(source, output, *args, **options):
        files = ["--input", tmp_path / source, "--output", tmp_path / output]
        return spillway("batch", tiny_model("llama"), *files, "--max-tokens", 4, *args, **options)

    return run


def names_in(folder):
    return sorted(file.name for file in folder.iterdir())


@pytest.mark.parametrize("name", ["x.parquet", "x.CSV", "x.tsv", "x.jsonl.gz", "x.zst", "x.xlsx"])
def test_an_output_named_as_another_format_is_refused(run, tmp_path, name):
    assert "name a .jsonl or .txt output" in run("in.txt", name, status=2).stderr
    assert names_in(tmp_path) == ["in.txt"]


def test_a_binary_input_is_named(run, tmp_path):
    (tmp_path / "rows.gz").write_bytes(gzip.compress(b"one two\n"))
    shutil.make_archive(tmp_path / "book", "zip", tmp_path, "in.txt")
    assert "compressed with gzip" in run("rows.gz", "out.txt", status=2).stderr
    assert "ZIP archive" in run("book.zip", "out.txt", status=2).stderr


def test_two_lines_with_one_custom_id_are_refused(run, tmp_path):
    ids = [*(f"é{number}" for number in range(3000)), "é7"]
    call = {"method": "POST", "url": "/v1/completions", "body": {"prompt": "one"}}
    path = write_jsonl(tmp_path / "calls.jsonl", [{"custom_id": id, **call} for id in ids])
    path.write_text(path.read_text().replace("\\u00e9", "é", 100))
    message = run("calls.jsonl", "out.jsonl", status=2).stderr
    assert "lines 8 and 3001" in message and "custom_id" in message
    assert names_in(tmp_path) == ["calls.jsonl", "in.txt"]


def test_what_a_private_input_gives_is_private(run, tmp_path):
    (tmp_path / "in.txt").write_bytes(b"one\ncaf\xe9\n")
    (tmp_path / "in.txt").chmod(0o600)
    run("in.txt", "out.txt", "--trace", tmp_path / "trace.json", status=3)
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}
    names = ["in.txt", "out.txt", "out.txt.job", "out.txt.errors.jsonl", "trace.json"]
    assert modes == dict.fromkeys(names, 0o600)


def test_nothing_old_remains_after_overwrite(run, tmp_path):
    write_jsonl(tmp_path / "old.jsonl", [{"prompt": "one", "note": "SECRET" * 200}] * 100)
    run("old.jsonl", "out.jsonl")
    (tmp_path / "old.jsonl").unlink()
    (tmp_path / "out.jsonl.job").chmod(0o644)
    run("in.txt", "out.jsonl", "--overwrite")
    assert not any(b"SECRET" in file.read_bytes() for file in tmp_path.iterdir())
    assert stat.S_IMODE((tmp_path / "out.jsonl.job").stat().st_mode) == 0o600


def test_new_files_and_their_names_reach_the_disk_in_order(run, tmp_path, gate_library):
    (tmp_path / "in.txt").write_bytes(b"one\ncaf\xe9\n")
    env = gates.preloading(gate_library) | {"SYNC_LOG": str(tmp_path / "log")}
    run("in.txt", "out.txt", env=env, status=3)
    calls = (tmp_path / "log").read_text().replace(str(tmp_path), ".").splitlines()
    output, folder, errors, rename, folder_again = calls[-5:]
    assert (output, folder, folder_again) == ("fsync ./out.txt", "fsync .", "fsync .")
    assert errors.startswith("fsync ./out.txt.errors") and rename == "rename ./out.txt.errors.jsonl"


def test_truncate_added_after_a_failure_names_retry_failed(run, tmp_path):
    write_jsonl(tmp_path / "long.jsonl", [{"prompt": [5] * 1000}])
    run("long.jsonl", "out.jsonl", status=3)
    message = run("long.jsonl", "out.jsonl", "--truncate", status=2).stderr
    assert "--retry-failed" in message and "--overwrite" not in message


def test_many_large_rows_take_no_more_memory_than_a_few(tiny_model, tmp_path):
    def peak(rows):
        row = {"prompt": "one " * 25_000, "max_tokens": 1}
        source = write_jsonl(tmp_path / "in.jsonl", [row] * rows)
        files = ["--input", source, "--output", tmp_path / "out.jsonl", "--overwrite"]
        budget = ["--max-memory", "cpu=16MiB"]
        return peak_memory("batch", tiny_model("llama"), *files, *budget, "--truncate")

    assert peak(120) - peak(10) < 10 << 20


def test_a_resumed_job_keeps_its_chat_mode(run, tmp_path):
    assert "--raw would" in run("in.txt", "chat.txt").stderr
    run("in.txt", "raw.txt", "--raw")
    assert (tmp_path / "raw.txt").read_bytes() != (tmp_path / "chat.txt").read_bytes()
    for output in ("chat.txt", "raw.txt"):
        run("in.txt", output)
    assert "--chat was set" in run("in.txt", "chat.txt", "--raw", status=2).stderr


class TestUnderMpirun:
    @pytest.fixture
    def commands(self, tiny_model, tmp_path):
        model = tiny_model("llama")
        source = write_jsonl(tmp_path / "in.jsonl", [{"prompt": "one"}, {"prompt": "two"}])
        words = {
            "batch": ["batch", model, "--max-tokens", 4, "--input", source, "--output", "-"],
            "run": ["run", model, "one", "--max-tokens", 4],
            "plan": ["plan", model, "--json"],
        }
        return {name: command(*args, ranks=2) for name, args in words.items()}

    @pytest.mark.parametrize("name", ["batch", "run", "plan"])
    def test_a_result_that_cannot_be_written_is_a_failure(self, commands, name):
        with open("/dev/full", "wb") as full:
            done = subprocess.run(commands[name], stdout=full, stderr=subprocess.PIPE, text=True)
        assert done.returncode == 1 and "No space left" in done.stderr

    @pytest.mark.skipif(not namespaces.can_run(*MOUNT_TMPFS), reason="no disk can be mounted here")
    def test_a_file_on_a_full_disk_is_a_failure(self, commands):
        script = 'mount -t tmpfs -o size=4k none /mnt; echo >/mnt/all; "$@" >/mnt/out'
        words = [*namespaces.AS_ROOT, "--mount", "sh", "-c", script, "sh", *commands["batch"]]
        done = subprocess.run(words, capture_output=True, text=True, timeout=120)
        assert done.returncode == 1 and "disk is full" in done.stderr

    def test_a_file_that_others_write_to_keeps_every_line(self, commands, tmp_path):
        with (tmp_path / "log").open("wb", 0) as log:
            log.write(b"START\n")
            subprocess.run(commands["batch"], stdout=log, stderr=log, check=True)
            log.write(b"END\n")
        first, *middle, last = (tmp_path / "log").read_text().splitlines()
        prompts = [json.loads(line)["prompt"] for line in middle if line.startswith("{")]
        assert (first, prompts, last) == ("START", ["one", "two"], "END")

    def test_a_pipe_gets_every_row(self, commands):
        rows = subprocess.check_output(commands["batch"]).splitlines()
        assert [json.loads(row)["prompt"] for row in rows] == ["one", "two"]

    def test_a_ranks_own_redirection_is_left_alone(self, commands, tmp_path):
        words, target = commands["batch"], tmp_path / "own.jsonl"
        at = words.index("batch") - 1
        script = f'[ $OMPI_COMM_WORLD_RANK != 0 ] && exec "$@"; "$@" | cat > {target}'
        assert subprocess.check_output([*words[:at], "sh", "-c", script, "sh", *words[at:]]) == b""
        assert len(read_jsonl(target)) == 2

    @pytest.mark.skipif(not namespaces.can_make_hosts(), reason="no network namespaces here")
    def test_a_job_refuses_the_stdout_of_another_host(self, commands, tmp_path):
        args = commands["batch"][commands["batch"].index("batch") :]
        with namespaces.Hosts(["ash", "birch"], tmp_path) as hosts:
            launcher = hosts.enter("ash")
            words = [*launcher, *hosts.mpirun({"birch": args})[len(launcher) :]]
            done = subprocess.run(words, capture_output=True, text=True, timeout=120)
        assert done.returncode == 2 and "name a file with --output" in done.stderr
