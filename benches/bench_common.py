"""What the sandbox benchmarks share: a scratch home folder, and contenders that take turns."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

Command = Sequence[str]

OURS, OURS_IN_DOCKER = "ari-supervise", "as in Docker"
BWRAP = "--unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp"
SANDLOCK = "run -r /usr -r /lib -r /lib64 -r /bin -r /etc"


def binary() -> str:
    """The build to measure: $ARI_BINARY, or this checkout's release build."""
    default = Path(__file__).resolve().parent.parent / "target/release/ari-supervise"
    path = Path(os.environ.get("ARI_BINARY", default))
    if not path.is_file():
        sys.exit(f"{path} is missing; run `cargo build --release`, or set ARI_BINARY")
    return str(path.resolve())


def example(name: str) -> str:
    """One of the programs in examples/, built beside the binary."""
    path = Path(binary()).parent / "examples" / name
    if not path.is_file():
        sys.exit(f"{path} is missing; run `cargo build --release --bins --examples`")
    return str(path)


def peer(name: str) -> str | None:
    found = shutil.which(name)
    if found is None:
        print(f"({name} is not on PATH, so its row is left out)")
    return found


def sandboxes(home: Path, secret: Path | None = None) -> dict[str, list[str]]:
    """What goes before a command in each contender, so that it may write in the current folder.

    With `secret`, the peers that can are told to hide that file. We need no telling.
    """
    run = [binary(), "run", "--read", str(home / "given"), "--"]
    (home / "given").mkdir(exist_ok=True)
    found = {"bare": [], OURS: run, OURS_IN_DOCKER: [example("as_host"), "docker", *run]}
    if bwrap := peer("bwrap"):
        mask = ["--ro-bind", os.devnull, str(secret)] if secret else []
        found["bubblewrap"] = [bwrap, *BWRAP.split(), "--bind", str(home), str(home), *mask]
    if sandlock := peer("sandlock"):
        rules = ["-r", "/proc", "-w", os.devnull, "-w", "/tmp", "-w", str(home), *(["--fs-deny", str(secret)] if secret else [])]
        found["sandlock"] = [sandlock, *SANDLOCK.split(), *rules, "--"]
    if nono := peer("nono"):
        reads = ["--read", "/usr", "--read", str(home / "given"), "--read-file", str(home / ".gitconfig")]
        cache = ["--allow", str(home / ".cache")] if (home / ".cache").is_dir() else []
        found["nono"] = [nono, "run", "--silent", "--allow-command", "npm", "--allow", ".", "--allow", "/tmp", *cache, *reads, "--"]
    if srt := peer("srt"):
        network: dict[str, list[str]] = {"allowedDomains": [], "deniedDomains": []}
        files = {"denyRead": [str(secret)] if secret else [], "allowWrite": [".", "/tmp", str(home / ".cache")], "denyWrite": []}
        (home / "srt.json").write_text(json.dumps({"network": network, "filesystem": files}))
        found["srt"] = [srt, "--settings", str(home / "srt.json"), "--"]
    return found


def record(title: str, unit: str, figures: Mapping[str, float]) -> None:
    """Adds a row to the table of bench_peers.py, if that started this benchmark."""
    if path := os.environ.get("BENCH_ROWS"):
        with open(path, "a") as rows:
            print(json.dumps({"title": title, "unit": unit, "figures": dict(figures)}), file=rows)


@contextmanager
def scratch_home(root_too: bool = False) -> Iterator[Path]:
    """An empty home folder on the disk, with this process's HOME pointing at it."""
    if os.geteuid() == 0 and not root_too:
        sys.exit("run this as an ordinary user")
    with tempfile.TemporaryDirectory(prefix="ari-bench-", dir="/var/tmp") as folder:
        os.environ.update(HOME=folder, NONO_NO_UPDATE_CHECK="1")
        os.environ.pop("ARI_HOME", None)
        Path(folder, ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n")
        yield Path(folder)


def shell(script: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def timed(command: Command) -> float:
    """Seconds from spawn to exit, in the current folder."""
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    began = time.perf_counter()
    process = os.posix_spawnp(command[0], list(command), os.environ, file_actions=quiet)
    status = os.waitpid(process, 0)[1]
    elapsed = time.perf_counter() - began
    if status != 0:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), list(command))
    return elapsed


def race(
    title: str,
    contenders: Mapping[str, Command],
    rounds: int,
    prepare: Callable[[], None] = lambda: None,
    measure: Callable[[Command], float] = timed,
) -> None:
    """Print each contender's median, and its ratio to the first. A peer that fails is left out."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    names = list(contenders)
    for turn in range(rounds):
        # Rotated, so that nobody always runs in the wake of the same neighbour.
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            if name not in times:
                continue
            prepare()
            try:
                times[name].append(measure(contenders[name]))
            except subprocess.CalledProcessError as error:
                if name in (names[0], OURS, OURS_IN_DOCKER):
                    raise
                print(f"({name} exits with {error.returncode} here, so it is left out)")
                del times[name]
    medians = {name: statistics.median(taken) for name, taken in times.items()}
    print(f"\n{title} (median of {rounds})")
    for name, median in medians.items():
        print(f"  {name:42} {median * 1000:9.2f} ms {median / medians[names[0]]:6.2f}x")
    record(title, "ms", {name: median * 1000 for name, median in medians.items()})
