#!/usr/bin/env python3
"""What supervised writes and the launch walk cost, beside bare runs and the peers on PATH.

Usage: bench_workspace.py [unpack] [install] [build] [tree]. Needs tar, git, rg, npm, make and a C compiler.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from bench_common import OURS, Command, binary, race, sandboxes, scratch_home, shell

ROUNDS = int(os.environ.get("ROUNDS", "3"))
# Times a command from inside, so that the launch is left out.
STOPWATCH = 'a=$EPOCHREALTIME; "$@" >/dev/null && echo $a $EPOCHREALTIME'


def each_running(command: Command, home: Path, secret: Path | None = None) -> dict[str, Command]:
    return {name: [*prefix, *command] for name, prefix in sandboxes(home, secret).items()}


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


def unpack(home: Path) -> None:
    archive, secret = home / "given/files.tar", home / "elsewhere/.env"
    write_archive(archive, {f"{n // 100}/{n}.txt": f"file {n}\n" * 20 for n in range(10_000)})
    shell("touch .env", secret.parent)
    contenders = each_running(["tar", "xf", str(archive)], home, secret)
    race("Unpack 10,000 small files", contenders, ROUNDS, in_fresh_folder(home))


def install(home: Path) -> None:
    packages = [str(home / f"given/library{number}.tar") for number in range(50)]
    for number, package in enumerate(packages):
        files = {f"lib/{n // 10}/part{n}.js": f"exports.value{n} = {number};\n" * 80 for n in range(60)}
        write_archive(Path(package), files | {"package.json": json.dumps({"name": f"l{number}", "version": "1.0.0"})})
    npm = ["npm", "install", "--offline", "--silent", "--no-audit", "--no-update-notifier", "--cache", ".npm", *packages]
    race("npm install, 50 packages", each_running(npm, home), ROUNDS, in_fresh_folder(home, "echo {} > package.json"))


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
    shell("git init -q; git add -A; git -c gc.auto=0 commit -qm start; sleep 1; git status; sync", project)
    os.chdir(project)
    (project / ".env").write_text("KEY=secret\n")
    launches = each_running(["/bin/true"], home, project / ".env") | {"bare": ["find", ".", "-name", ".env"]}
    race("Launch among 100,000 files; bare is `find`", launches, ROUNDS * 2)
    for name, tool in {"git status": ["git", "status"], "rg": ["rg", "-c", "line 7", "."]}.items():
        contenders = each_running(["bash", "-c", STOPWATCH, "-", *tool], home, project / ".env")
        race(f"`{name}` there, after launch", contenders, ROUNDS, measure=after_launch)
    for share, pattern in {"10,000": "file*0.txt", "50,000": "file*[0-4].txt"}.items():
        (home / "hiding.toml").write_text(f"[files]\nhide = ['{pattern}']\n")
        hiding = [binary(), "run", "--profile", str(home / "hiding.toml"), "--", "/bin/true"]
        race(f"Launch there with {share} files to hide", {"bare": launches["bare"], OURS: hiding}, 1)


def main() -> None:
    with scratch_home() as home:
        for case in (unpack, install, build, tree):
            if case.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                case(home)
        os.chdir("/")


if __name__ == "__main__":
    main()
