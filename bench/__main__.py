"""`./dev bench NAME ...` runs the benchmark of that name; anything else names cases."""

import os
import sys

from bench import comparison
from bench.console import run

# Each is also `python -m bench.NAME`.
OTHERS = {
    "speculation": "its gain on real models, and its cost where it cannot help",
    "quality": "perplexity and chrF after quantising",
    "sweep": "every family, type, format, decoding strategy and front end, against transformers",
    "scaling": "coordination at 1,000 sequences and on 64 ranks",
    "planner": "predictions and budgets against real runs",
    "budgets": "answers and peak memory under random budgets",
    "jobs": "a million rows, and a hundred kills",
    "python": "what the Python package adds to a batch",
    "serving": "HTTP: a soak, throughput, latency and fairness",
    "tokenizing": "against the tokenizers library",
    "sentences": "the sentence splitter against treebanks",
    "converting": "`spillway convert` against cp",
    "gpu": "the 12B and 13B shapes on one GPU",
    "chart": "draws the results of the cases",
    "checkpoints": "writes a shape's random checkpoint",
}

if sys.argv[1:] and sys.argv[1] in OTHERS:
    os.execv(sys.executable, [sys.executable, "-m", f"bench.{sys.argv[1]}", *sys.argv[2:]])
run(lambda: comparison.main(OTHERS))
