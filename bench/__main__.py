"""Times Spillway beside its peers. Wants an otherwise idle machine."""

import argparse
import json
import os
import sys
from dataclasses import asdict, replace
from pathlib import Path

from bench import machine, report
from bench.cases import CASES, Case
from bench.checkpoints import random_safetensors
from bench.contenders import Contender, Peer
from bench.contest import Contest, run_case
from bench.shapes import QWEN_05B, Shape
from bench.store import GIB, BenchError, root

RESULTS_VERSION = 1


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "./dev bench",
        description=__doc__,
        epilog="cases:\n" + "\n".join(f"  {report.heading(case)}" for case in CASES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="all of them by default; `ceilings` for none")
    add("--only", metavar="NAME,...", help="contenders to run, such as spillway,accelerate")
    add("--requests", type=int, metavar="N", help="in place of the case's number")
    add("--layers", type=int, metavar="N", help="in place of the shape's number")
    add("--budget", type=float, metavar="GIB", help="in place of a paged case's budget")
    add("--batch-size", type=int, metavar="N", help="for peers, in place of the case's sizes")
    add("--tiny", action="store_true", help="shrink everything, only to see that it runs")
    add("--same-ceilings", action="store_true", help="reuse the last ones measured")
    add("--json", type=Path, metavar="FILE", help="also save the results")
    options = parser.parse_args()
    if unknown := set(options.cases) - {"ceilings", *(case.name for case in CASES)}:
        parser.error(f"no case is called {', '.join(sorted(unknown))}; --help lists them")
    names = {contender.name for case in CASES for contender in (case.subject, *case.rivals)}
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
        budget = budget and 64 << 20
    if options.layers and isinstance(model, Shape):
        model = model.with_layers(options.layers)
    if options.budget and budget:
        budget = int(options.budget * GIB)
    work = replace(work, requests=options.requests or work.requests)
    return replace(case, model=model, work=work, budget=budget)


def contenders_of(case: Case, options: argparse.Namespace) -> list[Contender]:
    everyone: list[Contender] = [case.subject, *case.rivals]
    return [
        each.at(options.batch_size) if options.batch_size and isinstance(each, Peer) else each
        for each in everyone
        if each.name in options.only
    ]


def find_ceilings(reuse: bool) -> machine.Ceilings:
    saved = root() / "ceilings.json"
    if not (reuse and saved.exists()):
        files = list(root().glob("*/*.safetensors")) or random_safetensors(QWEN_05B).weight_files()
        saved.write_text(json.dumps(asdict(machine.measure_ceilings(files))))
    return machine.Ceilings(**json.loads(saved.read_text()))


def save(path: Path, ceilings: machine.Ceilings, contests: list[Contest]) -> None:
    results = {
        "version": RESULTS_VERSION,
        "machine": machine.describe(),
        "ceilings": asdict(ceilings),
        "contests": [asdict(contest) for contest in contests],
    }
    path.write_text(json.dumps(results, indent=2) + "\n")


def main() -> int:
    options = parse_options()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # bench.gpu is for those
    by_name = {case.name: case for case in CASES}
    chosen = [by_name[name] for name in options.cases or by_name if name != "ceilings"]
    ceilings = find_ceilings(options.same_ceilings)
    print(f"{machine.describe()}: {ceilings}\n", flush=True)
    contests: list[Contest] = []
    sound = True
    for case in (adjusted(case, options) for case in chosen):
        try:
            contest = run_case(case, contenders_of(case, options), ceilings, not options.tiny)
        except BenchError as error:
            print(f"## {report.heading(case)}\n\nNot run: {error}\n", flush=True)
            sound = False
            continue
        print(report.table(contest), flush=True)
        sound = sound and not any(result.error for result in contest.results)
        contests.append(contest)
        if options.json:
            save(options.json, ceilings, contests)
    return 0 if sound else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"bench: {error}")
