"""A contest as a Markdown table."""

from bench.cases import Case, Subject
from bench.console import against, markdown
from bench.contenders import Contender
from bench.results import Contest, Result
from bench.store import GIB


def _share(case: Case, contest: Contest, contender: Contender, seconds: float) -> str:
    floor = contest.int8_floor if contender.quantized else contest.floor
    target = next((it.share for it in case.subjects if it.spillway == contender), None)
    return "" if case.from_launch else against(floor.seconds / seconds, target, ".0%")


def _ratio(contest: Contest, subject: Subject, rival: Contender, seconds: float) -> str:
    own = contest.seconds(subject.spillway.name)
    if not own or rival == subject.spillway:
        return ""
    return against(seconds / own, subject.ratios.get(rival.name), ".2f")


def _row(case: Case, contest: Contest, result: Result) -> list[str]:
    contender = next(it for it in case.contenders() if it.name == result.contender)
    name = [contender.name, result.variant, "from an earlier run" if result.earlier else ""]
    row = [", ".join(filter(None, name))]
    if result.seconds is None:
        return [*row, "failed"]
    return [
        *row,
        *(f"{seconds:.2f} s" for seconds in (result.seconds, result.loading)),
        f"{result.peak_memory / GIB:.2f} GiB",
        _share(case, contest, contender, result.seconds),
        *(_ratio(contest, subject, contender, result.seconds) for subject in case.subjects),
    ]


def _converting(contest: Contest) -> list[str]:
    cold, second, copy = map(contest.seconds, ("spillway", "second-start", "copy"))
    if not (cold and second and copy):
        return []
    ratio = against(copy / max(cold - second, 0.001), 1, ".2f")
    return [f"Converting adds {cold - second:.2f} s. The copy's time over that: {ratio}."]


def table(case: Case, contest: Contest) -> str:
    results = contest.results
    time = "time with loading" if case.from_launch else "time after loading"
    columns = ["", time, "loading", "peak memory", "share of ceiling"]
    columns += [f"time over {subject.spillway.name}" for subject in case.subjects]
    floors = f"Floor: {contest.floor}"
    if any(contender.quantized for contender in case.contenders()):
        floors += f"; in int8 {contest.int8_floor}"
    paragraphs = [
        f"## {contest.heading}",
        f"{floors}. Ceilings: {contest.ceilings}.",
        markdown(columns, [_row(case, contest, result) for result in results]),
        *_converting(contest),
        *(f"{it.contender}: {it.error}" for it in results if it.error),
        *(f"{it.contender}: unreliable, since {it.warning}" for it in results if it.warning),
    ]
    return "\n\n".join(paragraphs) + "\n"
