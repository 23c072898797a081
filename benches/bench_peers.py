#!/usr/bin/env python3
"""Installs the peers, runs the benchmarks beside them, and prints one table of ratios.

It needs Debian or Ubuntu, with cargo and npm. The benchmarks run in a network namespace that has only
loopback, as an ordinary user: $ARI_TEST_USER or `daemon` if root starts this, which also adds root's
launch. $ARI_BINARY names a build to take in place of a new one, and $ROUNDS sets the rounds of a job.
"""

import argparse
import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bench_common import OURS, OURS_IN_DOCKER, Command, binary, example
from bench_targets import TARGETS

HERE = Path(__file__).resolve().parent
# By a program that each brings. srt needs the last two.
PACKAGES = {"bwrap": "bubblewrap", "tinyproxy": "tinyproxy-bin", "ip": "iproute2", "rg": "ripgrep", "socat": "socat"}
CRATES = {"sandlock": ["--locked", "sandlock-cli@0.9.0"], "nono": ["nono-cli@0.81.0"]}
SRT = "@anthropic-ai/sandbox-runtime@0.0.84"
UV, WHEELS = "uv==0.14.0", ["django==5.2.20", "sympy==1.14.0", "botocore==1.45.11"]
JOBS = ["uv", "unpack", "search", "install", "edit", "remove", "temporary", "undo"]
BENCHMARKS = [["bench_launch.py", "--short"], ["bench_workspace.py", *JOBS]]
ALL_BENCHMARKS = [["bench_launch.py"], ["bench_proxy.py"], ["bench_workspace.py"]]
PEERS = ("floor", "bubblewrap", "sandlock", "nono", "srt", "tinyproxy")
# The capabilities are for bringing loopback up, and go before the benchmark starts.
OFFLINE = [
    *("unshare", "--user", "--map-current-user", "--net", "--keep-caps", "sh", "-ec"),
    *('ip link set lo up; exec setpriv --inh-caps=-all --ambient-caps=-all "$@"', "-"),
]


def call(command: Command) -> None:
    """Never with a terminal, on which a run would watch its reads in order to ask."""
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)


def install(folder: Path) -> None:
    if missing := [package for program, package in PACKAGES.items() if not shutil.which(program)]:
        as_root = ["sudo"] if os.geteuid() else []
        call([*as_root, "apt-get", "update", "-qq"])
        call([*as_root, "apt-get", "install", "-qq", "-y", "--no-install-recommends", *missing])
    for program, crate in CRATES.items():
        if not (folder / "bin" / program).exists():
            call(["cargo", "install", "--root", str(folder), *crate])
    call(["npm", "install", "--prefix", str(folder), "--silent", "--no-audit", "--no-fund", SRT])
    if not (folder / "wheels").exists():
        call([sys.executable, "-m", "venv", str(folder / "python")])
        pip = str(folder / "python/bin/pip")
        call([pip, "install", "-q", UV])
        call([pip, "download", "-q", "--only-binary=:all:", "--dest", str(folder / "wheels"), *WHEELS])


def build() -> None:
    if "ARI_BINARY" not in os.environ:
        call(["cargo", "build", "--manifest-path", str(HERE.parent / "Cargo.toml"), "--release", "--bins", "--examples"])


def measure(peers: Path, stage: Path, everything: bool) -> list[str]:
    """Works on copies, since an ordinary account may be unable to read the checkout."""
    (stage / "examples").mkdir()
    for name in ("as_host", "fill_audit_chain", "proxy_load") if everything else ("as_host",):
        shutil.copy(example(name), stage / "examples")
    for source in [*HERE.glob("bench_*.py"), HERE / "floor.c"]:
        shutil.copy(source, stage)
    account = []
    if os.geteuid() == 0:
        # Not `nobody`: a user namespace shows everyone else's files as that account's.
        user = pwd.getpwnam(os.environ.get("ARI_TEST_USER", "daemon"))
        os.chown(stage, user.pw_uid, user.pw_gid)
        account = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    settings = [
        f"PATH={peers}/bin:{peers}/node_modules/.bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:{peers}/python/bin",
        f"BENCH_WHEELS={peers}/wheels",
        f"ARI_BINARY={shutil.copy(binary(), stage)}",
        f"BENCH_ROWS={stage}/rows",
        *(f"{name}={value}" for name, value in os.environ.items() if name in ("ROUNDS", "LAUNCHES")),
    ]
    cleared = ["env", "-i", "--chdir=/", *settings]
    for script, *arguments in ALL_BENCHMARKS if everything else BENCHMARKS:
        call([*account, *cleared, *OFFLINE, "python3", str(stage / script), *arguments])
        if account and script == "bench_launch.py":
            offline = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "-"]
            call([*cleared, *offline, "python3", str(stage / script)])
    return (stage / "rows").read_text().splitlines()


def print_table(lines: list[str]) -> None:
    """Each ratio is a cost beside that of the row's base, so the lower one wins in every row."""
    rows = [json.loads(line) for line in lines]
    columns = [name for name in (OURS, OURS_IN_DOCKER, *PEERS) if any(name in row["figures"] for row in rows)]
    print(f"| | Base | Target | {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) + 2)}")
    for row in rows:
        figures, is_rate = row["figures"], row["unit"].endswith("/s")
        target, base_name = TARGETS.get(row["title"], (None, "bare"))
        base = figures[base_name]
        costs = {name: base / figure if is_rate else figure / base for name, figure in figures.items()}
        cells = [f"{costs[name]:.{2 if costs[name] < 10 else 1}f}x" if name in costs else "" for name in columns]
        verdict = "" if target is None else f"{target:g}x, {'met' if max(costs[OURS], costs[OURS_IN_DOCKER]) <= target else 'missed'}"
        shown = f"{base_name} {base:,.{0 if base > 10 else 2 if base > 1 else 3}f} {row['unit']}"
        print(f"| {row['title']} | {shown} | {verdict} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = "~/.cache/ari-peers" if os.geteuid() else "/opt/ari-peers"
    parser.add_argument("folder", nargs="?", default=default, help=f"where the peers go (default: {default})")
    parser.add_argument("--all", action="store_true", help="add the proxy, a C build and large trees")
    parser.add_argument("--no-install", action="store_true", help="take the peers that are there")
    options = parser.parse_args()
    os.umask(0o022)
    peers = Path(options.folder).expanduser().resolve()
    if not options.no_install:
        install(peers)
    build()
    with tempfile.TemporaryDirectory(prefix="ari-bench-", dir="/var/tmp") as stage:
        print_table(measure(peers, Path(stage), options.all))


if __name__ == "__main__":
    main()
