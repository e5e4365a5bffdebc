"""A contest as a Markdown table."""

from bench.cases import Case
from bench.contest import Contest, Result
from bench.store import GIB


def heading(case: Case) -> str:
    work = case.work
    model = case.model if isinstance(case.model, str) else f"{case.model.name} shape"
    place = f"cpu={case.budget / GIB:.3g}GiB" if case.budget else "in memory"
    search = f"{work.beams} beams" if work.beams > 1 else "greedy"
    return (
        f"{case.name}: {model}, {place}, {case.title} "
        f"({work.requests} x {work.prompt_tokens} tokens in, {work.answer_tokens} out, {search})"
    )


def _against(shown: str, value: float, target: float | None, target_shown: str) -> str:
    if target is None:
        return shown
    return f"{shown} (target {target_shown}: {'met' if value >= target else 'MISSED'})"


def _row(contest: Contest, result: Result, subject_seconds: float | None) -> list[str]:
    case = contest.case
    name = f"{result.contender}, {result.variant}" if result.variant else result.contender
    if result.timing is None or result.seconds is None:
        return [name, "failed", "", "", "", ""]
    is_subject = result.contender == case.subject.name
    share, ratio = "", ""
    if not case.from_launch:
        value = contest.floor.seconds / result.seconds
        target = case.share if is_subject else None
        share = _against(f"{value:.0%}", value, target, f"{target or 0:.0%}")
    if subject_seconds and not is_subject:
        value, target = result.seconds / subject_seconds, case.ratios.get(result.contender)
        ratio = _against(f"{value:.2f}", value, target, f"{target}")
    loading, peak = result.timing.loading, result.timing.peak_memory / GIB
    return [name, f"{result.seconds:.2f} s", f"{loading:.2f} s", f"{peak:.2f} GiB", share, ratio]


def table(contest: Contest) -> str:
    case, floor, results = contest.case, contest.floor, contest.results
    subject_seconds = next((r.seconds for r in results if r.contender == case.subject.name), None)
    time = "time with loading" if case.from_launch else "time after loading"
    rows = [["", time, "loading", "peak memory", "share of ceiling", "time over Spillway's"]]
    rows += [_row(contest, result, subject_seconds) for result in results]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = [f"## {heading(case)}", ""]
    lines += [f"Floor: {floor.seconds:.2f} s, mostly {floor.bound}, at {contest.ceilings}.", ""]
    lines += [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
    lines += [f"\n{result.contender}: {result.error}" for result in results if result.error]
    lines += [f"\n{r.contender}: unreliable, since {r.warning}" for r in results if r.warning]
    return "\n".join(lines) + "\n"
