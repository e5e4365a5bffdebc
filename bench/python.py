"""What the Python package adds to the time of a batch, from the launch until the process ends."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import time

from bench.checkpoints import random_safetensors
from bench.console import BenchError, run, verdict
from bench.program import BINARY, Batch, Row, read_answers
from bench.shapes import QWEN_05B
from bench.store import REPOSITORY, scratch_folder

TARGET = 0.03
PRELUDE = """
import json, sys, spillway
model, source, target = sys.argv[1:]
rows = [json.loads(line) for line in open(source)]
"""
SCRIPTS = {
    "spillway.batch": "spillway.batch(model, rows, target, overwrite=True)",
    "LLM.generate": """
with spillway.LLM(model) as llm, open(target, "w") as file:
    file.writelines(json.dumps({"output": output}) + "\\n" for output in llm.generate(rows))
""",
}


def random_rows(count: int) -> list[Row]:
    draw = random.Random(0)
    prompts = (draw.choices(range(3, 200), k=draw.randint(16, 48)) for _ in range(count))
    fields = {"max_tokens": 16, "ignore_eos": True, "temperature": 0, "return_token_ids": True}
    return [{"prompt": prompt, **fields} for prompt in prompts]


def seconds_of(command: list[str]) -> float:
    env = {**os.environ, "PYTHONPATH": str(REPOSITORY / "python"), "SPILLWAY_BINARY": str(BINARY)}
    start = time.monotonic()
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode != 0:
        raise BenchError(f"exit status {done.returncode}\n{done.stderr}")
    return time.monotonic() - start


def main() -> bool:
    parser = argparse.ArgumentParser("./dev bench python", description=__doc__)
    parser.add_argument("--model", help=f"by default, random weights in {QWEN_05B.name}'s shape")
    parser.add_argument("--rows", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3, help="the median of these is reported")
    options = parser.parse_args()
    model = options.model or str(random_safetensors(QWEN_05B).folder)

    with scratch_folder() as scratch:
        batch = Batch(random_rows(options.rows), scratch)
        paths = [model, str(batch.input), str(batch.output)]
        commands = {"the program": batch.command(model)}
        for name, script in SCRIPTS.items():
            commands[name] = [sys.executable, "-c", PRELUDE + script, *paths]
        seconds_of(commands["the program"])  # fills the caches
        expected = read_answers(batch.output)
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(options.rounds):  # in turns, so that drift affects all alike
            for name, command in commands.items():
                batch.output.unlink()
                times[name].append(seconds_of(command))
                if read_answers(batch.output) != expected:
                    raise BenchError(f"{name} gave other answers")

    for name, seconds in times.items():
        print(f"{name}: {', '.join(f'{it:.2f} s' for it in seconds)}")
    base = statistics.median(times["the program"])
    added = {name: statistics.median(times[name]) / base - 1 for name in SCRIPTS}
    claims = [
        verdict(f"{name} adds {share:.1%} (target: under {TARGET:.0%})", share < TARGET)
        for name, share in added.items()
    ]
    return all(claims)


if __name__ == "__main__":
    run(main)
