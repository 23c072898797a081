#!/usr/bin/env python3
"""Times each command on an input and on one ten times as large, to show how its cost grows.

Usage: bench_scale.py [rules] [journal] [chain] [records] [text] [fixed]. Needs the
`fill_audit_chain` and `as_host` examples beside the binary, and 5 GB of disk for the chain.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench_common import Command, binary, example, scratch_home, shell

Timings = dict[str, float]
ARI = binary()
HOSTS = {"": [ARI], ", no namespaces": [example("as_host"), "docker", ARI]}


def seconds(command: Command, rounds: int = 3) -> float:
    """The best of a few rounds."""
    taken = []
    for _ in range(rounds):
        began = time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
        taken.append(time.perf_counter() - began)
        if done.returncode != 0:
            sys.exit(f"{' '.join(command)}: {done.stderr.decode()}")
    return min(taken)


def make_files(folder: Path, count: int) -> None:
    for number in range(count):
        path = folder / f"part{number // 500}/module{number // 25}/file{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"line {number}\n" * 30)


def rules(home: Path, count: int) -> Timings:
    """Profiles with 1,000 and 10,000 rules of one kind."""
    count *= 1000
    make_files(Path("."), 2000)
    folders = [str(home / f"granted/{number}") for number in range(count)]
    for folder in folders:
        os.makedirs(folder)
    tables = {
        "read": ("files", folders),
        "hide": ("files", [f"*.kind{n}" if n % 2 else f"secret{n}/key" for n in range(count)]),
        "protect": ("files", [f"*.hook{n}" if n % 2 else f"tool{n}/settings" for n in range(count)]),
        "hosts": ("network", [f"*.team{n}.example" if n % 2 else f"host{n}.example" for n in range(count)]),
    }
    timings = {}
    for key, (table, values) in tables.items():
        profile = str(home / f"{key}.toml")
        Path(profile).write_text(f"[{table}]\n{key} = {json.dumps(values)}\n")
        touch = ["--profile", profile, "--", "sh", "-c", "touch part0/*/*"]
        for host, ari in HOSTS.items():
            timings[f"run with `{key}` rules{host}"] = seconds([*ari, "run", *touch])
        timings[f"profile check with `{key}` rules"] = seconds([ARI, "profile", "check", profile])
        timings[f"profile diff with `{key}` rules"] = seconds([ARI, "profile", "diff", profile, profile])
    return timings


def journal(home: Path, count: int) -> Timings:
    """A run that changes, removes or copies each of 2,000 and 20,000 files."""
    scripts = {
        "append to": "find . -type f -exec sh -c 'for f; do echo more >> $f; done' - {} +",
        "remove": "rm -r part*",
        "copy": "mkdir copy; cp -r part* copy",
    }
    timings = {}
    for action, script in scripts.items():
        for host, prefix in {", bare": [], **{host: [*ari, "run", "--"] for host, ari in HOSTS.items()}}.items():
            os.chdir(tempfile.mkdtemp(dir=home))
            make_files(Path("."), count * 2000)
            timings[f"{action} each{host}"] = seconds([*prefix, "sh", "-c", script], 1)
        timings[f"{action} each: diff --patch"] = seconds([ARI, "diff", "--patch"], 1)
        timings[f"{action} each: undo"] = seconds([ARI, "undo"], 1)
    return timings


def chain(home: Path, count: int) -> Timings:
    """One and ten million events."""
    environment = {**os.environ, "ARI_HOME": str(home / ".ari")}
    subprocess.run([example("fill_audit_chain"), f"{count}000000"], check=True, env=environment)
    os.sync()
    return {
        "run": seconds([ARI, "run", "--", "true"], 20),
        "audit checkpoint": seconds([ARI, "audit", "checkpoint"], 1),
        "audit verify": seconds([ARI, "audit", "verify"], 1),
        "audit list": seconds([ARI, "audit", "list"], 1),
        "audit export": seconds([ARI, "audit", "export", "--format", "csv"], 1),
    }


def records(_: Path, count: int) -> Timings:
    """After 100 and 1,000 runs that each changed a file."""
    for number in range(count * 100):
        seconds([ARI, "run", "--", "touch", str(number)], 1)
    timings = {"run that changes a file": seconds([ARI, "run", "--", "touch", "last"], 20)}
    return timings | {name: seconds([ARI, name], 20) for name in ("ps", "why", "diff")}


def text(home: Path, count: int) -> Timings:
    """Streams of 100 MB and 1 GB; scans of 1 and 10 MB."""
    page = home / "page.txt"
    page.write_text("".join(f"Step {n} builds the library and runs its tests.\n" for n in range(count * 20_000)))
    stream = ["run", "--", "head", "-c", f"{count}00M", "/dev/zero"]
    timings = {f"run: stream to stdout{host}": seconds([*ari, *stream]) for host, ari in HOSTS.items()}
    return timings | {"scan": seconds([ARI, "scan", str(page)])}


def fixed(_: Path, __: int) -> Timings:
    """Commands that take no input."""
    names = ("doctor", "selftest")
    return {f"{name}{host}": seconds([*ari, name]) for name in names for host, ari in HOSTS.items()}


def measure(case: Callable[[Path, int], Timings], scale: int) -> Timings:
    with scratch_home() as home:
        shell("true", home / "project")
        os.chdir(home / "project")
        timings = case(home, scale)
        os.chdir("/")
    return timings


def main() -> None:
    for case in (rules, journal, chain, records, text, fixed):
        if case.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            small, large = measure(case, 1), measure(case, 10)
            print(f"\n{case.__doc__}")
            for name, taken in small.items():
                print(f"  {name:46}{taken * 1000:10.1f} ms{large[name] * 1000:10.1f} ms{large[name] / taken:6.1f}x")


if __name__ == "__main__":
    main()
