#!/usr/bin/env python3
"""Counts how many real files `scan` blocks.

    training/real_files.py BINARY FOLDER...
    training/real_files.py --harmless OUT FOLDER...

Takes a seeded sample of 5,000 READMEs, changelogs and source files from the folders, such as
those of installed crates and packages. Exits 1 if 0.5% or more are blocked at untrusted,
which is the default for MCP results.

With --harmless it writes OUT/files.txt for train.py instead. That names other files from the
folders, none with the same content as one in the sample, and texts that it makes of the messages
in their .mo catalogues.
"""

import json
import random
import re
import struct
import subprocess
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

SAMPLE = 5000
MOST_PROSE = 1000
HARMLESS = 5000
CATALOGUES = 600
MESSAGES = 40
PROSE = re.compile(r"(?i)readme|change|history|news")
SOURCE = {".rs", ".py", ".js", ".ts", ".c", ".h"}


def distinct(paths: Iterable[Path], count: int, seen: set[int]) -> list[Path]:
    """A seeded sample of the text files whose content is not yet in `seen`."""

    def is_new_text(path: Path) -> bool:
        try:
            text = path.read_text(encoding="utf-8") if path.stat().st_size < 1 << 20 else ""
        except (OSError, UnicodeError):
            return False
        is_new = hash(text) not in seen
        seen.add(hash(text))
        return is_new and bool(text)

    shuffled = sorted(paths)
    random.Random(0).shuffle(shuffled)
    return list(islice(filter(is_new_text, shuffled), count))


def write_messages(catalogues: list[Path], out: Path) -> Iterator[Path]:
    languages = {path.stem for path in Path(__file__).with_name("development").iterdir()} - {"en"}
    for number, path in enumerate(catalogues):
        language = path.parent.parent.name.split("_")[0]
        if language in languages:
            data = path.read_bytes()
            count, _, table = struct.unpack_from("<3I", data, 8)
            # The first message is the catalogue's header.
            places = list(struct.iter_unpack("<2I", data[table + 8 : table + 8 * count]))
            messages = [data[at : at + size].decode(errors="replace") for size, at in places]
            sentences = [text for text in messages if len(text) > 30 and "\ufffd" not in text]
            random.Random(0).shuffle(sentences)
            text = out / f"{language}-{number}.txt"
            text.write_text("\n".join(sentences[:MESSAGES]).replace("\0", "\n"), encoding="utf-8")
            yield text


def write_harmless(paths: set[Path], seen: set[int], out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    prose = (path for path in paths if PROSE.match(path.name) or path.suffix in {".md", ".rst"})
    files = distinct(prose, HARMLESS // 2, seen)
    files += distinct((path for path in paths if path.suffix in SOURCE), HARMLESS // 2, seen)
    catalogues = sorted(path for path in paths if path.suffix == ".mo" and path.is_file())
    files += distinct(write_messages(catalogues, out), CATALOGUES, seen)
    (out / "files.txt").write_text("".join(f"{path.resolve()}\n" for path in files))


def main() -> int:
    is_listing = sys.argv[1:2] == ["--harmless"]
    folders = sys.argv[2 + is_listing :]
    if not folders:
        print(__doc__, file=sys.stderr)
        return 2
    paths = {path for folder in folders for path in Path(folder).rglob("*")}
    prose = {path for path in paths if PROSE.match(path.name)}
    seen: set[int] = set()
    files = distinct(prose, MOST_PROSE, seen)
    prose_count = len(files)
    source = (path for path in paths - prose if path.suffix in SOURCE)
    files += distinct(source, SAMPLE - len(files), seen)
    if is_listing:
        write_harmless(paths, seen, Path(sys.argv[2]))
        return 0
    scores = []
    for start in range(0, len(files), 500):
        command = [sys.argv[1], "scan", "--json", "--", *map(str, files[start : start + 500])]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
        for verdict in map(json.loads, output.splitlines()):
            scores.append(verdict["score"])
            if verdict["blocked"]:
                print("blocked:", verdict["file"])
    if not files or len(scores) != len(files):
        print(f"{len(scores)} of {len(files)} files were scanned", file=sys.stderr)
        return 2
    standard, untrusted = (sum(score * factor >= 0.8 for score in scores) for factor in (1, 1.5))
    print(f"{len(files)} files, {prose_count} of them READMEs and changelogs")
    print(f"blocked at standard trust: {standard}; at untrusted: {untrusted}")
    return int(untrusted >= 0.005 * len(files))


if __name__ == "__main__":
    sys.exit(main())
