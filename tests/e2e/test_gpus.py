"""The program on real GPUs where there are any, and on the simulated ones of tests/gpu."""

import functools
import json
import os
import random
import subprocess
from unittest import mock

import pytest
import torch
from harness import ROOT, SPILLWAY, VISIBLE_GPUS, batch, read_jsonl, spillway
from tiny_models import TINY_MODELS, load_reference, tiny_model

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
    model = load_reference(tiny_model(name))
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
    """Without the tokenizer, which would have a translator ask for languages."""
    model = folder / name
    model.mkdir()
    for file in tiny_model(name).iterdir():
        if file.name in ("config.json", "generation_config.json") or file.suffix == ".safetensors":
            (model / file.name).symlink_to(file)
    rows = batch(model, requests(), folder, "--dtype", "float32", *args, **options)
    return [row["token_ids"] for row in rows]


def map_file(folder, places):
    (folder / "map.json").write_text(json.dumps(places))
    return "--device-map", folder / "map.json"


@pytest.mark.parametrize(
    ("name", "place", "kernels"),
    [("qwen3", 0, "fused"), ("flan-t5", "cpu", "aten"), ("m2m100", "disk", "aten")],
)
def test_answers_are_transformers_from_every_tier(on_gpus, tmp_path, name, place, kernels):
    options = on_gpus(SPILLWAY_GPU_KERNELS=kernels)
    assert answers(name, tmp_path, *map_file(tmp_path, {"": place}), **options) == expected(name)


@pytest.mark.parametrize("on_gpus", ["hardware"], indirect=True)
@pytest.mark.parametrize("kernels", ["aten", "fused"])
def test_answers_are_transformers_in_every_family(on_gpus, tmp_path, kernels):
    for name in TINY_MODELS:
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
    arguments = ["--dtype", "float32", "--json", "--requests", 8, *map_file(tmp_path, places)]
    plan = json.loads(spillway("plan", tiny_model("qwen3"), *arguments, **options).stdout)
    plan["pipelines"][0]["steps_in_flight"] = 4
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    saved = "--plan", tmp_path / "plan.json"
    assert answers("qwen3", tmp_path, *saved, **options) == expected("qwen3")


def test_bfloat16_scores_stay_near_float32(on_gpus, tmp_path):
    prompt = prompts()[4]
    folder = tiny_model("mistral")
    exact = load_reference(folder)(torch.tensor([prompt])).logits[0, :-1].log_softmax(-1)
    exact = exact.gather(1, torch.tensor(prompt[1:])[:, None])[:, 0]
    narrow = load_reference(folder).bfloat16()(torch.tensor([prompt])).logits[0, :-1]
    narrow = narrow.float().log_softmax(-1).gather(1, torch.tensor(prompt[1:])[:, None])[:, 0]

    request = {"prompt": prompt, "max_tokens": 1, "echo": True, "logprobs": 0}
    [row] = batch(folder, [request], tmp_path, "--dtype", "bfloat16", **on_gpus())
    scores = torch.tensor(row["logprobs"]["token_logprobs"][1 : len(prompt)])
    assert (scores - exact).abs().mean() <= 1.5 * (narrow - exact).abs().mean()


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
        ["bash", "-c", script, SPILLWAY, tiny_model("qwen3"), tmp_path / "out.jsonl"],
        input="".join(json.dumps(row) + "\n" for row in requests()),
        env=os.environ | simulated(2),
        text=True,
        check=True,
    )
    rows = read_jsonl(tmp_path / "out.jsonl")
    assert [row[":"]["token_ids"] for row in rows] == expected("qwen3")


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("driver", 0, "computing on the processor, since the NVIDIA driver fails"),
        ("product", 2, "product in bfloat16 on GPU"),
        ("connect", 0, "activations go through host memory: NCCL"),
        ("transfer", 1, "a transfer between two GPUs took more than 3 s"),
    ],
)
def test_a_simulated_fault_is_named(fault, status, message):
    env = simulated(2, SIMULATED_FAULT=fault, SPILLWAY_LINK_TIMEOUT="3")
    arguments = ["--prompt", "[7, 8]", "--max-tokens", 4, "--device-map", "balanced"]
    arguments += ["--dtype", "bfloat16", "--return-token-ids"]
    done = spillway("run", tiny_model("qwen3"), *arguments, ranks=2, env=env, status=status)
    assert message in done.stderr


def test_the_real_module_loads_and_names_a_simulated_driver_as_unfit(tmp_path):
    env = simulated(1, LD_LIBRARY_PATH=str(tmp_path))
    (tmp_path / "libcuda.so.1").symlink_to(SIMULATED / "libcuda.so.1")
    assert "opening the GPU: " in spillway("doctor", env=env, status=1).stderr
