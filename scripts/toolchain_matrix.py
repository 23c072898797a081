#!/usr/bin/env python3
"""Takes the projects in toolchain_rows.toml through their steps, and prints docs/reference/toolchains.md's table.

    scripts/toolchain_matrix.py [--outside] [--inside NAME=BINARY]... [ROW]...

Each row gets a new home folder for each column. Tools are taken from PATH, and a row whose tool is
missing is left out. Run it in a network namespace with only loopback, so that no tool calls home.
Exits 1 if a cell fails, or a row that was named cannot run.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from toolchain_registry import Registry

STEPS = ["install", "test", "add", "host"]
# A hung tool must not hang the matrix.
STEP_SECONDS = 300


class Trial:
    """One row in one column. Without a binary, the column is "outside"."""

    def __init__(self, row: dict[str, str], binary: str | None, root: Path) -> None:
        self.row, self.binary, self.root = row, binary, root
        self.home = root / "home"
        self.project = self.home / "project"
        self.project.mkdir(parents=True)
        self.registry = Registry(root / "served")
        kept = ["PATH", "RUSTUP_HOME", "DOTNET_ROOT", "NODE_PATH", "USER"]
        self.variables = {name: os.environ[name] for name in kept if name in os.environ}
        self.variables |= {"HOME": str(self.home), "LANG": "C.UTF-8"}
        for variable in row.get("variables", "").split():
            name, value = variable.replace("~", str(self.home)).split("=", 1)
            self.variables[name] = value.replace("ORIGIN", self.registry.origin)

    def run(self, step: str, flags: list[str] | None = None) -> bool:
        """With `flags`, in this column; otherwise on the host."""
        script = self.row.get("functions", "") + "\n" + self.row.get(step, "")
        command = ["bash", "-ec", script.replace("ORIGIN", self.registry.origin)]
        if self.binary and flags is not None:
            command = [self.binary, "run", *flags, "--", *command]
        if setup := self.row.get("as_root"):
            command = ["unshare", "-rm", "sh", "-ec", f'{setup}; exec "$@"', "-", *command]
        # A file, since a daemon would hold a pipe open.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            code = subprocess.call(
                ["timeout", str(STEP_SECONDS), *command],
                cwd=self.project,
                env=self.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            log.seek(0)
            output = log.read()
        if code != 0 or "ari-supervise: denied" in output:
            print(f"--- {step} exited {code}:\n{output[-3000:]}", file=sys.stderr)
            return False
        return True

    def rest_of_home(self) -> dict[Path, tuple[int, int]]:
        own = (self.project, self.home / ".ari")
        paths = (path for path in self.home.rglob("*") if not any(map(path.is_relative_to, own)))
        return {path: (path.lstat().st_size, path.lstat().st_mtime_ns) for path in paths}

    def failures(self) -> list[str]:
        if not self.run("fetch"):
            return ["fetch"]
        before = self.rest_of_home()
        self.registry.is_up = False
        failed = [step for step in ["install", "test"] if not self.run(step, [])]
        self.registry.is_up = True
        if not self.run("add", ["--allow-port", str(self.registry.port)]):
            failed.append("add")
        if self.binary and self.rest_of_home() != before:
            failed.append("the host's files changed")
        if not self.run("host"):
            failed.append("host")
        self.run("stop")
        names = {path.name for path in self.project.iterdir()}
        return failed + [f"left {name}" for name in sorted(names - set(self.row["names"].split()))]


def cell(row: dict[str, str], binary: str | None) -> str:
    # Not in /tmp, which a run sees in a way of its own.
    with tempfile.TemporaryDirectory(prefix="ari-matrix-", dir="/var/tmp") as root:
        failed = Trial(row, binary, Path(root)).failures()
    return f"failed: {', '.join(failed)}" if failed else "ok"


def with_inherited(rows: dict[str, dict[str, str]], name: str) -> dict[str, str]:
    row = rows[name]
    return with_inherited(rows, row["like"]) | row if "like" in row else row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outside", action="store_true")
    parser.add_argument("--inside", action="append", default=[], metavar="NAME=BINARY")
    parser.add_argument("rows", nargs="*")
    arguments = parser.parse_args()
    columns: dict[str, str | None] = {"Outside": None} if arguments.outside else {}
    columns |= dict(column.split("=", 1) for column in arguments.inside)
    rows = tomllib.loads(Path(__file__).with_name("toolchain_rows.toml").read_text())
    if unknown := set(arguments.rows) - set(rows):
        parser.error(f"no such row: {', '.join(unknown)}")
    print(f"| | Steps | {' | '.join(columns)} |\n|---|---|{'---|' * len(columns)}")
    is_green = True
    for name in arguments.rows or rows:
        row = with_inherited(rows, name)
        if not shutil.which(row["needs"]):
            print(f"{name} is left out: there is no {row['needs']} on PATH", file=sys.stderr)
            is_green &= not arguments.rows
            continue
        cells = [cell(row, binary) for binary in columns.values()]
        steps = ", ".join(step for step in STEPS if row.get(step))
        print(f"| {name} | {steps} | {' | '.join(cells)} |", flush=True)
        is_green &= set(cells) == {"ok"}
    return int(not is_green)


if __name__ == "__main__":
    sys.exit(main())
