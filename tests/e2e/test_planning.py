"""Budgets, saved plans, cores, `plan` and `doctor`, through the real program."""

import contextlib
import json
import os
import re
import subprocess

import pytest
import torch
import transformers
from harness import batch, command, peak_memory, plan, spillway, write_json, write_jsonl
from safetensors.torch import save_file

MIB = 1 << 20
ROW = {"prompt": [5, 17, 33, 41], "max_tokens": 4, "ignore_eos": True, "return_token_ids": True}
CORES = sorted(os.sched_getaffinity(0))


@pytest.fixture(scope="module")
def medium(tmp_path_factory):
    """A read-only 170 MiB Llama, large enough for its memory to be measured from outside."""
    folder = tmp_path_factory.mktemp("medium")
    config = transformers.LlamaConfig(
        vocab_size=2000,
        hidden_size=768,
        intermediate_size=2048,
        num_hidden_layers=6,
        num_attention_heads=12,
    )
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = transformers.LlamaForCausalLM(config).state_dict()
    torch.manual_seed(0)
    tensors = {name: torch.randn(empty.shape) * 0.1 for name, empty in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "model.safetensors").chmod(0o444)
    return folder


@pytest.mark.parametrize("share", [0.25, 1.02])
def test_memory_stays_in_budget_while_work_waits(share, medium, tiny_model, tmp_path):
    def peak_of(model, rows, budget):
        files = "--input", write_jsonl(tmp_path / "in.jsonl", rows), "--output", tmp_path / "out"
        options = "--overwrite", "--dtype", "float32", "--threads", 2, "--max-memory", budget
        return peak_memory("batch", model, *files, *options, env={"XDG_CACHE_HOME": str(tmp_path)})

    # The probes take memory, and run only until their results are cached.
    libraries = min(peak_of(tiny_model("llama"), [ROW], "cpu=12MiB") for _ in range(2))
    budget = int(share * (medium / "model.safetensors").stat().st_size)
    rows = [ROW | {"prompt": [9 + row] * 200, "num_beams": 5} for row in range(8)]
    assert budget / 2 < peak_of(medium, rows, f"cpu={budget}") - libraries <= budget


def test_every_budget_from_the_stated_minimum_up_gives_the_same_answer(medium, tmp_path):
    options = ["--dtype", "float32", "--threads", 1, "--max-memory"]
    job = ["batch", medium, "--input", write_jsonl(tmp_path / "one.jsonl", [ROW])]
    job += ["--output", tmp_path / "none.jsonl", *options]
    refusal = spillway(*job, "cpu=1MiB", status=2).stderr
    minimum = int(re.search(r"short of cpu memory.*\(cpu=(\d+)\)", refusal)[1])
    spillway(*job, f"cpu={minimum - 1}", status=2)

    layer = plan(medium, "--dtype", "float32")["module_sizes"]["model.layers.0"]
    assert minimum < layer / 2
    expected = batch(medium, [ROW], tmp_path, *options, "cpu=1GiB,disk=0")
    for budget in [minimum, *range(layer // 2, 3 * layer + 1, layer // 2)]:
        assert batch(medium, [ROW], tmp_path, *options, f"cpu={budget}") == expected


def test_two_layers_on_three_ranks_or_with_ranks_left_out_do_not_hang(tiny_model, tmp_path):
    model = tiny_model("t5")
    expected = batch(model, [ROW], tmp_path)
    for rule in ("auto", "sequential", "balanced_low_0"):
        assert batch(model, [ROW], tmp_path, "--device-map", rule, ranks=3) == expected


def test_a_saved_plan_runs_only_on_its_model_and_ranks(tiny_model, tmp_path):
    model = tiny_model("gpt2")
    device_map = {"": "1/cpu", "transformer.h.0": "0/disk", "transformer.h.2": "0/cpu"}
    saved = plan(model, "--device-map", write_json(tmp_path / "map.json", device_map), ranks=2)
    assert [stage["rank"] for stage in saved["stages"]] == [1, 0, 1, 0, 1]
    path = write_json(tmp_path / "plan.json", saved)
    assert batch(model, [ROW], tmp_path, "--plan", path, ranks=2) == batch(model, [ROW], tmp_path)
    assert "another cluster" in spillway("run", model, "Hi", "--plan", path, status=2).stderr
    other = tiny_model("llama")
    assert "another model" in spillway("run", other, "Hi", "--plan", path, status=2).stderr


def test_replicas_give_the_answers_of_one_pipeline(tiny_model, tmp_path):
    model = tiny_model("llama")
    nodes = {"nodes": [{"count": 2, "cpu": "64MiB", "cores": 1}]}
    saved = plan(
        model, "--cluster", write_json(tmp_path / "cluster.json", nodes), "--requests", 999
    )
    assert len(saved["pipelines"]) == 2
    saved["ranks"][1]["host"] = 0
    rows = [ROW | {"prompt": [5 + row, 17]} for row in range(40)]
    replicated = batch(
        model, rows, tmp_path, "--plan", write_json(tmp_path / "plan.json", saved), ranks=2
    )
    assert replicated == batch(model, rows, tmp_path, "--dtype", saved["dtype"])


def test_the_plan_shows_the_budget_as_it_was_understood(tiny_model):
    model = tiny_model("gpt2")
    budget = plan(model, "--max-memory", "disk=1Gb, cpu=0.5GiB")["ranks"][0]["budget"]
    assert budget == {"gpu": 0, "cpu": 512 * MIB, "disk": 10**9}
    text = spillway("plan", model, "--max-memory", "cpu=0.5GiB").stdout
    for part in ("of 512.0 MiB", "embedding, layers 0-2, norm, head", "throughput", "bottleneck"):
        assert part in text
    for bad, named in (("cpu=GiB", "'GiB'"), ("cuda:3=1GB", "no GPU 3")):
        assert (
            spillway("plan", model, "--max-memory", bad, status=2, ranks=2).stderr.count(named) == 1
        )


def test_a_budget_beyond_the_jobs_limit_gives_way_to_it(tiny_model):
    limited = {"SLURM_MEM_PER_NODE": "600"}
    (rank,) = plan(tiny_model("gpt2"), "--max-memory", "cpu=1GiB", env=limited)["ranks"]
    assert rank["budget"]["cpu"] < 600 * MIB and "Slurm" in rank["cpu_budget_source"]


def test_lengths_beyond_the_context_are_refused_with_both_counts(tiny_model):
    model = tiny_model("gpt2")
    context = json.loads((model / "config.json").read_text())["n_positions"]
    for option in ("--prompt-tokens", "--answer-tokens"):
        error = spillway("plan", model, option, 5000, status=2).stderr
        assert f"{option} 5000 is more than the {context}-token context" in error
    lengths = ("--prompt-tokens", context - 8, "--answer-tokens")
    assert plan(model, *lengths, 8)["workload"]["answer_tokens"] == 8
    assert "an answer of 9" in spillway("plan", model, *lengths, 9, status=2).stderr


def test_the_page_stands_alone_and_shows_names_as_text(tiny_model, tmp_path):
    name = '<img src="http://x/">'
    cluster = {"nodes": [{"name": name, "gpus": ["1GB"], "cpu": "1GB"}]}
    options = ["--cluster", write_json(tmp_path / "cluster.json", cluster)]
    spillway("plan", tiny_model("t5"), *options, "--html", tmp_path / "plan.html")
    page = (tmp_path / "plan.html").read_text()
    assert "&lt;img src=&quot;" in page
    assert not re.search(r"<(img|script|link)\b|url\(", page)


def test_the_page_is_written_through_a_link_to_a_pipe(tiny_model, tmp_path):
    (tmp_path / "link").symlink_to("/proc/self/fd/1")
    assert "</html>" in spillway("plan", tiny_model("t5"), "--html", tmp_path / "link").stdout
    assert (tmp_path / "link").is_symlink()


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
def test_threads_follow_the_allowed_cores(tiny_model):
    def working_threads(*launcher):
        done = subprocess.run(
            [*launcher, *command("plan", tiny_model("gpt2"), "--json")],
            capture_output=True,
            text=True,
            check=True,
        )
        return json.loads(done.stdout)["ranks"][0]["threads"], done.stderr

    alone, _ = working_threads()
    mpirun = ["mpirun", "--allow-run-as-root", "-np", "1"]
    assert working_threads(*mpirun) == (alone, "")
    for launcher in (["taskset", "-c", str(CORES[0])], [*mpirun, "--bind-to", "hwthread"]):
        threads, message = working_threads(*launcher)
        assert threads == 1
        assert f"bound to one of {len(CORES)} cores" in message


def test_advice_equals_the_plan_for_that_change(tmp_path):
    transformers.Qwen2Config(
        vocab_size=152064,
        hidden_size=5120,
        intermediate_size=27648,
        num_hidden_layers=64,
        num_attention_heads=40,
        num_key_value_heads=8,
        dtype="bfloat16",
    ).save_pretrained(tmp_path)

    def predicted(*options, **changed):
        nodes = {"nodes": [{"count": 4, "cpu": "32GiB", "cores": 32} | changed]}
        cluster = write_json(tmp_path / "cluster.json", nodes)
        return plan(tmp_path, "--cluster", cluster, "--requests", 1, *options)["predicted"]

    now = predicted()
    advice = {entry["change"]: entry["speedup"] for entry in now["changes"]}
    assert now["best_change"]["change"] == "--quantize int4"
    for change, then in {
        "--quantize int4": predicted("--quantize", "int4"),
        "twice the memory bandwidth": predicted(cpu_memory_speed="256GB"),
    }.items():
        assert advice[change] == pytest.approx(now["seconds"] / then["seconds"])
    assert "twice the cores" not in advice


def test_advice_for_these_ranks_uses_the_speeds_of_each_precision(medium, tmp_path):
    def predicted(*options):
        env = {"XDG_CACHE_HOME": str(tmp_path)}
        fixed = "--dtype", "float32", "--threads", 1, "--max-memory", "cpu=1GiB,disk=0"
        return plan(medium, *fixed, *options, env=env)["predicted"]

    # Speeds that no machine would give, so that they must be the ones that were read.
    kernels = re.search(r"CPU kernels: (\S+)", spillway("--version").stdout)[1]
    (speeds := tmp_path / "spillway" / "speeds-1").mkdir(parents=True)
    for number, precision in enumerate(
        ["bfloat16 none", "float32 none", "float32 int4", "float32 int8"]
    ):
        name = f"{os.uname().nodename} {kernels} {precision} 1x1 threads 256 MiB"
        (speeds / name).write_text(f"{10 ** (6 + number)} {10 ** (6 + number)} 0\n")
    now, then = predicted(), predicted("--quantize", "int8")
    assert now["best_change"]["change"] == "--quantize int8"
    assert now["best_change"]["speedup"] == pytest.approx(now["seconds"] / then["seconds"])


@contextlib.contextmanager
def busy_core(core):
    spin = ["taskset", "-c", str(core), "sh", "-c", "echo; while :; do :; done"]
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            hog = stack.enter_context(subprocess.Popen(spin, stdout=subprocess.PIPE))
            stack.callback(hog.kill)
            hog.stdout.readline()
        yield


def test_speeds_from_a_busy_machine_are_labelled_and_not_kept(tiny_model, tmp_path):
    words = ["taskset", "-c", str(CORES[0]), *command("plan", tiny_model("gpt2"))]
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    with busy_core(CORES[0]):
        text = subprocess.run(words, env=env, capture_output=True, text=True, check=True).stdout
    assert "predicted, from speeds measured on a busy machine" in text
    assert not list(tmp_path.glob("spillway/speeds-*/*"))


def test_doctor_checks_every_rank_and_link(tmp_path):
    report = spillway("doctor", ranks=3, env={"XDG_CACHE_HOME": str(tmp_path)}).stdout
    assert re.findall(r"^rank (\d)", report, re.MULTILINE) == ["0", "1", "2"]
    assert len(re.findall(r"GFLOP/s.*; (\d+) of \1 .* match the reference", report)) == 9
    assert report.count("checksums match") == 3
    assert "shared by 3 ranks" in report
    assert report.endswith("all checks passed\n")
