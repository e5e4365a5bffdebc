"""lm-evaluation-harness scores a task the same through the server as through transformers.

Skipped unless tools/requirements-lm-eval.txt is installed. SPILLWAY_EVAL_MODEL names another model.
"""

import os

import pytest
from harness import write_jsonl
from serving import serve

lm_eval = pytest.importorskip("lm_eval")

QUESTIONS = [
    ("The capital of France is", ["Paris", "Rome", "a kind of cheese"]),
    ("Two and two make", ["four", "five", "twenty-two"]),
    ("Snow is", ["white", "hot", "très naïve"]),
    ("A dog says", ["woof", "moo", "你好"]),
    ("After Monday comes", ["Tuesday", "June", "the end of the week"]),
]


def log_likelihoods(back_end, options, questions):
    task = {
        "task": "questions",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(questions)}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    results = lm_eval.simple_evaluate(back_end, options, [task], batch_size=4, device="cpu")
    return [score for sample in results["samples"]["questions"] for [score] in sample["resps"]]


def test_local_completions_equals_the_hf_back_end(tiny_model, tmp_path):
    model = os.environ.get("SPILLWAY_EVAL_MODEL") or str(tiny_model("qwen2"))
    rows = [{"question": question, "choices": choices} for question, choices in QUESTIONS]
    questions = write_jsonl(tmp_path / "questions.jsonl", rows)
    expected = log_likelihoods("hf", {"pretrained": model, "dtype": "float32"}, questions)
    with serve(model, tmp_path / "state") as server:
        options = {"model": model, "base_url": f"{server.url}/v1/completions"}
        served = log_likelihoods("local-completions", options, questions)

    assert len(served) == len(expected) == 15
    assert [greedy for _, greedy in served] == [greedy for _, greedy in expected]
    difference = max(
        abs(ours[0] - theirs[0]) for ours, theirs in zip(served, expected, strict=True)
    )
    print(f"largest difference in log-likelihood: {difference:.1e}")
    assert difference < 1e-3
