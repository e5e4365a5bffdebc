"""The cases and their targets."""

from dataclasses import dataclass, field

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
class Case:
    name: str
    title: str
    model: Shape | str  # or a name on the Hub
    work: Work
    rivals: tuple[Contender, ...]
    subject: Spillway = field(default_factory=Spillway)
    budget: int | None = None  # the machine is left 1 GiB more; None keeps the model in memory
    pickled: bool = False
    from_launch: bool = False  # loading counts too
    # Targets:
    share: float | None = None  # of the ceiling
    ratios: dict[str, float] = field(default_factory=dict)  # a rival's time over the subject's


BUDGET = 7 * GIB
SENTENCES = Work(128, 25, 25)
IN_MEMORY_PEERS = (TRANSFORMERS.at(8, 32), CTRANSLATE2.at(8, 32))
TWICE_BOTH = {"transformers": 2.0, "ctranslate2": 2.0}
# Too little memory for a replica on each rank, which the planner would prefer.
ONE_COPY = ("--threads", "1", "--max-memory", "cpu=1700MiB")


def _pipeline(name: str, shape: Shape, work: Work) -> Case:
    return Case(
        name,
        "two stages, one core each",
        shape,
        work,
        (Spillway("one-core", core_count=1),),
        Spillway(shares=(0.5, 0.5), core_count=2, options=ONE_COPY),
        ratios={"one-core": 1.85},
    )


CASES = [
    Case(
        "12b-greedy",
        "a file of sentences",
        M2M100_12B,
        SENTENCES,
        (ACCELERATE.at(128),),
        budget=BUDGET,
        share=0.85,
        ratios={"accelerate": 1.0},
    ),
    Case(
        "12b-beams",
        "a file of sentences",
        M2M100_12B,
        Work(32, 25, 25, beams=5),
        (ACCELERATE.at(32),),
        budget=BUDGET,
        share=0.85,
        ratios={"accelerate": 2.0},
    ),
    Case(
        "12b-one",
        "one request",
        M2M100_12B,
        Work(1, 25, 25),
        (ACCELERATE,),
        budget=BUDGET,
        share=0.9,
        ratios={"accelerate": 1.7},
    ),
    Case(
        "12b-two-ranks",
        "two ranks with budgets of 5 to 2",
        M2M100_12B,
        SENTENCES,
        (Spillway("one-rank"),),
        Spillway(shares=(5 / 7, 2 / 7)),
        budget=BUDGET,
        ratios={"one-rank": 0.9},
    ),
    Case(
        "12b-bin",
        "a cold start from a float32 .bin; converting should add no more than the copy takes",
        M2M100_12B.with_layers(4),
        Work(1, 25, 5),
        (Spillway("second-start"), Copy()),
        budget=2 * GIB,
        pickled=True,
        from_launch=True,
    ),
    Case(
        "13b-batch",
        "a file of prompts",
        LLAMA_13B,
        Work(128, 32, 32),
        (ACCELERATE.at(64), LLAMA_CPP.at(64)),
        budget=BUDGET,
        share=0.8,
        ratios={"accelerate": 1.0, "llama.cpp": 1.0},
    ),
    Case(
        "13b-one",
        "one request",
        LLAMA_13B,
        Work(1, 32, 8),
        (LLAMA_CPP,),
        budget=BUDGET,
        share=0.9,
        ratios={"llama.cpp": 1.0},
    ),
    Case(
        "418m-beams",
        "a file of sentences",
        M2M100_418M,
        Work(32, 25, 25, beams=5),
        IN_MEMORY_PEERS,
        ratios=TWICE_BOTH,
    ),
    Case(
        "bart-beams",
        "a file of articles",
        "facebook/bart-large-cnn",
        Work(16, 200, 40, beams=4),
        IN_MEMORY_PEERS,
        ratios=TWICE_BOTH,
    ),
    Case(
        "flan-beams",
        "a file of questions",
        "google/flan-t5-base",
        Work(32, 40, 25, beams=4),
        IN_MEMORY_PEERS,
        ratios=TWICE_BOTH,
    ),
    Case(
        "qwen-batch",
        "a file of prompts",
        QWEN_05B,
        Work(32, 128, 32, mixed=False),
        (TRANSFORMERS.at(32), LLAMA_CPP_TUNED.at(32)),
        ratios={"transformers": 2.0, "llama.cpp": 2.0},
    ),
    Case(
        "qwen-stream",
        "one stream",
        QWEN_05B,
        Work(1, 16, 128),
        (TRANSFORMERS, LLAMA_CPP_TUNED),
        share=0.85,
        ratios={"llama.cpp": 1.0},
    ),
    Case(
        "qwen-long",
        "one long prompt",
        QWEN_05B,
        Work(1, 4000, 8),
        (TRANSFORMERS, LLAMA_CPP_TUNED),
        ratios={"llama.cpp": 1.5},
    ),
    _pipeline("pipeline-decoder", QWEN_05B, Work(64, 32, 32)),
    _pipeline("pipeline-translator", M2M100_418M, SENTENCES),
    Case(
        "first-token",
        "from the launch to the first token, warm",
        QWEN_05B,
        Work(1, 16, 1),
        (TRANSFORMERS,),
        from_launch=True,
        ratios={"transformers": 2.0},
    ),
]
