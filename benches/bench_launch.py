#!/usr/bin/env python3
"""How long `run -- /bin/true` takes beside the peers on PATH, and what an idle run holds.

With --short, or as root, only the plain launches are timed.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from bench_common import (
    BWRAP,
    OURS,
    OURS_IN_DOCKER,
    SANDLOCK,
    Command,
    binary,
    example,
    race,
    sandboxes,
    scratch_home,
    shell,
)
from bench_targets import LAUNCH, LAUNCH_AS_ROOT, LAUNCH_WITH_SECRET

ROUNDS = int(os.environ.get("LAUNCHES", "31"))
PROJECT = """git init -q; mkdir src; for n in $(seq 20); do echo $n > src/$n.c; done
git add -A; git commit -qm start"""
USED_HOME = """mkdir -p .rustup .nvm .local/bin .cargo/bin .cargo/registry .npm .cache/pip .ssh"""


def resident(process: str) -> int:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS:"))


def idle_memory(run: Command) -> None:
    with subprocess.Popen([*run, "cat"], stdin=subprocess.PIPE) as idle:
        time.sleep(2)
        keeper = Path(f"/proc/{idle.pid}/task/{idle.pid}/children").read_text().split()[0]
        sizes = [resident(str(idle.pid)), resident(keeper)]
    print(f"\nResident when idle: supervisor {sizes[0]} kB + keeper {sizes[1]} kB = {sum(sizes)} kB")


def launches(home: Path, secret: Path | None = None) -> dict[str, Command]:
    """With the plainest command line of each."""
    run, prefixes = [binary(), "run", "--"], sandboxes(home, secret)
    prefixes[OURS] = run
    prefixes[OURS_IN_DOCKER] = [example("as_host"), "docker", *run]
    prefixes["as on Ubuntu"] = [example("as_host"), "no-capabilities", *run]
    prefixes["through as_host alone"] = [example("as_host"), "namespaces", *run]
    for name, flags in {"bubblewrap": BWRAP, "sandlock": f"{SANDLOCK} -w . --"}.items():
        if name in prefixes and not secret:
            prefixes[name][1:] = flags.split()
    return {name: [*prefix, "/bin/true"] for name, prefix in prefixes.items()}


def main() -> None:
    with scratch_home(root_too=True) as home:
        shell(PROJECT, home / "project")
        os.chdir(home / "project")
        if os.geteuid() == 0:
            race(LAUNCH_AS_ROOT, launches(home), ROUNDS)
            return
        race(LAUNCH, launches(home), ROUNDS)
        secret = home / "project/.env"
        secret.write_text("KEY=secret\n")
        race(LAUNCH_WITH_SECRET, launches(home, secret), ROUNDS)
        secret.unlink()
        if "--short" in sys.argv:
            return
        idle_memory([binary(), "run", "--"])
        environment = {**os.environ, "ARI_HOME": str(home / ".ari")}
        subprocess.run([example("fill_audit_chain"), "1000000"], check=True, env=environment)
        shell(USED_HOME, home)
        os.sync()
        race("Launch with 4 toolchains, 3 caches and a million events", launches(home), ROUNDS)


if __name__ == "__main__":
    main()
