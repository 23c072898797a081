#!/usr/bin/env python3
"""Installs the peers, runs the benchmarks beside them, and prints one table of ratios.

Usage: bench_peers.py [FOLDER], on Debian or Ubuntu with cargo and npm. But for the system's packages
the peers go in FOLDER: by default /opt/ari-peers for root, and else ~/.cache/ari-peers. The benchmarks
run as an ordinary user in a network namespace that has only loopback. $ARI_BINARY names a build to
take in place of a new one.
"""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bench_common import OURS, OURS_IN_DOCKER, Command, binary, example

HERE = Path(__file__).resolve().parent
# By a program that each brings. srt needs the last two.
PACKAGES = {"bwrap": "bubblewrap", "tinyproxy": "tinyproxy-bin", "ip": "iproute2", "rg": "ripgrep", "socat": "socat"}
CRATES = {"sandlock": ["--locked", "sandlock-cli@0.9.0"], "nono": ["nono-cli@0.81.0"]}
SRT = "@anthropic-ai/sandbox-runtime@0.0.84"
BENCHMARKS = ("bench_launch.py", "bench_proxy.py", "bench_workspace.py")
PEERS = ("bubblewrap", "sandlock", "nono", "srt", "tinyproxy")
# The capabilities are for bringing loopback up, and go before the benchmark starts.
OFFLINE = [
    *("unshare", "--user", "--map-current-user", "--net", "--keep-caps", "sh", "-ec"),
    *('ip link set lo up; exec setpriv --inh-caps=-all --ambient-caps=-all "$@"', "-"),
]


def call(command: Command) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)


def install(folder: Path) -> None:
    if missing := [package for program, package in PACKAGES.items() if not shutil.which(program)]:
        as_root = ["sudo"] if os.geteuid() else []
        call([*as_root, "apt-get", "update", "-qq"])
        call([*as_root, "apt-get", "install", "-qq", "-y", "--no-install-recommends", *missing])
    for program, crate in CRATES.items():
        if not (folder / "bin" / program).exists():
            call(["cargo", "install", "--root", str(folder), *crate])
    call(["npm", "install", "--prefix", str(folder), "--silent", "--no-audit", "--no-fund", SRT])
    if "ARI_BINARY" not in os.environ:
        call(["cargo", "build", "--manifest-path", str(HERE.parent / "Cargo.toml"), "--release", "--bins", "--examples"])


def measure(peers: Path, stage: Path) -> list[str]:
    """Works on copies, since an ordinary account may be unable to read the checkout."""
    (stage / "examples").mkdir()
    for name in ("as_host", "fill_audit_chain", "proxy_load"):
        shutil.copy(example(name), stage / "examples")
    for script in ("bench_common.py", *BENCHMARKS):
        shutil.copy(HERE / script, stage)
    account = []
    if os.geteuid() == 0:
        user = pwd.getpwnam(os.environ.get("ARI_TEST_USER", "nobody"))
        os.chown(stage, user.pw_uid, user.pw_gid)
        account = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    settings = [
        f"PATH={peers}/bin:{peers}/node_modules/.bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin",
        f"ARI_BINARY={shutil.copy(binary(), stage)}",
        f"BENCH_ROWS={stage}/rows",
        *(f"{name}={value}" for name, value in os.environ.items() if name == "ROUNDS"),
    ]
    for script in BENCHMARKS:
        call([*account, "env", "-i", "--chdir=/", *settings, *OFFLINE, "python3", str(stage / script)])
    return (stage / "rows").read_text().splitlines()


def print_table(rows: list[str]) -> None:
    """Each ratio is a cost beside the bare run's, so the lower one wins in every row."""
    columns = (OURS, OURS_IN_DOCKER, *PEERS)
    print(f"| | Bare | {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) + 1)}")
    for row in map(json.loads, rows):
        figures, is_rate = row["figures"], row["unit"].endswith("/s")
        bare = figures["bare"]
        costs = {name: bare / figure if is_rate else figure / bare for name, figure in figures.items()}
        cells = (f"{costs[name]:.{2 if costs[name] < 10 else 1}f}" if name in costs else "" for name in columns)
        print(f"| {row['title']} | {bare:,.{0 if bare > 10 else 3}f} {row['unit']} | {' | '.join(cells)} |")


def main() -> None:
    os.umask(0o022)
    default = "~/.cache/ari-peers" if os.geteuid() else "/opt/ari-peers"
    peers = Path(sys.argv[1] if len(sys.argv) > 1 else default).expanduser().resolve()
    install(peers)
    with tempfile.TemporaryDirectory(prefix="ari-bench-", dir="/var/tmp") as stage:
        print_table(measure(peers, Path(stage)))


if __name__ == "__main__":
    main()
