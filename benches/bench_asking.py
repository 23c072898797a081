#!/usr/bin/env python3
"""What it costs that a run which asks sees each read: benches/bench_asking.py BINARY."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 5
CALLS = """
import os, time
for call in [os.lstat, os.stat, lambda path: os.close(os.open(path, os.O_RDONLY))]:
    start = time.perf_counter()
    for _ in range(5000):
        call("file")
    print((time.perf_counter() - start) / 5000 * 1e6)
"""


def main() -> None:
    binary = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        workspace = Path(home, "project")
        workspace.mkdir()
        (workspace / "file").touch()
        for flag in ["--no-ask", "--ask"]:
            command = [str(binary), "run", flag, "--", "python3", "-c", CALLS]
            environment = {"HOME": home, "PATH": os.defpath}
            rounds = [
                map(float, subprocess.check_output(command, cwd=workspace, env=environment).split())
                for _ in range(ROUNDS)
            ]
            medians = map(statistics.median, zip(*rounds, strict=True))
            named = zip(["lstat", "stat", "open and close"], medians, strict=True)
            print(flag, *(f"{name}: {time:.1f} µs" for name, time in named), sep="   ")


if __name__ == "__main__":
    main()
