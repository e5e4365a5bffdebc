"""Times Spillway beside its peers. Wants an otherwise idle machine."""

import argparse
import json
import math
import os
import shlex
from dataclasses import asdict, replace
from pathlib import Path

from bench import machine, report, results
from bench.cases import CASES, Case
from bench.checkpoints import random_safetensors
from bench.console import BenchError
from bench.contenders import Contender, Peer, Spillway
from bench.contest import Rules, run_case
from bench.results import Contest
from bench.shapes import QWEN_05B, Shape
from bench.store import GIB, MIB, root


def parse_options(others: dict[str, str]) -> argparse.Namespace:
    epilog = ["cases:", *(f"  {case.heading()}" for case in CASES)]
    epilog += ["", "other benchmarks, each with a --help of its own:"]
    epilog += [f"  {name}: {purpose}" for name, purpose in others.items()]
    parser = argparse.ArgumentParser(
        "./dev bench",
        description=__doc__,
        epilog="\n".join(epilog),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="all of them by default; `ceilings` for none")
    add("--only", metavar="NAME,...", help="contenders to run, such as spillway,accelerate")
    add("--requests", type=int, metavar="N", help="in place of the case's number")
    add("--layers", type=int, metavar="N", help="in place of the shape's number")
    add("--budget", type=float, metavar="GIB", help="in place of a paged case's budget")
    add("--batch-size", type=int, metavar="N", help="for peers, in place of the case's sizes")
    add("--time-limit", type=float, default=math.inf, metavar="S", help="stops a slower contender")
    add("--repeats", type=int, default=1, metavar="N", help="runs of each; the fastest counts")
    add("--options", type=shlex.split, default=[], metavar="'...'", help="more for Spillway")
    add("--offload-dir", type=Path, metavar="DIR", help="keeps Spillway's copies between runs")
    add("--tiny", action="store_true", help="shrink everything, only to see that it runs")
    add("--same-ceilings", action="store_true", help="reuse the last ones measured")
    add(
        "--json",
        type=Path,
        metavar="FILE",
        help="add the results to this file, and compare with it",
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - {"ceilings", *(case.name for case in CASES)}:
        parser.error(f"no case is called {', '.join(sorted(unknown))}; --help lists them")
    if options.repeats < 1:
        parser.error("--repeats is at least 1")
    names = {contender.name for case in CASES for contender in case.contenders()}
    options.only = set(options.only.split(",")) if options.only else names
    if not options.only <= names:
        parser.error(f"--only takes {', '.join(sorted(names))}")
    return options


def adjusted(case: Case, options: argparse.Namespace) -> Case:
    model, work, budget = case.model, case.work, case.budget
    if options.tiny:
        model = model.shrunken() if isinstance(model, Shape) else model
        work = replace(
            work,
            requests=min(work.requests, 3),
            prompt_tokens=min(work.prompt_tokens, 20),
            answer_tokens=min(work.answer_tokens, 4),
        )
        budget = budget and 64 * MIB
    if options.layers and isinstance(model, Shape):
        model = model.with_layers(options.layers)
    if options.budget and budget:
        budget = int(options.budget * GIB)
    work = replace(work, requests=options.requests or work.requests)
    return replace(case, model=model, work=work, budget=budget)


def contenders_of(case: Case, options: argparse.Namespace) -> list[Contender]:
    def tuned(each: Contender) -> Contender:
        if isinstance(each, Spillway):
            kept = None if case.from_launch else options.offload_dir
            return replace(each, options=(*each.options, *options.options), offload=kept)
        if isinstance(each, Peer) and options.batch_size:
            return each.at(options.batch_size)
        return each

    return [tuned(each) for each in case.contenders() if each.name in options.only]


def find_ceilings(reuse: bool) -> machine.Ceilings:
    saved = root() / "speeds.json"
    if not (reuse and saved.exists()):
        files = list(root().glob("*/*.safetensors")) or random_safetensors(QWEN_05B).weight_files()
        saved.write_text(json.dumps(asdict(machine.measure_ceilings(files))))
    return machine.Ceilings(**json.loads(saved.read_text()))


def completed(case: Case, contest: Contest, earlier: Contest | None) -> Contest:
    """With the earlier results of the contenders that were left out this time."""
    kept = [replace(it, earlier=True) for it in earlier.results] if earlier else []
    by_name = {result.contender: result for result in [*kept, *contest.results]}
    in_order = [by_name[each.name] for each in case.contenders() if each.name in by_name]
    return replace(contest, results=in_order)


def main(others: dict[str, str]) -> bool:
    options = parse_options(others)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # bench.gpu is for those
    by_name = {case.name: case for case in CASES}
    chosen = [by_name[name] for name in options.cases or by_name if name != "ceilings"]
    saved = results.load(options.json) if options.json and options.json.exists() else []
    contests = {contest.heading: contest for contest in saved}
    ceilings = find_ceilings(options.same_ceilings)
    print(f"{machine.describe()}: {ceilings}\n", flush=True)
    rules = Rules(not options.tiny, options.repeats, options.time_limit)
    sound = True
    for case in (adjusted(case, options) for case in chosen):
        heading = case.heading()
        try:
            contest = run_case(case, contenders_of(case, options), ceilings, rules)
        except BenchError as error:
            print(f"## {heading}\n\nNot run: {error}\n", flush=True)
            sound = False
            continue
        sound = sound and not any(result.error for result in contest.results)
        contests[heading] = completed(case, contest, contests.get(heading))
        print(report.table(case, contests[heading]), flush=True)
        if options.json:
            results.save(options.json, list(contests.values()))
    return sound
