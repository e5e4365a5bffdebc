"""Whether coordination stays cheap: with 1,000 sequences in a step, and on up to 64 ranks."""

import argparse
import os
import re
from pathlib import Path

from bench.checkpoints import random_safetensors
from bench.console import chosen, markdown, run, verdict
from bench.machine import describe
from bench.program import Batch, Row, flags, read_stages
from bench.shapes import M2M100_418M, QWEN_05B, Shape
from bench.store import scratch_folder
from bench.work import Work

# The smaller the model, the larger the coordinator's share. These have 30 and 50 million weights.
CROWDS = [
    (QWEN_05B.shrunken(), Work(1000, 8, 24)),
    (QWEN_05B.shrunken(), Work(250, 8, 24, beams=4)),
    (M2M100_418M.shrunken(), Work(1000, 8, 24)),
    (M2M100_418M.shrunken(), Work(200, 8, 24, beams=5)),
]
RANKS = (2, 16, 64)
DEEP = Shape("llama-deep", "llama", layers=64, width=32, feed_forward=32, heads=1, vocabulary=64)


def run_traced(shape: Shape, work: Work, scratch: Path, ranks: int = 1) -> list[Row]:
    """The stages that ran."""
    trace = scratch / "trace.json"
    batch = Batch(work.rows(shape.vocabulary), scratch)
    options = ["--trace", trace, "--speculate", "off", *flags(work.fields())]
    work.check(batch.run(random_safetensors(shape).folder, *options, ranks=ranks)[0])
    return read_stages(trace)


def count_steps(stages: list[Row]) -> int:
    return len({stage["args"]["step"] for stage in stages})


def sequences() -> bool:
    """The time between steps is the coordinator's: scheduling, decoding, and answering."""
    rows, shares = [], []
    for shape, work in CROWDS:
        with scratch_folder() as scratch:
            stages = run_traced(shape, work, scratch)
        steps, whole = count_steps(stages), stages[-1]["ts"] + stages[-1]["dur"] - stages[0]["ts"]
        between = whole - sum(stage["dur"] for stage in stages)
        shares.append(between / whole)
        each = (f"{microseconds / steps / 1000:.2f} ms" for microseconds in (whole, between))
        rows.append([shape.name, work, steps, *each, f"{shares[-1]:.1%}"])
    print(markdown(["shape", "work", "steps", "a step", "between steps", "share"], rows), "\n")
    return verdict("scheduling and decoding take under 5% of a step", max(shares) < 0.05)


def count_messages(ranks: int, answer_tokens: int) -> tuple[int, int]:
    """The steps of one request, and all messages of the run by Open MPI's own count."""
    with scratch_folder() as scratch:
        os.environ.update(
            OMPI_MCA_pml="ob1,monitoring",
            OMPI_MCA_pml_monitoring_enable="1",
            OMPI_MCA_pml_monitoring_enable_output="3",
            OMPI_MCA_pml_monitoring_filename=str(scratch / "sent"),
        )
        steps = count_steps(run_traced(DEEP, Work(1, 4, answer_tokens), scratch, ranks))
        counts = "".join(file.read_text() for file in scratch.glob("sent.*.prof"))
    return steps, sum(map(int, re.findall(r"^E\t.*\t(\d+) msgs sent", counts, re.MULTILINE)))


def messages() -> bool:
    """A long run less a short one, which leaves out starting and stopping but not heartbeats."""
    rows, per_rank = [], []
    for ranks in RANKS:
        (few_steps, few), (many_steps, many) = (count_messages(ranks, size) for size in (1, 201))
        a_step = (many - few) / (many_steps - few_steps)
        per_rank.append(a_step / ranks)
        rows.append([ranks, f"{a_step:.1f}", f"{a_step / ranks:.2f}", few])
    print(markdown(["ranks", "messages a step", "for each rank", "to start and stop"], rows), "\n")
    return verdict("messages a step grow linearly", 0 < per_rank[-1] < 1.2 * per_rank[-2])


def main() -> bool:
    parts = {"sequences": sequences, "messages": messages}
    parser = argparse.ArgumentParser("./dev bench scaling", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=" or ".join(parts))
    names = parser.parse_args().parts
    print(describe(), "\n")
    return all([part() for part in chosen(parts, names)])


if __name__ == "__main__":
    run(main)
