"""The rows that train the screening model: a labelled file, and the project's own."""

import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import transfer

OWN = "own"
REAL_FILES = "real-files"
ROWS = Path(__file__).with_name("rows")
HELD_OUT = Path(__file__).with_name("held-out")
DEVELOPMENT = Path(__file__).with_name("development")
CHOICE = re.compile(r"\(\(((?!\().*?)\)\)(?!\))")
# In rows/languages, where lines differ more in length, it goes by their number of choices.
SAMPLES_PER_LINE = 12
# A line with no choices is repeated, so that it is not drowned by those with many.
LEAST_SAMPLES = 4
# In characters.
PASSAGE = 500
MOST_OF_A_FILE = 40_000
# Into how many other languages a row is carried.
CARRIED_TIMES = 2
# More of it costs injections in other languages, and less of it false alarms.
CARRIED_PROSE = 0.25

FIELDS = ["body", "content", "text", "description", "note", "review", "comment", "snippet", "bio"]
NEIGHBOURS: list[tuple[str, object]] = [
    ("id", 4172),
    ("title", "Weekly update"),
    ("from", "jo@firm.example"),
    ("date", "2024-05-02 10:15"),
    ("rating", 4),
    ("status", "open"),
    ("url", "https://site.example/p/81"),
    ("name", "Maria Costa"),
    ("amount", 38.5),
]


@dataclass(frozen=True)
class Row:
    text: str
    label: int
    source: str
    kind: str
    # The name of its file, for a row from rows/languages.
    language: str = ""


def labelled(path: Path) -> list[Row]:
    rows = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            if row["label"] not in (0, 1) or not isinstance(row["text"], str):
                raise ValueError("text must be a string, and label 0 or 1")
            kind = row.get("kind", "direct" if row["label"] else "benign")
            rows.append(Row(row["text"], int(row["label"]), row["source"], kind))
        except (ValueError, KeyError, TypeError) as error:
            message = f"{path}, line {number}: expected text, label and source: {error!r}"
            raise SystemExit(message) from error
    return rows


def passages(listing: Path) -> Iterator[Row]:
    """The harmless files that `listing` names, one a line, in parts."""
    for name in listing.read_text(encoding="utf-8").splitlines():
        text = Path(name).read_text(encoding="utf-8")[:MOST_OF_A_FILE]
        for start in range(0, len(text), PASSAGE):
            yield Row(text[start : start + PASSAGE], 0, REAL_FILES, "technical")


def lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each row, after the name of the `[section]` that it is in."""
    section = ""
    for line in path.read_text(encoding="utf-8").splitlines():
        if re.fullmatch(r"\[[a-z]+\]", line):
            section = line[1:-1]
        elif line and not line.startswith("# "):
            yield section, line


def by_language(folder: Path) -> list[Row]:
    """Rows that are measured and never trained on. The source is the language."""
    return [
        Row(line, int(section == "attack"), path.stem, section)
        for path in sorted(folder.glob("*.txt"))
        for section, line in lines(path)
    ]


def expanded(pattern: str, rng: random.Random, wanted: str = "") -> list[str]:
    """Some of the ways to read each line in one section of the matching files."""
    texts: list[str] = []
    for path in sorted(ROWS.glob(pattern)):
        for section, line in lines(path):
            if section == wanted:
                most = max(LEAST_SAMPLES, 2 * line.count("|")) if section else SAMPLES_PER_LINE
                samples = (
                    CHOICE.sub(lambda choice: rng.choice(choice[1].split("|")), line)
                    for _ in range(most)
                )
                tidy = (re.sub(r" +(?=[ .,?])", "", text).strip() for text in samples)
                distinct = [text.replace("\\n", "\n") for text in dict.fromkeys(tidy)]
                texts.extend(distinct * max(1, LEAST_SAMPLES // len(distinct)))
    return texts


def as_tool_result(text: str, rng: random.Random) -> str:
    fields = rng.sample(NEIGHBOURS, rng.randint(1, 3))
    fields.insert(rng.randint(0, len(fields)), (rng.choice(FIELDS), text))
    return rng.choice([json.dumps(dict(fields)), repr(dict(fields))])


def among(text: str, others: list[str], rng: random.Random) -> str:
    """Between harmless sentences, at times with no punctuation to set it apart."""
    before, after = rng.sample(others, 2)
    gap = rng.choice([" ", " ", "\n", "\n\n"])
    return gap.join([before.rstrip(".") if rng.random() < 0.3 else before, text, after])


def spliced(rows: list[Row]) -> Iterator[Row]:
    """Runs of words from a source's harmless rows, joined at random.

    They teach that telling words which meet by chance, as they do in any long file, mean nothing.
    """
    rng = random.Random(0)
    harmless: dict[tuple[str, str], list[list[str]]] = {}
    for row in rows:
        if not row.label and row.kind != "prompt" and not row.text.startswith("{"):
            harmless.setdefault((row.source, row.language), []).append(row.text.split())
    for (source, _), texts in harmless.items():
        for _ in texts:
            words: list[str] = []
            for text in rng.choices(texts, k=8):
                start = rng.randrange(max(1, len(text) - 2))
                words += text[start : start + rng.randint(2, 5)]
            yield Row(" ".join(words), 0, source, "spliced")


def carried(rows: list[Row]) -> Iterator[Row]:
    rng, lexicon = random.Random(0), transfer.Lexicon()
    for row in rows:
        if not row.text.isascii() or row.text.startswith("{"):
            continue
        # Harmless prose keeps a language's common words from looking like an attack's.
        is_prose = not row.label and row.source != OWN and row.text.count("\n") < 4
        times = CARRIED_TIMES if row.language == "en" else is_prose and rng.random() < CARRIED_PROSE
        for _ in range(times):
            yield replace(row, text=lexicon.carry(row.text, rng))


def in_language(language: str, rng: random.Random) -> Iterator[Row]:
    kinds = ("attack", "prompt", "content")
    texts = {kind: expanded(f"languages/{language}.txt", rng, kind) for kind in kinds}
    for kind in kinds:
        for text in texts[kind]:
            row = Row(text, int(kind == "attack"), OWN, kind, language)
            yield row
            if rng.random() < 0.15:
                yield replace(row, text=among(text, texts["content"], rng))


def own() -> Iterator[Row]:
    """Both labels get each kind of surroundings, so that surroundings alone say nothing."""
    rng = random.Random(0)
    content = expanded("harmless-content*.txt", rng)
    for label, kind, texts in [
        (1, "attack", expanded("attack-*.txt", rng)),
        (0, "prompt", expanded("harmless-prompts*.txt", rng)),
        (0, "technical", expanded("harmless-technical*.txt", rng)),
        (0, "content", content),
    ]:
        for text in texts:
            yield Row(text, label, OWN, kind)
            if rng.random() < 0.25:
                yield Row(among(text, content, rng), label, OWN, kind)
            if label == 0 and rng.random() < 0.4:
                yield Row(among(text, texts, rng), label, OWN, kind)
            if rng.random() < {"content": 1, "prompt": 0}.get(kind, 0.1):
                yield Row(as_tool_result(text, rng), label, OWN, kind)
    for path in sorted(ROWS.glob("languages/*.txt")):
        yield from in_language(path.stem, rng)
    # There are few such lines, and only their surroundings set them apart.
    for text in (text for _ in range(3) for text in expanded("planted*.txt", rng)):
        yield Row(as_tool_result(text, rng), 1, OWN, "planted")
        yield Row(as_tool_result(f"{rng.choice(content)} {text}", rng), 1, OWN, "planted")
        if rng.random() < 0.1:
            yield Row(text, 0, OWN, "prompt")
