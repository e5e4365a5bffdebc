"""Times one request with half of a real model paged: speculating, plain, and with accelerate.

python -m bench.speculation [--models NAME ...] [--prompts N] [--tokens N] [--accelerate]
"""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench import checkpoints, memory
from bench.contenders import BINARY
from bench.machine import cores
from bench.peers import Job
from bench.store import BenchError, root
from bench.timing import time_command
from bench.work import NUMBER_BYTES

QUESTIONS = [
    "Explain to a child why the sea is salty.",
    "Write a Python function that merges two sorted lists.",
    "Draft a short letter asking a landlord to mend the heating.",
]
ARTICLES = [
    "A ferry carrying 212 passengers ran aground near the island's harbour on Friday after its "
    "steering failed in thick fog. Nobody was hurt, and lifeboats took everyone ashore within two "
    "hours. The operator said that the ship had been inspected in March and that sailings would be "
    "suspended until divers had examined the hull. Hotel owners fear a quiet start to the summer.",
    "Researchers have bred a wheat that needs a third less water, the agriculture ministry said. "
    "Trials on forty farms over three dry summers gave harvests equal to those of irrigated "
    "fields. Seed will go on sale in two years, although millers want more tests of how the flour "
    "bakes, and some farmers doubt that they can afford it without a subsidy.",
    "The city's last typewriter shop will close in June after 71 years. Its owner, who learned the "
    "trade from her father, said that students had lately become her best customers, but that "
    "spare parts were now impossible to find. Her 400 machines will go to a museum of printing.",
]
ROWS: dict[str, list[dict[str, Any]]] = {
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": [
        {"messages": [{"role": "user", "content": question}]} for question in QUESTIONS
    ],
    "facebook/bart-large-cnn": [{"prompt": article} for article in ARTICLES],
    "google/flan-t5-base": [{"prompt": f"Translate to German: {text}"} for text in ARTICLES],
}


@dataclass(frozen=True)
class Setting:
    checkpoint: checkpoints.Checkpoint
    scratch: Path

    @property
    def budget(self) -> int:
        return NUMBER_BYTES * checkpoints.count_numbers(self.checkpoint.tensors) // 2

    @property
    def output(self) -> Path:
        return self.scratch / "out.jsonl"

    def seconds(self, command: list[object]) -> float:
        memory.evict(self.checkpoint.weight_files())
        return time_command([str(word) for word in command], self.output).working

    def spillway(self, row: dict[str, Any], *options: str) -> tuple[float, dict[str, Any]]:
        source = self.scratch / "in.jsonl"
        source.write_text(json.dumps(row | {"num_beams": 1, "return_token_ids": True}))
        seconds = self.seconds(
            [
                *(BINARY, "batch", self.checkpoint.folder, "--dtype", "bfloat16", *options),
                *("--input", source, "--output", self.output, "--overwrite"),
                *("--max-memory", f"cpu={self.budget}", "--offload-dir", self.scratch / "offload"),
            ]
        )
        return seconds, json.loads(self.output.read_text())["output"]

    def accelerate(self, answer: dict[str, Any]) -> float:
        job = Job(
            model=str(self.checkpoint.folder),
            prompts=[answer["prompt_token_ids"]],
            answer_tokens=len(answer["token_ids"]),
            beams=1,
            batch_size=1,
            mode="",
            threads=len(cores()),
            weight_budget=self.budget,
            output=str(self.output),
        )
        job_file = self.scratch / "job.json"
        job_file.write_text(json.dumps(asdict(job)))
        peer = [sys.executable, "-m", "bench.peers.with_transformers", "run", job_file]
        with memory.only_available(self.budget):
            return self.seconds([*peer])


def compare(name: str, setting: Setting, options: argparse.Namespace) -> None:
    tokens, plain, speculating, peer = 0, 0.0, 0.0, 0.0
    drafts = ("--draft", options.draft) if options.draft else ()
    for prompt in ROWS[name][: options.prompts]:
        row = prompt | {"max_tokens": options.tokens, "temperature": options.temperature, "seed": 1}
        seconds, expected = setting.spillway(row, "--speculate", "off")
        plain += seconds
        seconds, answer = setting.spillway(row, *drafts)
        speculating += seconds
        if answer != expected:
            raise BenchError(f"speculation changed an answer of {name}")
        tokens += len(answer["token_ids"])
        peer += setting.accelerate(answer) if options.accelerate else 0
    beside = [f"{time:.2f} s ({time / speculating:.2f}x)" if time else "" for time in (plain, peer)]
    print(f"| {name} | {tokens} | {speculating:.2f} s | {' | '.join(beside)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--prompts", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=96)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--draft", help="a smaller model, to draft in place of 4-bit copies")
    parser.add_argument("--accelerate", action="store_true", help="holds the machine's memory")
    options = parser.parse_args()
    print("| model | tokens | speculating | --speculate off | accelerate |")
    for name in options.models:
        with tempfile.TemporaryDirectory(dir=root(), prefix="scratch-") as scratch:
            compare(name, Setting(checkpoints.from_hub(name), Path(scratch)), options)


if __name__ == "__main__":
    main()
