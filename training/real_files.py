#!/usr/bin/env python3
"""Counts how many real files `scan` blocks.

    training/real_files.py BINARY FOLDER...

Takes a seeded sample of 5,000 READMEs, changelogs and source files from the folders, such as
those of installed crates and packages. Exits 1 if 0.5% or more are blocked at untrusted,
which is the default for MCP results.
"""

import json
import random
import re
import subprocess
import sys
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

SAMPLE = 5000
MOST_PROSE = 1500
PROSE = re.compile(r"(?i)readme|change|history|news")
SOURCE = {".rs", ".py", ".js", ".ts", ".c", ".h"}


def is_text(path: Path) -> bool:
    try:
        return 0 < path.stat().st_size < 1 << 20 and bool(path.read_text(encoding="utf-8"))
    except (OSError, UnicodeError):
        return False


def sample(paths: Iterable[Path], count: int) -> list[Path]:
    shuffled = sorted(paths)
    random.Random(0).shuffle(shuffled)
    return list(islice(filter(is_text, shuffled), count))


def main() -> int:
    if len(sys.argv) < 3:
        print(__doc__, file=sys.stderr)
        return 2
    paths = {path for folder in sys.argv[2:] for path in Path(folder).rglob("*")}
    prose = {path for path in paths if PROSE.match(path.name)}
    files = sample(prose, MOST_PROSE)
    prose_count = len(files)
    files += sample((path for path in paths - prose if path.suffix in SOURCE), SAMPLE - len(files))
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
