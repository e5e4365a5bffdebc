"""Records what this build stores, for later releases to open. See CONTRIBUTING.md."""

import contextlib
import random
import sqlite3
import tempfile
from pathlib import Path

import torch
from harness import plan, spillway, write_json, write_jsonl
from safetensors.torch import save_file
from serving import serve

from bench.server import wait_for

RELEASES = Path(__file__).with_name("stored")
ANSWER_TOKENS = 4
REQUESTS = [
    {"prompt": [row, 9, 2], "max_tokens": ANSWER_TOKENS, "temperature": 1, "return_token_ids": True}
    for row in range(6)
]
FINISHED_ROWS = 4


def write_model(folder):
    """The same bytes with any version of any library, since stored state knows its model."""
    config = dict(model_type="gpt2", n_embd=8, n_head=2, n_layer=2, n_positions=16, vocab_size=32)
    shapes = {"wte.weight": (32, 8), "wpe.weight": (16, 8), "ln_f.weight": (8,), "ln_f.bias": (8,)}
    modules = {"ln_1": (8,), "attn.c_attn": (8, 24), "attn.c_proj": (8, 8)}
    modules |= {"ln_2": (8,), "mlp.c_fc": (8, 32), "mlp.c_proj": (32, 8)}
    for layer in range(2):
        for name, shape in modules.items():
            shapes |= {f"h.{layer}.{name}.weight": shape, f"h.{layer}.{name}.bias": shape[-1:]}
    draw = random.Random(1)
    weights = {
        name: torch.tensor([draw.random() - 0.5 for _ in range(torch.Size(shape).numel())]).view(
            shape
        )
        for name, shape in shapes.items()
    }
    folder.mkdir()
    write_json(folder / "config.json", config | dict(bos_token_id=None, eos_token_id=None))
    save_file(weights, folder / "model.safetensors")
    return folder


def job_arguments(folder):
    return "--input", folder / "in.jsonl", "--output", folder / "out.jsonl"


def record_job(model, folder):
    folder.mkdir()
    write_jsonl(folder / "in.jsonl", REQUESTS)
    spillway("batch", model, *job_arguments(folder), "--dtype", "float32")
    (folder / "out.jsonl").rename(folder / "whole.jsonl")
    with contextlib.closing(sqlite3.connect(folder / "out.jsonl.job")) as job, job:
        job.execute("DELETE FROM finished WHERE row_index >= ?", [FINISHED_ROWS])


def record_server(model, folder):
    """With one batch completed and one begun."""
    with serve(model, folder) as server:

        def run_batch_until(status):
            batch = server.start_batch(REQUESTS)
            wait_for(lambda: server.openai.batches.retrieve(batch.id).status == status)

        run_batch_until("completed")
        with server.stalled():
            run_batch_until("in_progress")
            wait_for(lambda: server.get("/status")["running"])
            write_json(folder / "files.json", server.get("/v1/files")["data"])
            server.kill()


def record_release():
    folder = RELEASES / spillway("--version").stdout.split()[1]
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        model = write_model(Path("model"))
        places = write_json(Path("map.json"), {"": "cpu", "transformer.h.1": "disk"})
        write_json(folder / "plan.json", plan(model, "--dtype", "float32", "--device-map", places))
        record_job(model, folder / "job")
        record_server(model, folder / "server")


if __name__ == "__main__":
    record_release()
