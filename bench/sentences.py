"""Counts the sentence splitter's wrong cuts and missed boundaries on CoNLL-U treebanks."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from bench.console import BenchError, markdown, run, verdict
from bench.store import REPOSITORY

sys.path.append(str(REPOSITORY / "tests" / "e2e"))
from tokenizer_tools import ask

MAX_WRONG_CUTS = 0.005  # for each sentence
MAX_PARAGRAPH = 8  # sentences, since many treebanks mark no paragraphs
UNSPACED_LANGUAGES = {"ja", "zh"}
TERMINATORS = tuple(".!?…。！？।؟")
CLOSERS = "\"'”’“»«)]）」』 "


@dataclass
class Score:
    """Each error is kept as the text around it."""

    sentences: int = 0
    boundaries: int = 0
    wrong: list[str] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)

    def add(self, labelled: list[str], separator: str, found: list[str]) -> None:
        text = separator.join(labelled)
        # A place is the number of letters and digits before it, so that a cut is right on either
        # side of the spaces and quotation marks between two sentences.
        places = [0, *accumulate(character.isalnum() for character in text)]
        ends = list(accumulate(len(sentence + separator) for sentence in labelled[:-1]))
        truth = {places[end]: end for end in ends}
        cuts: dict[int, int] = {}
        end = 0
        for sentence in found:
            start = text.index(sentence, end)
            end = start + len(sentence)
            cuts |= {places[start]: start, places[end]: end}
        cuts = {place: at for place, at in cuts.items() if 0 < place < places[-1]}

        def around(at: int) -> str:
            return f"{text[max(0, at - 40) : at]}‖{text[at : at + 30]}"

        self.sentences += len(labelled)
        self.boundaries += len(truth)
        self.wrong += [around(at) for place, at in cuts.items() if place not in truth]
        self.missed += [around(at) for place, at in truth.items() if place not in cuts]


def paragraphs(treebank: Path) -> Iterator[list[str]]:
    """A sentence without a terminator, such as a heading, ends its paragraph."""
    paragraph: list[str] = []
    for line in treebank.read_text(encoding="utf-8").splitlines():
        ended = line.startswith("# newpar")
        if line.startswith("# text = "):
            paragraph.append(line.removeprefix("# text = ").strip())
            ended = not paragraph[-1].rstrip(CLOSERS).endswith(TERMINATORS)
        if paragraph and (ended or len(paragraph) == MAX_PARAGRAPH):
            yield paragraph
            paragraph = []
    if paragraph:
        yield paragraph


def measure(language: str, treebanks: list[Path]) -> Score:
    separator = "" if language in UNSPACED_LANGUAGES else " "
    labelled = [paragraph for treebank in treebanks for paragraph in paragraphs(treebank)]
    answers = ask(".", [{"sentences": separator.join(paragraph)} for paragraph in labelled])
    score = Score()
    for paragraph, found in zip(labelled, answers, strict=True):
        score.add(paragraph, separator, found)
    if not score.boundaries:
        raise BenchError(f"{treebanks[0]} has no paragraph of `# text = ` lines")
    return score


def share(errors: list[str], total: int) -> str:
    return f"{len(errors)} ({len(errors) / total:.2%})"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebanks", nargs="+", type=Path, help="named LANGUAGE_*.conllu")
    parser.add_argument("--show", choices=["wrong", "missed"], help="print these errors")
    args = parser.parse_args()
    by_language: dict[str, list[Path]] = {}
    for treebank in args.treebanks:
        if not treebank.is_file():
            raise BenchError(f"{treebank} is not a file")
        by_language.setdefault(treebank.name.split("_")[0], []).append(treebank)

    scores = {language: measure(language, paths) for language, paths in by_language.items()}
    rows = []
    for language, score in scores.items():
        for error in getattr(score, args.show) if args.show else []:
            print(f"{language}: {error}")
        errors = share(score.wrong, score.sentences), share(score.missed, score.boundaries)
        rows.append([language, score.sentences, *errors])
    print(markdown(["language", "sentences", "wrong cuts", "missed boundaries"], rows))
    worst = max(len(score.wrong) / score.sentences for score in scores.values())
    return verdict(f"wrong cuts always under {MAX_WRONG_CUTS:.1%}", worst < MAX_WRONG_CUTS)


if __name__ == "__main__":
    run(main)
