"""The benchmark's own arithmetic, and that it still runs."""

import json
import os
import subprocess
import sys

import pytest
from harness import ROOT

from bench import checkpoints, shapes
from bench.machine import Ceilings
from bench.store import GIB
from bench.timing import time_command
from bench.work import Work, floor_of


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


def test_peak_memory_counts_children_and_what_they_have_freed(tmp_path):
    child = f"{sys.executable} -c 'import time; len(b\"x\" * (200 << 20)); time.sleep(2)'"
    timing = time_command(["sh", "-c", f"{child} & {child}; wait"], tmp_path)
    assert 400 << 20 < timing.peak_memory < 480 << 20


def test_paged_cases_run_inside_their_budgets(tmp_path):
    store = tmp_path / "bench-v1"
    store.mkdir()
    (store / "speeds.json").write_text(
        '{"flops": 1e12, "int8_ops": 2e12, "memory": 5e10, "disk": 4e9}'
    )
    words = [sys.executable, "-m", "bench", "12b-two-ranks", "13b-batch", "--tiny"]
    words += ["--only", "spillway", "--same-ceilings", "--json", tmp_path / "results.json"]
    subprocess.run(words, cwd=ROOT, env={**os.environ, "SPILLWAY_CACHE": str(tmp_path)}, check=True)
    contests = json.loads((tmp_path / "results.json").read_text())["contests"]
    assert [contest["results"][0]["seconds"] > 0 for contest in contests] == [True, True]
