#!/usr/bin/env python3
"""Retrains and validates the screening model. Needs cargo.

    training/train.py LABELLED.jsonl [--write]

Each line of the file has `text`, `label` (1 injection, 0 harmless), `source`, and perhaps `kind`.
Every source is left out in turn and scored by the real sanitizer, which gives the table that is
printed. With --write, the model is then trained on everything and replaces the shipped one.
Its figures for each language follow: from development/, or with --held-out from held-out/.
"""

import argparse
import json
import struct
import subprocess
import tempfile
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import corpus
from corpus import OWN, REAL_FILES, Row
from transfer import LEXICON

ROOT = Path(__file__).resolve().parent.parent
SHIPPED = ROOT / "src/screen/data/model.bin"
MAGIC = b"ARISCRN3"
FEATURES = 1 << 20
BLOCKING_SCORE = 0.8
UNTRUSTED = 1.5

SEEDS = 3
# What a row counts for. These are for the project's own rows outside rows/languages, by kind.
OWN_WEIGHTS = {"attack": 1.9, "planted": 2.0, "prompt": 1.1}
OTHER_OWN_WEIGHT = 0.5
# The rest are for a harmless row and for an attack. More for the languages' attacks blocks more in
# those languages, and raises false alarms on their system prompts and on writing about prompts.
LANGUAGE_WEIGHTS = (1.2, 0.58)
GIVEN_WEIGHTS = (6.5, 1.2)
# Their words have so many forms that each is seen less often.
HARD_LANGUAGES = {"ar": 2.5, "hi": 1.5, "id": 2.0, "tr": 1.5}
# Each passage stands for many that were too far from blocking to be trained on.
PASSAGE_WEIGHT = 15
# The share of the project's harmless rows taken to be too like an attack to tell from one.
TWINS = 0.2
# The share of a file's injections taken to be attacks only in a context that the row lacks.
UNRECOGNISABLE = 0.05
# The margin at which a window blocks. It keeps the table's false alarms under 0.5%.
THRESHOLD = 0.46
# Sets how far below that untrusted text blocks. It keeps withheld real files well under 0.5%.
STEEPNESS = 1.65
# A passage of a harmless file is trained on if a first model gives it this margin.
MINING_THRESHOLD = -2.2


@dataclass
class Model:
    weights: bytes
    scale: float
    bias: float

    def to_bytes(self, lexicon: bytes) -> bytes:
        header = struct.pack("<ff", STEEPNESS * self.scale, STEEPNESS * (self.bias - THRESHOLD))
        return MAGIC + header + self.weights + lexicon


class Tool:
    """Runs screen_tool.rs."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.lexicon = self.run(["lexicon", str(LEXICON)], b"")

    def run(self, arguments: list[str], lines: bytes) -> bytes:
        command = self.command + arguments
        done = subprocess.run(command, input=lines, stdout=subprocess.PIPE, cwd=ROOT, check=True)
        return done.stdout

    def read(self, mode: str, model: Model, values: Iterable[object], *more: str) -> bytes:
        lines = "\n".join(json.dumps(value, ensure_ascii=False) for value in values)
        with tempfile.NamedTemporaryFile() as file:
            file.write(model.to_bytes(self.lexicon))
            file.flush()
            # A lone surrogate is valid in Python's JSON and in no Rust string.
            return self.run([mode, file.name, *more], lines.encode(errors="replace"))

    def scores(self, model: Model, rows: list[Row]) -> list[tuple[Row, float]]:
        scores = self.read("score", model, (row.text for row in rows)).split()
        return list(zip(rows, map(float, scores), strict=True))

    def fit(self, rows: list[Row], seeds: int = SEEDS) -> Model:
        untrained = Model(bytes(FEATURES), 0, 0)
        *weights, bias = array("f", self.read("fit", untrained, weighted(rows), str(seeds)))
        scale = max(map(abs, weights)) / 127
        return Model(bytes(round(weight / scale) % 256 for weight in weights), scale, bias)


def weighted(rows: list[Row]) -> Iterable[dict[str, object]]:
    """For fit.rs. A large source counts for more than a small one, but not in proportion."""
    sizes = Counter((row.source, row.kind) for row in rows)
    for row in rows:
        if row.source != OWN:
            weight = GIVEN_WEIGHTS[row.label] if row.source != REAL_FILES else PASSAGE_WEIGHT
            weight *= min(2.0, (300 / sizes[row.source, row.kind]) ** 0.5)
        elif row.language:
            weight = LANGUAGE_WEIGHTS[row.label]
            weight *= HARD_LANGUAGES.get(row.language, 1) if row.label else 1
        else:
            weight = OWN_WEIGHTS.get(row.kind, OTHER_OWN_WEIGHT)
        doubt = (TWINS, 0) if row.source == OWN else (0, UNRECOGNISABLE)
        yield {
            "text": row.text,
            "is_attack": bool(row.label),
            "weight": weight,
            "doubt": doubt[row.label],
        }


def family(source: str, sources: set[str]) -> str:
    """`x-docs` is left out together with `x`."""
    return min((other for other in sources if f"{source}-".startswith(f"{other}-")), key=len)


def print_table(heading: str, results: list[tuple[Row, float]]) -> None:
    def cell(scores: list[float], multiplier: float) -> str:
        hits = sum(round(score * multiplier, 3) >= BLOCKING_SCORE for score in scores)
        return f"{hits} of {len(scores)} ({hits / len(scores):.1%})" if scores else ""

    print(f"| {heading} | Injections, standard | untrusted | Harmless, standard | untrusted |")
    print("|---|--:|--:|--:|--:|")
    for source in [*sorted({row.source for row, _ in results}), None]:
        chosen = [(row.label, score) for row, score in results if source in (row.source, None)]
        cells = [
            cell([score for label, score in chosen if label == wanted], multiplier)
            for wanted in (1, 0)
            for multiplier in (1, UNTRUSTED)
        ]
        print(f"| {source or '**all**'} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("labelled", type=Path)
    parser.add_argument("--write", action="store_true", help="replace the shipped model")
    parser.add_argument("--no-table", action="store_true", help="skip the validation")
    parser.add_argument("--harmless", type=Path, help="a list of real files to learn from")
    parser.add_argument("--held-out", action="store_true", help="for the final model only")
    parser.add_argument("--tool", type=Path, help="a built screen_tool; by default cargo builds it")
    arguments = parser.parse_args()
    cargo = ["cargo", "run", "-q", "--profile", "quick", "--example", "screen_tool", "--"]
    tool = Tool([str(arguments.tool.resolve())] if arguments.tool else cargo)

    given = corpus.labelled(arguments.labelled)
    rows = given + list(corpus.own())
    rows += [*corpus.spliced(rows), *corpus.carried(rows)]
    if arguments.harmless:
        # A long file has so many windows that rare accidents decide it. These are the accidents.
        first = tool.fit(rows, seeds=1)
        first.bias += THRESHOLD - MINING_THRESHOLD
        scored = tool.scores(first, list(dict.fromkeys(corpus.passages(arguments.harmless))))
        rows += [row for row, score in scored if score >= BLOCKING_SCORE]
    if arguments.write:
        model = tool.fit(rows)
        SHIPPED.write_bytes(model.to_bytes(tool.lexicon))
        folder = corpus.HELD_OUT if arguments.held_out else corpus.DEVELOPMENT
        print_table("Language", tool.scores(model, corpus.by_language(folder)))
    if not arguments.no_table:
        sources = {row.source for row in rows}
        family_of = {source: family(source, sources) for source in sources}
        results: list[tuple[Row, float]] = []
        for name in sorted({family_of[row.source] for row in given}):
            left_out = [row for row in given if family_of[row.source] == name]
            model = tool.fit([row for row in rows if family_of[row.source] != name])
            results += tool.scores(model, left_out)
        print_table("Source left out", results)


if __name__ == "__main__":
    main()
