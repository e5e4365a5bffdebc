"""What speculation gains on real models with half their weights paged, and costs where it cannot.

Every contender has the same real memory. It fails if speculation changes an answer.
"""

import argparse
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench import checkpoints, memory
from bench.checkpoints import Checkpoint
from bench.console import BenchError, against, chosen, markdown, run, say
from bench.contenders import ACCELERATE
from bench.machine import cores, describe
from bench.peers import Job
from bench.program import Batch, Row
from bench.prompts import ARTICLES, QUESTIONS
from bench.shapes import Shape
from bench.store import MIB, scratch_folder
from bench.timing import Timing, time_command
from bench.work import NUMBER_BYTES

DECODER, SMALL_DECODER = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("1.7B", "135M"))
SUMMARISER, TRANSLATOR = "facebook/bart-large-cnn", "google/flan-t5-base"
# Random weights with the decoders' number of tokens.
USELESS_DRAFT = Shape("useless-draft", "llama", 2, 128, 512, 2, 49152, positions=8192)

CHATS = [{"messages": [{"role": "user", "content": question}]} for question in QUESTIONS]
SUMMARIES = [{"prompt": article} for article in ARTICLES]
TRANSLATIONS = [{"prompt": f"Translate to German: {article}"} for article in ARTICLES]
LONG_CHAT = CHATS[0] | {"max_tokens": 400, "ignore_eos": True, "temperature": 1, "seed": 1}
# So hot that hardly any token follows another twice.
BABBLE = LONG_CHAT | {"temperature": 5, "top_k": 0, "top_p": 1}

# What Python, PyTorch and transformers occupy. The usual GiB would cache a small model whole.
HEADROOM = 640 * MIB
COLUMNS = ["scene", "tokens", "contender", "time", "loading", "read a token", "over speculating"]


@dataclass(frozen=True)
class Scene:
    name: str
    model: str
    rows: list[Row]  # each is a job of its own, greedy unless it says otherwise
    draft: str | Shape | None = None
    paged: bool = True
    accelerate: float | None = None  # it runs only with a target: its time over ours
    plain: float | None = None  # the same for `--speculate off`
    repeats: int = 1  # turn about; the fastest counts


FUTILE: dict[str, Any] = {"plain": 1 / 1.03, "repeats": 5}
SCENES = [
    Scene("decoder", DECODER, CHATS, plain=2.5, accelerate=4),
    Scene("summariser", SUMMARISER, SUMMARIES, plain=2.5, accelerate=4),
    Scene("seeded", DECODER, [CHATS[0] | {"temperature": 0.7, "seed": 1}]),
    Scene("draft-decoder", DECODER, CHATS[:1], draft=SMALL_DECODER),
    Scene("draft-translator", TRANSLATOR, TRANSLATIONS[:1], draft="google/flan-t5-small"),
    Scene("futile-babble", SMALL_DECODER, [BABBLE], paged=False, **FUTILE),
    Scene("futile-draft", SMALL_DECODER, [LONG_CHAT], USELESS_DRAFT, paged=False, **FUTILE),
    Scene("futile-beams", SUMMARISER, [SUMMARIES[0] | {"num_beams": 4}], **FUTILE),
]


def _hub_or_random(model: str | Shape) -> Checkpoint:
    if isinstance(model, Shape):
        return checkpoints.random_safetensors(model)
    return checkpoints.in_bfloat16(checkpoints.from_hub(model))


class Stage:
    """Runs the contenders of one scene, each from a cold cache if the model is paged."""

    def __init__(self, scene: Scene, scratch: Path) -> None:
        self._scene, self._scratch = scene, scratch
        self._model = _hub_or_random(scene.model)
        self._draft = ("--draft", _hub_or_random(scene.draft).folder) if scene.draft else ()
        self._budget = NUMBER_BYTES * checkpoints.count_numbers(self._model.tensors) // 2

    @contextlib.contextmanager
    def memory_held(self) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            if self._scene.paged:
                held.enter_context(memory.only_available(self._budget, HEADROOM))
            yield

    def _settle_cache(self) -> None:
        (memory.evict if self._scene.paged else memory.preload)(self._model.weight_files())

    def spillway(self, row: Row, speculating: bool) -> tuple[Row, Timing]:
        options: list[object] = ["--dtype", "bfloat16", "--offload-dir", self._scratch / "offload"]
        options += self._draft if speculating else ("--speculate", "off")
        options += ["--max-memory", f"cpu={self._budget}"] if self._scene.paged else []
        self._settle_cache()
        (answer,), timing = Batch([row], self._scratch).run(self._model.folder, *options)
        return answer, timing

    def accelerate(self, answer: Row) -> Timing:
        """The same prompt, and as many tokens. Its whole budget holds weights."""
        job = Job(
            self._model.folder,
            [answer["prompt_token_ids"]],
            len(answer["token_ids"]),
            threads=len(cores()),
            output=self._scratch / "peer.jsonl",
            weight_budget=self._budget,
        )
        self._settle_cache()
        return time_command(ACCELERATE.command(job, self._scratch / "job"), job.output)

    def compare(self, row: Row, with_peer: bool) -> tuple[int, dict[str, Timing]]:
        """The length of the answer, and each contender's timing."""
        ours, plain = [], []
        for _ in range(self._scene.repeats):
            plain.append(self.spillway(row, speculating=False))
            ours.append(self.spillway(row, speculating=True))
        answer = plain[0][0]
        if any(other != answer for other, _ in ours):
            raise BenchError(f"speculation changed an answer in the scene {self._scene.name}")
        timings = {
            name: min((timing for _, timing in runs), key=lambda timing: timing.working)
            for name, runs in (("speculating", ours), ("--speculate off", plain))
        }
        if with_peer and self._scene.accelerate:
            timings["accelerate"] = self.accelerate(answer)
        return len(answer["token_ids"]), timings


def rows_of(scene: Scene, results: list[tuple[int, dict[str, Timing]]]) -> Iterator[list[object]]:
    tokens = sum(count for count, _ in results)
    ours = sum(timings["speculating"].working for _, timings in results)
    targets = {"--speculate off": scene.plain, "accelerate": scene.accelerate}
    for name in results[0][1]:
        runs = [timings[name] for _, timings in results]
        seconds = sum(timing.working for timing in runs)
        yield [
            *(scene.name, tokens, name, f"{seconds:.2f} s"),
            f"{min(timing.loading for timing in runs):.2f} s",
            f"{sum(timing.disk_bytes for timing in runs) / tokens / MIB:.0f} MiB",
            against(seconds / ours, targets[name], ".2f") if name in targets else "",
        ]


def play(scene: Scene, options: argparse.Namespace) -> Iterator[list[object]]:
    say(f"{scene.name}: {scene.model}")
    usual = {
        "temperature": 0,
        "num_beams": 1,
        "max_tokens": options.tokens,
        "return_token_ids": True,
    }
    with scratch_folder() as scratch:
        stage = Stage(replace(scene, repeats=options.repeats or scene.repeats), scratch)
        with stage.memory_held():
            rows = scene.rows[: options.prompts]
            results = [stage.compare(usual | row, not options.no_peer) for row in rows]
    return rows_of(scene, results)


def main() -> None:
    scenes = {scene.name: scene for scene in SCENES}
    parser = argparse.ArgumentParser("./dev bench speculation", description=__doc__)
    add = parser.add_argument
    add("scenes", nargs="*", metavar="SCENE", help=f"of {', '.join(scenes)}; all by default")
    add("--prompts", type=int, metavar="N", help="at most so many in a scene")
    add("--tokens", type=int, default=64, metavar="N", help="at most so many in an answer")
    add("--repeats", type=int, metavar="N", help="in place of the scene's number")
    add("--no-peer", action="store_true", help="leave accelerate out")
    options = parser.parse_args()
    rows = [row for scene in chosen(scenes, options.scenes) for row in play(scene, options)]
    print(describe(), markdown(COLUMNS, rows), "Speculation changed no answer.", sep="\n\n")


if __name__ == "__main__":
    run(main)
