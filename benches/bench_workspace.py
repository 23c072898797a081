#!/usr/bin/env python3
"""What supervised writes and the launch walk cost, beside bare runs and the peers on PATH.

Usage: bench_workspace.py [CASE...], of those in CASES. Needs tar, git, rg, npm, make and a C compiler,
and for the case `uv` that program and the wheels in $BENCH_WHEELS.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from bench_common import (
    OURS,
    Command,
    binary,
    peer,
    race,
    record,
    sandboxes,
    scratch_home,
    shell,
    timed,
)
from bench_targets import EDIT, GREP, NPM, REMOVE, RG, STATUS, TEMPORARY, UNPACK, UV

HERE = Path(__file__).resolve().parent
ROUNDS = int(os.environ.get("ROUNDS", "3"))
# Times a command from inside, so that the launch is left out.
STOPWATCH = 'a=$EPOCHREALTIME; "$@" >/dev/null && echo $a $EPOCHREALTIME'


def each_running(command: Command, home: Path, secret: Path | None = None, floor: str = "writes") -> dict[str, Command]:
    """`floor` says which calls floor.c suspends."""
    prefixes, program = sandboxes(home, secret), home / "floor"
    if not program.exists():
        subprocess.run(["cc", "-O2", "-pthread", "-o", program, HERE / "floor.c"], check=True)
    prefixes["floor"] = [str(program), floor]
    return {name: [*prefix, *command] for name, prefix in prefixes.items()}


def after_launch(command: Command) -> float:
    began, ended = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()
    return float(ended) - float(began)


def write_archive(path: Path, files: Mapping[str, str]) -> None:
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, text in files.items():
            item = tarfile.TarInfo(f"package/{name}")
            item.size = len(text)
            archive.addfile(item, io.BytesIO(text.encode()))


def in_fresh_folder(home: Path, setup: str = "true") -> Callable[[], None]:
    def enter() -> None:
        folder = Path(tempfile.mkdtemp(dir=home))
        shell(f"{setup}; sync", folder)
        os.chdir(folder)

    return enter


def small_files(home: Path) -> Path:
    archive = home / "given/files.tar"
    if not archive.exists():
        write_archive(archive, {f"{n // 100}/{n}.txt": f"file {n}\n" * 20 for n in range(10_000)})
    return archive


def each_judging(script: str, home: Path) -> dict[str, Command]:
    """With a file to hide, since only then does sandlock look at each call."""
    shell("touch .env", home / "elsewhere")
    return each_running(["sh", "-ec", script], home, home / "elsewhere/.env")


def uv(home: Path) -> None:
    program, wheels = peer("uv"), os.environ.get("BENCH_WHEELS")
    if not program or not wheels:
        return
    shutil.copytree(wheels, home / "given/wheels")
    shutil.copy(program, home / "given")
    program = str(home / "given/uv")
    script = f"""{program} venv -q --offline --python /usr/bin/python3
    {program} pip install -q --offline --no-index --find-links {home}/given/wheels django sympy botocore"""
    shell(script, home / "warm-up")
    race(UV, each_judging(script, home), ROUNDS, in_fresh_folder(home))
    # The other cases' launches would pay for a cache.
    (home / ".cache").rename(home / "used-cache")


def unpack(home: Path) -> None:
    race(UNPACK, each_judging(f"tar xf {small_files(home)}", home), ROUNDS, in_fresh_folder(home))


def edit(home: Path) -> None:
    contenders = each_judging("find package -type f -exec sed -i s/file/line/ {} +", home)
    race(EDIT, contenders, ROUNDS, in_fresh_folder(home, f"tar xf {small_files(home)}"))


def remove(home: Path) -> None:
    race(REMOVE, each_judging("rm -r package", home), ROUNDS, in_fresh_folder(home, f"tar xf {small_files(home)}"))


def temporary(home: Path) -> None:
    script = f'top=$(mktemp -d); tar xf {small_files(home)} -C "$top"; rm -r "$top"'
    race(TEMPORARY, each_judging(script, home), ROUNDS, in_fresh_folder(home))


def search(home: Path) -> None:
    project = home / "search"
    shell(f"tar xf {small_files(home)}; git init -q; git add -A; git commit -qm start; echo KEY=secret >.env; sleep 1; git status", project)
    os.chdir(project)
    tools = {GREP: ["grep", "-rc", "file 7", "package"], RG: ["rg", "-c", "file 7", "."], STATUS: ["git", "status"]}
    for title, tool in tools.items():
        contenders = each_running(["bash", "-c", STOPWATCH, "-", *tool], home, project / ".env", floor="reads")
        race(title, contenders, ROUNDS, measure=after_launch)


def undo(home: Path) -> None:
    """Beside unpacking the same files, which is the least that bringing them back could take."""
    unpacking = f"for n in 0 1 2 3 4 5 6 7 8 9; do mkdir $n; tar xf {small_files(home)} -C $n; done"
    in_fresh_folder(home)()
    figures = {"bare": timed(["sh", "-ec", unpacking]) * 1000}
    timed([binary(), "run", "--quiet", "--", "sh", "-c", "rm -r ?"])
    figures[OURS] = timed([binary(), "undo"]) * 1000
    title = "`undo` the removal of 100,000 files; bare is `tar`"
    print(f"\n{title}: {figures[OURS]:.0f} ms, bare {figures['bare']:.0f} ms")
    record(title, "ms", figures)


def install(home: Path) -> None:
    packages = [str(home / f"given/library{number}.tar") for number in range(50)]
    for number, package in enumerate(packages):
        files = {f"lib/{n // 10}/part{n}.js": f"exports.value{n} = {number};\n" * 80 for n in range(60)}
        write_archive(Path(package), files | {"package.json": json.dumps({"name": f"l{number}", "version": "1.0.0"})})
    npm = ["npm", "install", "--offline", "--silent", "--no-audit", "--no-update-notifier", "--cache", ".npm", *packages]
    race(NPM, each_running(npm, home), ROUNDS, in_fresh_folder(home, "echo {} > package.json"))


def write_c_library(project: Path) -> None:
    """60 generated units, built with -O2."""
    project.mkdir()
    for unit in range(60):
        functions = (
            f"double f{unit}_{n}(double *v, int c) {{ double s = {n}; for (int i = 0; i < c; i++) "
            f'{{ s += sin(v[i] * {n}); if (s > {unit}) printf("%f", s); }} return s; }}\n'
            for n in range(25)
        )
        text = "#include <math.h>\n#include <stdio.h>\n#include <stdlib.h>\n" + "".join(functions)
        (project / f"unit{unit}.c").write_text(text)
    (project / "Makefile").write_text(
        "CFLAGS = -O2 -fPIC -MD\nlib.so: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -shared -o $@ $^\n"
    )


def build(home: Path) -> None:
    project = home / "build"
    write_c_library(project)
    os.chdir(project)
    contenders = each_running(["make", "-s", "-j2"], home)
    race("Build 60 C files", contenders, ROUNDS, lambda: shell("rm -f *.o *.d *.so; sync", project))


def tree(home: Path) -> None:
    project = home / "tree"
    for number in range(100_000):
        folder = project / f"part{number // 2000}/module{number // 20}"
        if number % 20 == 0:
            folder.mkdir(parents=True)
        (folder / f"file{number}.txt").write_text(f"line {number % 100}\n" * 30)
    shell("git init -q; git add -A; git -c gc.auto=0 commit -qm start; sync", project)
    os.chdir(project)
    (project / ".env").write_text("KEY=secret\n")
    launches = each_running(["/bin/true"], home, project / ".env") | {"bare": ["find", ".", "-name", ".env"]}
    race("Launch among 100,000 files; bare is `find`", launches, ROUNDS * 2)
    for share, pattern in {"10,000": "file*0.txt", "50,000": "file*[0-4].txt"}.items():
        (home / "hiding.toml").write_text(f"[files]\nhide = ['{pattern}']\n")
        hiding = [binary(), "run", "--profile", str(home / "hiding.toml"), "--", "/bin/true"]
        race(f"Launch there with {share} files to hide", {"bare": launches["bare"], OURS: hiding}, 1)


# Those that remove files come last, since ext4 is slow to reuse their inodes for some seconds.
CASES = {case.__name__: case for case in (uv, unpack, search, install, build, tree, edit, remove, temporary, undo)}


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(CASES):
        sys.exit(f"no such case: {', '.join(unknown)}; there are {', '.join(CASES)}")
    with scratch_home() as home:
        for name, case in CASES.items():
            if name in sys.argv[1:] or len(sys.argv) == 1:
                case(home)
        os.chdir("/")


if __name__ == "__main__":
    main()
