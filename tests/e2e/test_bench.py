"""The benchmark's own arithmetic, and that it still runs."""

import json
import math
import os
import subprocess
import sys
from dataclasses import replace
from itertools import combinations, product

import pytest
from harness import ROOT, need_true_memory

from bench import checkpoints, results, shapes
from bench.machine import Ceilings
from bench.memory import TreePeak
from bench.store import GIB
from bench.sweep import points
from bench.timing import time_command
from bench.work import Work, floor_of, passes_of


@pytest.mark.parametrize(
    "shape, parameters",
    [
        (shapes.M2M100_12B, 11_802_198_016),
        (shapes.M2M100_418M, 483_905_536),
        (shapes.LLAMA_13B, 13_015_864_320),
        (shapes.QWEN_05B, 463_987_712),
    ],
)
def test_shapes_have_the_published_size(shape, parameters):
    assert checkpoints.count_numbers(shape.tensors()) == parameters


def test_floors_agree_with_sums_done_by_token():
    shape = shapes.M2M100_12B
    model = checkpoints.Checkpoint("", None, shape.config(), shape.tensors())
    ceilings = Ceilings(flops=1e12, int8_ops=2e12, memory=50e9, disk=4e9)
    # A source token costs 11.3 GFLOP and a decoded one 12.3; their weights are as many bytes.
    many = floor_of(model, Work(512, 25, 25, mixed=False), 7 * GIB, ceilings)
    assert many.seconds == pytest.approx(512 * 25 * (11.3 + 12.3) / 1000, rel=0.01)
    one = floor_of(model, Work(1, 25, 25), 7 * GIB, ceilings)
    assert one.seconds == pytest.approx((11.3e9 + 25 * (12.3e9 - 7 * GIB)) / 4e9, rel=0.01)
    assert (many.bound, one.bound) == ("compute", "disk")
    # In int8 the decoder fits the budget, and what is left holds part of the encoder.
    int8 = floor_of(model, Work(1, 25, 25), 7 * GIB, ceilings, int8=True)
    paged_once = (11.3e9 + 12.3e9) / 2 - 7 * GIB
    assert int8.seconds == pytest.approx(paged_once / 4e9 + 25 * 12.3e9 / 2 / 50e9, rel=0.01)


def test_peak_memory_counts_children_and_what_they_have_freed(monkeypatch, tmp_path):
    script = tmp_path / "child.py"
    script.write_text(
        "import os, pathlib, time\n"
        "len(b'x' * (200 << 20))\n"
        "mark = pathlib.Path(f'{__file__}.{os.getpid()}')\n"
        "mark.touch()\n"
        "while mark.exists(): time.sleep(0.01)\n"
    )

    def sample_and_let_go(peak, sample=TreePeak.sample):
        marks = list(tmp_path.glob("child.py.*"))
        sample(peak)
        for mark in marks:
            mark.unlink()

    monkeypatch.setattr(TreePeak, "sample", sample_and_let_go)
    child = f"{sys.executable} {script}"
    timing = time_command(["sh", "-c", f"{child} & {child}; wait"], tmp_path)
    assert 400 << 20 < timing.peak_memory < 480 << 20


def test_a_prompt_needs_the_last_layer_only_at_its_end():
    shape = shapes.LLAMA_13B.with_layers(1)
    model = checkpoints.Checkpoint("", None, shape.config(), shape.tensors())
    short, long = (passes_of(model, Work(1, size, 1), math.inf, 2)[0] for size in (1, 101))
    assert long.products - short.products == 100 * 2 * shape.width**2  # keys and values
    assert short.memory == pytest.approx(
        2 * (checkpoints.count_numbers(model.tensors) - shape.vocabulary * shape.width), rel=1e-4
    )


def test_the_sweep_covers_every_pair_of_choices():
    choices = [points.INSTRUCTIONS, points.SIZES, points.DTYPES, points.FORMATS]
    choices += [points.SEARCHES, points.FRONT_ENDS]
    covered = {
        frozenset(pair) for point in points.covering_set() for pair in combinations(point, 2)
    }
    for first, second in [*combinations(choices, 2), (points.FAMILIES, points.SIZES)]:
        assert {frozenset(pair) for pair in product(first, second)} <= covered


@pytest.fixture
def bench(tmp_path):
    """Runs tiny cases, and gives the results of all runs so far, by case."""
    need_true_memory()  # since each run is held to its budget
    store, file = tmp_path / "bench-v1", tmp_path / "results.json"
    store.mkdir()
    speeds = {"flops": 1e12, "int8_ops": 2e12, "memory": 5e10, "disk": 4e9}
    (store / "speeds.json").write_text(json.dumps(speeds))

    def run(*words):
        words = [sys.executable, "-m", "bench", *words, "--tiny", "--same-ceilings", "--json", file]
        env = {**os.environ, "SPILLWAY_CACHE": str(tmp_path)}
        subprocess.run(words, cwd=ROOT, env=env, check=True)
        return {contest.case: contest.results for contest in results.load(file)}

    return run


def test_paged_cases_run_inside_their_budgets(bench):
    found = bench("12b-two-ranks", "13b-batch", "--only", "spillway")
    assert [result.seconds > 0 for (result,) in found.values()] == [True, True]


def test_a_contender_left_out_keeps_its_earlier_result(bench):
    (first,) = bench("12b-one", "--only", "spillway")["12b-one"]
    kept, new = bench("12b-one", "--only", "spillway-int8")["12b-one"]
    assert kept == replace(first, earlier=True)
    assert (new.contender, new.earlier) == ("spillway-int8", False)
