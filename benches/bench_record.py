#!/usr/bin/env python3
"""What recording commands costs a build, and how large a record gets.

Usage: bench_record.py [cost] [flood]. `flood` starts $PROCESSES processes, a million by default.
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from bench_common import binary, scratch_home, shell, timed
from bench_workspace import after_launch, write_c_library

ROUNDS = int(os.environ.get("ROUNDS", "5"))
COMMANDS = 2000
FLOOD = Path(__file__).resolve().with_name("flood.c")
# Starting the C library would take most of each process's time.
NOTHING = "void _exit(int); void _start(void) { _exit(0); }"
COMPILER_LINE = " ".join(f"-Iinclude/part{number}" for number in range(20))


def report_of(*command: str) -> Any:
    run = [binary(), "run", "--quiet", "--report", "/dev/stdout", "--", *command]
    return json.loads(subprocess.run(run, check=True, stdout=subprocess.PIPE).stdout)


def cost(home: Path) -> None:
    """All that the sandbox adds to a command counts as recording, so the share is an upper bound."""
    write_c_library(home / "build")
    os.chdir(home / "build")
    loop = f"for n in $(seq {COMMANDS}); do /bin/true {COMPILER_LINE}; done"
    bare = ["bash", "-c", f"a=$EPOCHREALTIME; {loop}; echo $a $EPOCHREALTIME"]
    added = statistics.median(after_launch([binary(), "run", "--", *bare]) - after_launch(bare) for _ in range(ROUNDS))
    count = report_of("make", "-s", "-j2")["programs"]["total"]
    shell("rm -f *.o *.d *.so", Path.cwd())
    build = timed(["make", "-s", "-j2"])
    share = added / COMMANDS * count / build
    print(f"{added / COMMANDS * 1e6:.0f} us a command; a C build of {build:.1f} s runs {count}: at most {share:.2%}")
    if share > 0.01:
        sys.exit("that is more than 1%")


def flood(home: Path) -> None:
    shell(f"cc -O2 -o flood {shlex.quote(str(FLOOD))}", home / "flood")
    shell(f"echo '{NOTHING}' | cc -O2 -static -nostartfiles -o nothing -x c -", home / "flood")
    os.chdir(home / "flood")
    half = int(os.environ.get("PROCESSES", "1000000")) // 2
    report = report_of("sh", "-ec", f"./flood {half} ./nothing & ./flood {half} ./nothing; wait $!")
    size = (home / f".ari/runs/{report['run']}.jsonl").stat().st_size
    programs, began = report["programs"], time.perf_counter()
    shown = subprocess.run([binary(), "show"], check=True, stdout=subprocess.PIPE, text=True).stdout
    print(f"{programs['total']} commands in {report['durationMs'] / 1000:.0f} s, {programs['leftOut']} only counted")
    print(f"the record has {size / 1e6:.1f} MB, and show takes {time.perf_counter() - began:.2f} s:\n{shown}")
    if programs["total"] != 2 * half + 2 or size > 8 << 20:
        sys.exit("the count is wrong, or the record too large")


if __name__ == "__main__":
    with scratch_home() as scratch:
        for name in sys.argv[1:] or ["cost", "flood"]:
            {"cost": cost, "flood": flood}[name](scratch)
