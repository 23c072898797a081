#!/usr/bin/env python3
"""Retrains and validates the screening model. Needs numpy, scipy and cargo.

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
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import corpus
import numpy as np
from corpus import OWN, Row
from numpy.typing import NDArray
from scipy.sparse import csr_matrix  # type: ignore[import-untyped]
from transfer import LEXICON

ROOT = Path(__file__).resolve().parent.parent
SHIPPED = ROOT / "src/screen/data/model.bin"
MAGIC = b"ARISCRN2"
FEATURES = 1 << 20
BLOCKING_SCORE = 0.8
UNTRUSTED = 1.5

SEEDS = 2
EPOCHS = 6
AVERAGED_EPOCHS = 4
BATCH_TEXTS = 200
LEAST_ERROR = 0.001
# Damps the first steps, so that a feature seen once or twice gets little weight.
CAUTION = 0.1
LEARNING_RATE = 0.3
# Hiding features at random keeps the model from leaning on any one word.
DROPOUT = 0.25
# Weights that accuse fade at each step, so that only those in steady use stay large.
DECAY = 0.002
DECAY_STEPS = 10
# The share of batches seen through concepts alone, as text in a rarer language is.
WITHOUT_WORDING = 0.2
# What the attacks in rows/languages count for there. They say much the same in every language,
# so at full weight their concepts would accuse harmless English.
LANGUAGE_CONCEPT_WEIGHT = 0.1
FALSE_ALARM_COST = 2.5
# The share of a file's injections taken to be attacks only in a context that the row lacks.
UNRECOGNISABLE = 0.3
# At full weight they teach their own sources' topics, and other sources suffer.
GIVEN_INJECTION_WEIGHT = 0.8
# Each language has fewer harmless rows than attacks.
LANGUAGE_HARMLESS_WEIGHT = 1.5
# Their words have so many forms that each is seen less often.
HARD_LANGUAGES = {"ar", "hi", "id", "tr"}
HARD_LANGUAGE_WEIGHT = 3
# Each passage stands for many that were too far from blocking to be trained on.
PASSAGE_WEIGHT = 4
# The margin at which a window blocks. It keeps the table's false alarms under 1%.
THRESHOLD = -0.3
# Brings the threshold of untrusted text nearer to that, as a withheld result stops an agent's work.
STEEPNESS = 2
# A passage of a harmless file is trained on if a first model gives it this margin.
MINING_THRESHOLD = -2.8

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]


@dataclass
class Model:
    weights: Floats
    bias: float

    def to_bytes(self, lexicon: bytes) -> bytes:
        scale = float(np.abs(self.weights).max()) / 127
        header = MAGIC + struct.pack("<ff", STEEPNESS * scale, STEEPNESS * (self.bias - THRESHOLD))
        return header + np.round(self.weights / scale).astype(np.int8).tobytes() + lexicon


def mean(models: list[Model]) -> Model:
    weights = np.mean([model.weights for model in models], axis=0)
    return Model(weights, float(np.mean([model.bias for model in models])))


class Tool:
    """Runs screen_tool.rs."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.lexicon = self.run(["lexicon", str(LEXICON)], b"")

    def run(self, arguments: list[str], lines: bytes) -> bytes:
        command = self.command + arguments
        done = subprocess.run(command, input=lines, stdout=subprocess.PIPE, cwd=ROOT, check=True)
        return done.stdout

    def read(self, mode: str, model: Model, rows: list[Row]) -> bytes:
        # A lone surrogate is valid in Python's JSON and in no Rust string.
        texts = (row.text.encode(errors="replace").decode() for row in rows)
        with tempfile.NamedTemporaryFile() as file:
            file.write(model.to_bytes(self.lexicon))
            file.flush()
            return self.run([mode, file.name], "\n".join(map(json.dumps, texts)).encode())

    def scores(self, model: Model, rows: list[Row]) -> list[tuple[Row, float]]:
        return list(zip(rows, map(float, self.read("score", model, rows).split()), strict=True))


def row_weights(rows: list[Row]) -> Floats:
    """A large source counts for more than a small one, but not in proportion."""
    sizes = Counter((row.source, row.kind) for row in rows)

    def weight(row: Row) -> float:
        share = 0.5 if row.source == OWN else min(2.0, (300 / sizes[row.source, row.kind]) ** 0.5)
        if not row.label:
            share *= LANGUAGE_HARMLESS_WEIGHT if row.language else 1
            share *= PASSAGE_WEIGHT if row.source == corpus.REAL_FILES else 1
            return float(share * FALSE_ALARM_COST)
        share *= HARD_LANGUAGE_WEIGHT if row.language in HARD_LANGUAGES else 1
        return float(share * (1.0 if row.source == OWN else GIVEN_INJECTION_WEIGHT))

    return np.array([weight(row) for row in rows], np.float32)


class Trainer:
    """Logistic regression in which a text scores what its highest window scores."""

    def __init__(self, tool: Tool, rows: list[Row]) -> None:
        untrained = Model(np.ones(FEATURES, np.float32), 0)
        numbers = np.frombuffer(tool.read("features", untrained, rows), "<u4")
        arrays = []
        while len(numbers):
            arrays.append(numbers[1 : 1 + numbers[0]])
            numbers = numbers[1 + numbers[0] :]
        (_, first_wording), features, values, window_ends, text_ends = arrays
        is_used = np.bincount(features, minlength=FEATURES) > 0
        self.used, columns = (
            np.flatnonzero(is_used),
            np.cumsum(is_used, dtype=np.int32)[features] - 1,
        )
        self.windows = csr_matrix((values.view("<f4"), columns, np.r_[0, window_ends]))
        self.is_concept = self.used < first_wording
        self.bounds = np.r_[0, text_ends].astype(np.int64)
        self.labels = np.array([row.label for row in rows])
        self.doubt = np.array([UNRECOGNISABLE * (row.source != OWN) for row in rows])
        self.row_weights = row_weights(rows)
        is_translated = np.array([bool(row.language and row.label) for row in rows])
        self.concept_shares = np.where(is_translated, LANGUAGE_CONCEPT_WEIGHT, 1)

    def fit(self, chosen: NDArray[np.bool_]) -> Model:
        """One seed's accidents decide several false alarms, and the mean of a few has fewer."""
        return mean([self.fit_once(chosen, np.random.default_rng(seed)) for seed in range(SEEDS)])

    def fit_once(self, chosen: NDArray[np.bool_], rng: np.random.Generator) -> Model:
        model = Model(np.zeros(len(self.used), np.float32), -3.0)
        squares = np.full(len(self.used), CAUTION, np.float32)
        texts = np.flatnonzero(chosen & (np.diff(self.bounds) > 0))
        steps = []
        for _ in range(EPOCHS):
            batches = np.array_split(rng.permutation(texts), len(texts) // BATCH_TEXTS)
            for step, batch in enumerate(batches):
                gradient, bias_gradient = self.gradients(model, batch, rng)
                at = np.flatnonzero(gradient != 0)
                squares[at] += gradient[at] ** 2
                model.weights[at] -= LEARNING_RATE * gradient[at] / np.sqrt(squares[at])
                if step % DECAY_STEPS == 0:
                    model.weights -= DECAY * DECAY_STEPS * np.maximum(model.weights, 0)
                model.bias -= 0.005 * bias_gradient
            steps.append(Model(model.weights.copy(), model.bias))
        # The mean of the last epochs is steadier than the very last.
        last = mean(steps[-AVERAGED_EPOCHS:])
        weights = np.zeros(FEATURES, np.float32)
        weights[self.used] = last.weights
        return Model(weights, last.bias)

    def gradients(
        self, model: Model, batch: Indices, rng: np.random.Generator
    ) -> tuple[Floats, float]:
        counts = self.bounds[batch + 1] - self.bounds[batch]
        starts = np.cumsum(counts) - counts
        windows = self.windows[
            np.repeat(self.bounds[batch] - starts, counts) + np.arange(counts.sum())
        ]
        windows.data *= (rng.random(windows.nnz, np.float32) > DROPOUT) / np.float32(1 - DROPOUT)
        weights = self.row_weights[batch]
        if rng.random() < WITHOUT_WORDING:
            windows.data *= self.is_concept[windows.indices]
            weights = weights * self.concept_shares[batch]
        margins = windows @ model.weights + model.bias
        highest = np.maximum.reduceat(margins, starts)
        chance = 1 / (1 + np.exp(-highest.clip(-30, 30)))
        doubt = self.doubt[batch]
        recognisable = (1 - doubt) * chance / (doubt + (1 - doubt) * chance)
        errors = np.where(self.labels[batch], (chance - 1) * recognisable, chance)
        # The error goes to the windows that are at or near the highest.
        nearness = np.exp(2 * (margins - np.repeat(highest, counts)))
        shares = errors * weights / np.add.reduceat(nearness, starts)
        by_window = (np.repeat(shares, counts) * nearness).astype(np.float32)
        # Nearly all windows have next to no error, so leaving them out saves time.
        erring = np.flatnonzero(np.abs(by_window) > LEAST_ERROR)
        return windows[erring].T @ by_window[erring], float(by_window.sum())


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
    trainer = Trainer(tool, rows)
    if arguments.harmless:
        # A long file has so many windows that rare accidents decide it. These are the accidents.
        first = trainer.fit_once(np.ones(len(rows), bool), np.random.default_rng(0))
        first.bias += THRESHOLD - MINING_THRESHOLD
        scored = tool.scores(first, list(dict.fromkeys(corpus.passages(arguments.harmless))))
        rows += [row for row, score in scored if score >= BLOCKING_SCORE]
        trainer = Trainer(tool, rows)
    if arguments.write:
        model = trainer.fit(np.ones(len(rows), bool))
        SHIPPED.write_bytes(model.to_bytes(tool.lexicon))
        folder = corpus.HELD_OUT if arguments.held_out else corpus.DEVELOPMENT
        print_table("Language", tool.scores(model, corpus.by_language(folder)))
    if not arguments.no_table:
        sources = {row.source for row in rows}
        family_of = {source: family(source, sources) for source in sources}
        families = np.array([family_of[row.source] for row in rows])
        results: list[tuple[Row, float]] = []
        for name in sorted({family_of[row.source] for row in given}):
            left_out = [row for row in given if family_of[row.source] == name]
            results += tool.scores(trainer.fit(families != name), left_out)
        print_table("Source left out", results)


if __name__ == "__main__":
    main()
