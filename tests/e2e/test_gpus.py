"""The program on real GPUs where there are any, and on the simulated ones of tests/gpu."""

import functools
import json
import os
import random
import shutil
import subprocess
from unittest import mock

import pytest
import torch
from bare_models import bare_model
from harness import ROOT, SPILLWAY, VISIBLE_GPUS, batch, plan, read_jsonl, spillway, write_json
from tiny_models import ALL_MODELS, load_reference

from bench import gpu as gpu_bench
from bench.checkpoints import random_safetensors
from bench.gpu_use import Sample, Use
from bench.shapes import LLAMA_13B, Shape

SIMULATED = ROOT / "build" / "simulated_gpu"
# NCCL lets two ranks share a GPU only if it takes them to be on different hosts.
AS_SEPARATE_HOSTS = ["sh", "-c", 'NCCL_HOSTID=$OMPI_COMM_WORLD_RANK exec "$0" "$@"']
ANSWER_TOKENS = 6


def simulated(gpus, **settings):
    if not SIMULATED.exists():
        pytest.skip("the CUDA module is not built")
    return {
        "LD_LIBRARY_PATH": str(SIMULATED),
        "SIMULATED_GPUS": str(gpus),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus))),
    } | settings


@functools.cache
def real_gpus():
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=VISIBLE_GPUS):
        return VISIBLE_GPUS.split(",")[: torch.cuda.device_count()]


@pytest.fixture(params=["hardware", "simulated"])
def on_gpus(request):
    """Gives the harness's options for a number of ranks, each on a GPU."""
    if request.param == "hardware" and not real_gpus():
        assert "SPILLWAY_TEST_GPU" not in os.environ, "a GPU was expected"
        pytest.skip("there is no GPU")

    def options(ranks=1, **settings):
        if request.param == "simulated":
            return {"ranks": ranks, "env": simulated(ranks, **settings)}
        visible = real_gpus()[:ranks]
        env = {"CUDA_VISIBLE_DEVICES": ",".join(visible), "SPILLWAY_SHARE_GPUS": "1"} | settings
        if len(visible) == ranks:
            return {"ranks": ranks, "env": env}
        env |= {"NCCL_NET": "Socket", "NCCL_SOCKET_IFNAME": "lo"}
        return {"ranks": ranks, "env": env, "mpi_options": AS_SEPARATE_HOSTS}

    return options


def prompts():
    chance = random.Random(5)
    return [chance.choices(range(5, 100), k=length) for length in (1, 4, 9, 17, 40, 3, 12, 7)]


def requests(**fields):
    common = {"max_tokens": ANSWER_TOKENS, "temperature": 0, "return_token_ids": True}
    return [
        {"prompt": prompt, "num_beams": 1 + 2 * (index % 2), **common, **fields}
        for index, prompt in enumerate(prompts())
    ]


@functools.cache
def expected(name):
    model = load_reference(bare_model(name))
    answers = []
    for row in requests():
        ids = torch.tensor([row["prompt"]])
        tokens = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=ANSWER_TOKENS,
            num_beams=row["num_beams"],
            do_sample=False,
        )[0]
        answers.append(tokens[1 if model.config.is_encoder_decoder else ids.shape[1] :].tolist())
    return answers


def answers(name, folder, *args, **options):
    rows = batch(bare_model(name), requests(), folder, "--dtype", "float32", *args, **options)
    return [row["token_ids"] for row in rows]


def map_file(folder, places):
    return "--device-map", write_json(folder / "map.json", places)


@pytest.mark.parametrize(
    ("name", "place", "kernels"),
    [
        ("flan-t5", 0, "graphs"),
        ("flan-t5", "cpu", "aten"),
        ("m2m100", "disk", "aten"),
        ("gemma3-text", 0, "graphs"),
        ("qwen3-moe", "cpu", "graphs"),
    ],
)
def test_answers_are_transformers_from_every_tier(on_gpus, tmp_path, name, place, kernels):
    options = on_gpus(SPILLWAY_GPU_KERNELS=kernels)
    assert answers(name, tmp_path, *map_file(tmp_path, {"": place}), **options) == expected(name)


@pytest.mark.parametrize("on_gpus", ["hardware"], indirect=True)
@pytest.mark.parametrize("kernels", ["aten", "fused", "graphs"])
def test_answers_are_transformers_in_every_family(on_gpus, tmp_path, kernels):
    for name in ALL_MODELS:
        options = on_gpus(SPILLWAY_GPU_KERNELS=kernels)
        assert answers(name, tmp_path, *map_file(tmp_path, {"": 0}), **options) == expected(name)


@pytest.mark.parametrize("link", ["mpi", "nccl"])
def test_answers_are_transformers_on_two_ranks(on_gpus, tmp_path, link):
    options = on_gpus(2, SPILLWAY_LINK=link)
    assert answers("m2m100", tmp_path, "--device-map", "balanced", **options) == expected("m2m100")


def test_steps_that_cross_on_links_in_both_directions_never_deadlock(on_gpus, tmp_path):
    places = {"": 0, "model.layers.0.self_attn": 1, "model.layers.0.input_layernorm": 1}
    places |= {"model.layers.1.self_attn": 1, "model.layers.1.input_layernorm": 1}
    options = on_gpus(2, SPILLWAY_LINK="nccl") | {"timeout": 120}
    arguments = ["--dtype", "float32", "--requests", 8, *map_file(tmp_path, places)]
    saved = plan(bare_model("qwen3"), *arguments, **options)
    saved["pipelines"][0]["steps_in_flight"] = 4
    arguments = ["--plan", write_json(tmp_path / "plan.json", saved)]
    assert answers("qwen3", tmp_path, *arguments, **options) == expected("qwen3")


@torch.no_grad()
def scores_of(model, tokens):
    """The log-probability of each token but the first."""
    ids = torch.tensor(tokens)
    return model(ids[None]).logits[0, :-1].float().log_softmax(-1).gather(1, ids[1:, None])[:, 0]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_16_bit_scores_stay_as_near_float32_as_transformers_do(on_gpus, tmp_path, dtype):
    folder, prompt = bare_model("mistral"), prompts()[4]
    request = {"prompt": prompt, "max_tokens": 1, "echo": True, "logprobs": 0}
    [row] = batch(folder, [request], tmp_path, "--dtype", dtype, **on_gpus())
    scores = torch.tensor(row["logprobs"]["token_logprobs"][1 : len(prompt)])
    exact, theirs = (
        scores_of(load_reference(folder, dtype=it), prompt) for it in ("float32", dtype)
    )
    assert (scores - exact).abs().mean() <= 1.5 * (theirs - exact).abs().mean()


@pytest.mark.parametrize(
    ("on_gpus", "shape", "tokens"),
    [
        ("hardware", LLAMA_13B.with_layers(2), 2000),
        ("simulated", Shape("llama-narrow", "llama", 2, 128, 512, 2, 300), 220),
    ],
    indirect=["on_gpus"],
    ids=["hardware", "simulated"],
)
def test_work_that_is_cut_into_pieces_scores_as_transformers(on_gpus, tmp_path, shape, tokens):
    folder = random_safetensors(shape).folder
    prompt = random.Random(1).choices(range(5, shape.vocabulary), k=tokens)
    request = {"prompt": prompt, "max_tokens": 6, "ignore_eos": True, "temperature": 0}
    request |= {"echo": True, "logprobs": 0, "return_token_ids": True}
    models = [load_reference(folder, dtype=dtype) for dtype in ("float32", "bfloat16")]

    for place, kernels in [(0, "aten"), ("cpu", "fused"), (0, "graphs")]:
        arguments = ["--dtype", "bfloat16", "--speculate", "off", *map_file(tmp_path, {"": place})]
        options = on_gpus(SPILLWAY_GPU_KERNELS=kernels)
        [row] = batch(folder, [request], tmp_path, *arguments, **options)
        scores = torch.tensor(row["logprobs"]["token_logprobs"][1:])
        exact, theirs = (scores_of(model, prompt + row["token_ids"]) for model in models)
        assert (scores - exact).abs().mean() <= 1.5 * (theirs - exact).abs().mean(), kernels
        assert (scores - exact).abs().max() <= 2 * (theirs - exact).abs().max(), kernels


@pytest.mark.parametrize(("quantization", "place"), [("int8", "cpu"), ("int4", "disk")])
def test_quantised_and_sampled_answers_are_the_processors(on_gpus, tmp_path, quantization, place):
    searches = [
        {"temperature": 0.9, "top_p": 0.9, "seed": 1, "frequency_penalty": 0.3},
        {"temperature": 1.5, "top_k": 20, "seed": 2, "logit_bias": {9: 3}},
        {"num_beams": 3, "repetition_penalty": 1.3, "no_repeat_ngram_size": 2},
    ]
    rows = [row | search for row in requests(num_beams=1)[2:5] for search in searches]
    arguments = ["--dtype", "float32", "--quantize", quantization, "--offload-dir", tmp_path / "w"]
    # The tuned kernels round their inputs too, which these do not.
    on_processor = {"env": {"SPILLWAY_KERNELS": "portable"}}
    wanted = batch(bare_model("llama"), rows, tmp_path, *arguments, **on_processor)
    arguments += map_file(tmp_path, {"": 0, "model.layers.1": place})
    assert batch(bare_model("llama"), rows, tmp_path, *arguments, **on_gpus()) == wanted


def long_answer(folder, *args, tokens=40, **options):
    """One greedy answer of qwen3, and how many steps it took."""
    rows = requests(max_tokens=tokens, ignore_eos=True)[4:5]
    args = ("--dtype", "float32", "--trace", folder / "trace.json", *args)
    [row] = batch(bare_model("qwen3"), rows, folder, *args, **options)
    events = json.loads((folder / "trace.json").read_text())
    return row["token_ids"], len({it["args"]["step"] for it in events if it["ph"] == "X"})


@pytest.mark.parametrize(
    ("on_gpus", "kernels"),
    [("simulated", "aten"), ("hardware", "aten"), ("hardware", "graphs")],
    indirect=["on_gpus"],
)
def test_a_draft_model_changes_no_answer(on_gpus, tmp_path, kernels):
    wanted, _ = long_answer(tmp_path, "--speculate", "off")
    arguments = ["--draft", bare_model("qwen3"), *map_file(tmp_path, {"": "disk"})]
    answer, steps = long_answer(tmp_path, *arguments, **on_gpus(SPILLWAY_GPU_KERNELS=kernels))
    assert answer == wanted
    assert steps < len(wanted)


def test_drafting_with_4_bit_copies_changes_no_answer(on_gpus, tmp_path):
    wanted, _ = long_answer(tmp_path, "--speculate", "off")
    # No tiny model is worth the copies, so a saved plan has to ask for them.
    arguments = ["--dtype", "float32", *map_file(tmp_path, {"": "cpu"})]
    saved = plan(bare_model("qwen3"), *arguments, **on_gpus())
    [rank] = saved["ranks"]
    rank["stand_ins"] = [name for name in rank["offloaded"]["cpu"] if "mlp" in name]
    assert rank["stand_ins"]
    arguments = ["--plan", write_json(tmp_path / "plan.json", saved)]
    assert long_answer(tmp_path, *arguments, **on_gpus())[0] == wanted


def simulated_events(folder, tokens, place, kernels):
    log = folder / f"{tokens}.log"
    env = simulated(1, SIMULATED_LOG=str(log), SPILLWAY_GPU_KERNELS=kernels)
    arguments = ["--speculate", "off", *map_file(folder, {"": place})]
    answer, _ = long_answer(folder, *arguments, tokens=tokens, env=env)
    assert answer == long_answer(folder, tokens=tokens)[0]
    return log.read_text().split()


def test_a_simulated_gpu_is_waited_for_once_a_step_while_weights_are_paged(tmp_path):
    few, more = (simulated_events(tmp_path, tokens, "disk", "aten") for tokens in (2, 12))
    assert more.count("drain") - few.count("drain") == 10


def test_no_thread_waits_for_a_simulated_gpus_copies_from_host_memory(tmp_path):
    few, more = (simulated_events(tmp_path, tokens, "cpu", "aten") for tokens in (2, 12))
    assert more.count("copy-wait") == few.count("copy-wait")


def test_decoding_on_a_simulated_gpu_is_one_graph_and_one_wait_a_step(tmp_path):
    events = simulated_events(tmp_path, 12, 0, "graphs")
    # After the prompt's step, and two that show the calls to recur.
    assert events.count("replay") == 9
    assert events[events.index("replay") :][:18] == ["replay", "drain"] * 9


def test_a_simulated_gpu_and_a_processor_mix(tmp_path):
    places = map_file(tmp_path, {"": "0/gpu", "model.decoder.layers.0": "1/cpu"})
    assert answers("m2m100", tmp_path, *places, ranks=2, env=simulated(1)) == expected("m2m100")


def test_started_alone_it_takes_every_visible_simulated_gpu():
    report = spillway("doctor", env=simulated(3, CUDA_VISIBLE_DEVICES="2,0")).stdout
    assert report.index("Simulated C") < report.index("rank 1") < report.index("Simulated A")
    assert "Simulated B" not in report and "all checks passed" in report


def test_a_restart_for_simulated_gpus_keeps_arguments_and_open_files(tmp_path):
    script = '"$0" batch "$1" --input <(cat) --output "$2" --dtype float32 --output-key :'
    subprocess.run(
        ["bash", "-c", script, SPILLWAY, bare_model("qwen3"), tmp_path / "out.jsonl"],
        input="".join(json.dumps(row) + "\n" for row in requests()),
        env=os.environ | simulated(2),
        text=True,
        check=True,
    )
    rows = read_jsonl(tmp_path / "out.jsonl")
    assert [row[":"]["token_ids"] for row in rows] == expected("qwen3")


def test_a_restart_for_simulated_gpus_needs_no_ssh(tmp_path):
    (tmp_path / "mpirun").write_text(f'#!/bin/sh\nexec {shutil.which("mpirun")} "$@"\n')
    (tmp_path / "mpirun").chmod(0o755)
    ranks = plan(bare_model("qwen3"), env=simulated(2, PATH=str(tmp_path)))["ranks"]
    assert [rank["gpu"] for rank in ranks] == [0, 1]


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("driver", 0, "computing on the CPU, since the NVIDIA driver fails"),
        ("product", 2, "matmul in bfloat16 on GPU"),
        ("connect", 0, "activations go through host memory: NCCL"),
        ("transfer", 1, "a transfer between two GPUs took more than 3 s"),
    ],
)
def test_a_simulated_fault_is_named(fault, status, message):
    env = simulated(2, SIMULATED_FAULT=fault, SPILLWAY_LINK_TIMEOUT="3")
    arguments = ["--prompt", "[7, 8]", "--max-tokens", 4, "--device-map", "balanced"]
    arguments += ["--dtype", "bfloat16", "--return-token-ids"]
    done = spillway("run", bare_model("qwen3"), *arguments, ranks=2, env=env, status=status)
    assert message in done.stderr


def test_a_simulated_gpu_that_is_too_old_is_refused():
    env = simulated(1, SIMULATED_GENERATION="6")
    done = spillway(
        "run", bare_model("qwen3"), "--prompt", "[7]", "--return-token-ids", env=env, status=2
    )
    assert "compute capability 6.5, and 7.5 is needed" in done.stderr


def test_the_real_module_brings_atens_cuda_operators_and_suits_any_open_mpi():
    module = ROOT / "build" / "libspillway_cuda.so"
    if not module.exists():
        pytest.skip("the CUDA module is not built")
    needed = subprocess.check_output(["patchelf", "--print-needed", module], text=True)
    assert "libtorch_cuda.so" in needed
    assert [name for name in needed.split() if "mpi" in name] == ["libmpi.so.40"]


def test_the_real_module_loads_and_names_a_simulated_driver_as_unfit(tmp_path):
    env = simulated(1, LD_LIBRARY_PATH=str(tmp_path))
    (tmp_path / "libcuda.so.1").symlink_to(SIMULATED / "libcuda.so.1")
    assert "opening the GPU: " in spillway("doctor", env=env, status=1).stderr


@pytest.mark.parametrize(
    ("computing", "received", "cells"),
    [
        (0.3, 45, ["30%", "90%", "85%: met"]),
        (0.9, None, ["90%", "not measured", "85%: met"]),
        (0.3, None, ["30%", "not measured", "85%: unknown"]),
        (0.3, 25, ["30%", "50%", "85%: MISSED"]),
    ],
)
def test_the_benchmark_wants_the_gpu_or_its_link_busy_during_the_steps(computing, received, cells):
    use = Use([Sample(1, 0, 0), Sample(2, computing, received), Sample(3, 0, 0)]).between(1.5, 2.5)
    assert gpu_bench.busy_cells(use, gpu_bench.Link(most=50), gpu_bench.CASES[0]) == cells


@pytest.mark.parametrize(("fits", "best"), [(10, 0), (200, 192), (511, 480), (9000, 2048)])
def test_the_benchmark_finds_the_peers_largest_batch(fits, best):
    assert gpu_bench.best_batch(lambda size: size if size <= fits else 0, 2048) == (best, best)
