"""The cases and their targets."""

from dataclasses import dataclass, field, replace

from bench.contenders import (
    ACCELERATE,
    CTRANSLATE2,
    LLAMA_CPP,
    LLAMA_CPP_TUNED,
    TRANSFORMERS,
    Contender,
    Copy,
    Spillway,
)
from bench.shapes import LLAMA_13B, M2M100_12B, M2M100_418M, QWEN_05B, Shape
from bench.store import GIB
from bench.work import Work


@dataclass(frozen=True)
class Subject:
    """Spillway in some arrangement, and its targets."""

    ratios: dict[str, float] = field(default_factory=dict)  # a rival's time over the subject's
    share: float | None = None  # of the ceiling
    spillway: Spillway = field(default_factory=Spillway)


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    model: Shape | str  # or a name on the Hub
    work: Work
    subjects: tuple[Subject, ...]
    rivals: tuple[Contender, ...]
    budget: int | None = None  # the machine is left 1 GiB more; None keeps the model in memory
    pickled: bool = False
    from_launch: bool = False  # loading counts too

    def contenders(self) -> list[Contender]:
        return [*(subject.spillway for subject in self.subjects), *self.rivals]

    def heading(self) -> str:
        model = self.model if isinstance(self.model, str) else f"{self.model.name} shape"
        place = f"cpu={self.budget / GIB:.3g}GiB" if self.budget else "in memory"
        return f"{self.name}: {model}, {place}, {self.title} ({self.work})"


BUDGET = 7 * GIB
INT8 = Spillway("spillway-int8", quantized=True)
BY_MATRIX = Spillway("spillway-linear", options=("--no-split", "Linear"))
SENTENCES = Work(128, 25, 25)
SENTENCES_WITH_BEAMS = Work(32, 25, 25, beams=5)
PROMPTS = Work(32, 128, 32, mixed=False)
TRANSLATORS = (TRANSFORMERS.at(8, 32), CTRANSLATE2.at(8, 32))
TWICE_TRANSLATORS = (Subject({"transformers": 2, "ctranslate2": 2}),)
ONE_THREAD = ("--threads", "1")
# Too little memory for a replica on each rank, which the planner would prefer.
ONE_COPY = (*ONE_THREAD, "--max-memory", "cpu=1700MiB")


def _pipeline(name: str, shape: Shape, tokens: int) -> Case:
    two_stages = Spillway(shares=(0.5, 0.5), core_count=2, options=ONE_COPY)
    return Case(
        name,
        "two stages, one core each",
        shape,
        Work(768, tokens, tokens, mixed_answers=True),
        (Subject({"one-core": 1.85}, spillway=two_stages),),
        (Spillway("one-core", core_count=1, options=ONE_THREAD),),
    )


CASES = [
    Case(
        "12b-greedy",
        "a file of sentences",
        M2M100_12B,
        SENTENCES,
        (Subject({"accelerate": 1}, share=0.85), Subject(share=0.75, spillway=INT8)),
        (ACCELERATE.at(128),),
        BUDGET,
    ),
    Case(
        "12b-beams",
        "a file of sentences",
        M2M100_12B,
        SENTENCES_WITH_BEAMS,
        (Subject({"accelerate": 2}, share=0.85), Subject(share=0.75, spillway=INT8)),
        (ACCELERATE.at(32),),
        BUDGET,
    ),
    Case(
        "12b-one",
        "one request",
        M2M100_12B,
        Work(1, 25, 25),
        (
            Subject({"accelerate": 1.7}, share=0.9),
            Subject({"accelerate": 1.7}, 0.9, BY_MATRIX),
            Subject({"accelerate": 8}, spillway=INT8),
        ),
        (ACCELERATE,),
        BUDGET,
    ),
    Case(
        "12b-two-ranks",
        "two ranks with budgets of 5 to 2",
        M2M100_12B,
        SENTENCES,
        (Subject({"one-rank": 0.9}, spillway=Spillway(shares=(5 / 7, 2 / 7))),),
        (Spillway("one-rank"),),
        BUDGET,
    ),
    Case(
        "12b-bin",
        "a cold start from a float32 .bin; converting should add no more than the copy takes",
        M2M100_12B.with_layers(4),
        Work(1, 25, 5),
        (Subject(spillway=Spillway(cold=True)),),
        (Spillway("second-start"), Copy()),
        2 * GIB,
        pickled=True,
        from_launch=True,
    ),
    Case(
        "13b-batch",
        "a file of prompts",
        LLAMA_13B,
        Work(128, 32, 32),
        (Subject({"accelerate": 1, "llama.cpp": 1}, share=0.8),),
        (ACCELERATE.at(64), LLAMA_CPP.at(64)),
        BUDGET,
    ),
    Case(
        "13b-one",
        "one request",
        LLAMA_13B,
        Work(1, 32, 8),
        (Subject({"llama.cpp": 1}, share=0.9),),
        (LLAMA_CPP,),
        BUDGET,
    ),
    Case(
        "418m-beams",
        "a file of sentences",
        M2M100_418M,
        SENTENCES_WITH_BEAMS,
        TWICE_TRANSLATORS,
        TRANSLATORS,
    ),
    Case(
        "418m-int8",
        "a file of sentences",
        M2M100_418M,
        SENTENCES_WITH_BEAMS,
        (Subject({"ctranslate2-int8": 1.5}, spillway=INT8),),
        (replace(CTRANSLATE2, name="ctranslate2-int8", quantized=True).at(8, 32),),
    ),
    Case(
        "bart-beams",
        "a file of articles",
        "facebook/bart-large-cnn",
        Work(16, 200, 40, beams=4),
        TWICE_TRANSLATORS,
        TRANSLATORS,
    ),
    Case(
        "flan-beams",
        "a file of questions",
        "google/flan-t5-base",
        Work(32, 40, 25, beams=4),
        TWICE_TRANSLATORS,
        TRANSLATORS,
    ),
    Case(
        "qwen-batch",
        "a file of prompts",
        QWEN_05B,
        PROMPTS,
        (Subject({"transformers": 2, "llama.cpp": 2}),),
        (TRANSFORMERS.at(32), LLAMA_CPP_TUNED.at(32)),
    ),
    Case(
        "qwen-int8",
        "a file of prompts",
        QWEN_05B,
        PROMPTS,
        (Subject({"llama.cpp-q8_0": 2}, spillway=INT8),),
        (replace(LLAMA_CPP_TUNED, name="llama.cpp-q8_0", quantized=True).at(32),),
    ),
    Case(
        "qwen-stream",
        "one stream",
        QWEN_05B,
        Work(1, 16, 128),
        (Subject({"llama.cpp": 1}, share=0.85),),
        (TRANSFORMERS, LLAMA_CPP_TUNED),
    ),
    Case(
        "qwen-long",
        "one long prompt",
        QWEN_05B,
        Work(1, 4000, 8),
        (Subject({"llama.cpp": 1.5}),),
        (TRANSFORMERS, LLAMA_CPP_TUNED),
    ),
    _pipeline("pipeline-decoder", QWEN_05B, 32),
    _pipeline("pipeline-translator", M2M100_418M, 25),
    Case(
        "first-token",
        "from the launch to the first token, warm",
        QWEN_05B,
        Work(1, 16, 1),
        (Subject({"transformers": 2}),),
        (TRANSFORMERS,),
        from_launch=True,
    ),
]
