#!/usr/bin/env python3
"""Runs CPython's own file, process and socket tests outside the sandbox and inside, and compares.

Usage: sudo compare_cpython.py [MODULE...]. Needs /usr/bin/python3 with its test package (Debian:
libpython3.11-testsuite), unshare, setpriv and ip. Root only makes a network namespace that has
nothing but loopback; the tests run there as ARI_TEST_USER, or else the first ordinary account.
ARI_TEST_HOST=docker or no-capabilities runs both sides through the as_host example.
"""

import fnmatch
import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from bench_common import Command, binary

MODULES = ["test_os", "test_shutil", "test_tempfile", "test_pathlib", "test_subprocess", "test_socket"]
# CPython's own runner can report each test only by swapping stderr, which test_socket breaks.
RUNNER = """
import importlib, json, sys, unittest
from test import support

module, report = importlib.import_module("test." + sys.argv[1]), sys.argv[2]
# A network namespace does not contain virtual-machine sockets.
vars(module).pop("ThreadedVSOCKSocketStreamTest", None)
# Without namespaces no datagram arrives, and these would wait for one for ever.
for name in [name for name in vars(module) if "UDP" in name and "Test" in name] if sys.argv[3] else []:
    delattr(module, name)
support.use_resources, support.verbose, results = [], 0, {}

class Result(unittest.TestResult):
    def startTest(self, test):
        results[test.id()] = ["passed", ""]

result = Result()
unittest.defaultTestLoader.loadTestsFromModule(module).run(result)
for outcome in ["skipped", "failures", "errors"]:
    for test, message in getattr(result, outcome):
        results[getattr(test, "test_case", test).id()] = [outcome, message]
with open(report, "w") as file:
    json.dump(results, file)
"""
HAS_NAMESPACES = os.environ.get("ARI_TEST_HOST", "namespaces") == "namespaces"
ON_LOOPBACK = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "-"]


class Explanation(NamedTuple):
    tests: str
    # Part of the message that the test must end with inside, so that a new fault cannot hide here.
    message: str
    guarantee: str
    reason: str


EXPLANATIONS: list[Explanation] = [
    Explanation("test_os.Pep383Tests.test_listdir", "Errno 13", "files", "/ cannot be listed"),
    Explanation(
        "test_subprocess.POSIXProcessTestCase.test_user",
        "Errno 22",
        "processes",
        "the user namespace has one user, so becoming another gives EINVAL in place of EPERM",
    ),
    Explanation(
        "test_subprocess.POSIXProcessTestCase.test_group",
        "Errno 22",
        "processes",
        "the same for groups",
    ),
]


class Result(NamedTuple):
    outcome: str
    message: str


def ordinary_account() -> pwd.struct_passwd:
    first = next((one.pw_name for one in pwd.getpwall() if 1000 <= one.pw_uid < 60000), "nobody")
    return pwd.getpwnam(os.environ.get("ARI_TEST_USER", first))


def run_module(module: str, stage: Path, prefix: Command) -> dict[str, Result]:
    """The working folder and the temporary one are both in the workspace, to be supervised."""
    account = ordinary_account()
    home = Path(tempfile.mkdtemp(dir=stage))
    workspace = home / "project"
    (workspace / "tmp").mkdir(parents=True)
    for folder in (home, workspace, workspace / "tmp"):
        os.chown(folder, account.pw_uid, account.pw_gid)
    report = workspace / "report.json"
    user = ["setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"]
    tests = ["env", f"TMPDIR={workspace}/tmp", "/usr/bin/python3", "-c", RUNNER, module, str(report)]
    tests.append("" if HAS_NAMESPACES else "no UDP")
    finished = subprocess.run(
        [*ON_LOOPBACK, *user, *prefix, *tests],
        cwd=workspace,
        env={"HOME": str(home), "PATH": "/usr/bin:/bin:/usr/sbin:/sbin", "LANG": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=900,
        check=False,
    )
    if not report.exists():
        sys.exit(f"{module} gave no results:\n{finished.stdout.decode(errors='replace')[-4000:]}")
    results = json.loads(report.read_text())
    return {test.removeprefix("test."): Result(*result) for test, result in results.items()}


def explanation_of(test: str, inside: Result) -> Explanation | None:
    fitting = (one for one in EXPLANATIONS if fnmatch.fnmatchcase(test, one.tests))
    return next((one for one in fitting if one.message in inside.message), None)


def compare(module: str, outside: dict[str, Result], inside: dict[str, Result]) -> int:
    """Prints the differences, and returns how many have no explanation."""
    explained: Counter[Explanation] = Counter()
    unexplained = []
    for test in sorted(outside.keys() | inside.keys()):
        before, after = (side.get(test, Result("not run", "")) for side in (outside, inside))
        if before.outcome == after.outcome:
            continue
        if explanation := explanation_of(test, after):
            explained[explanation] += 1
        else:
            unexplained.append(f"{test}: {before.outcome} -> {after.outcome}\n{after.message[-600:]}")
    passed = [sum(one.outcome == "passed" for one in side.values()) for side in (outside, inside)]
    print(f"{module}: {len(outside)} tests, {passed[0]} pass outside, {passed[1]} inside")
    for explanation, count in explained.items():
        print(f"  {count} x {explanation.tests} ({explanation.guarantee}): {explanation.reason}")
    for difference in unexplained:
        print(f"  UNEXPLAINED {difference}")
    sys.stdout.flush()
    return len(unexplained)


def main() -> None:
    if os.geteuid() != 0:
        sys.exit("run this as root, which can make the network namespace")
    with tempfile.TemporaryDirectory(prefix="ari-cpython-", dir="/var/tmp") as folder:
        stage = Path(folder)
        stage.chmod(0o755)
        # Copies, since the account may be unable to read the checkout.
        sandbox = [shutil.copy(binary(), folder), "run", "--"]
        host = []
        if kind := os.environ.get("ARI_TEST_HOST"):
            host = [shutil.copy(Path(binary()).with_name("examples") / "as_host", folder), kind]
        unexplained = 0
        for module in sys.argv[1:] or MODULES:
            outside = run_module(module, stage, host)
            unexplained += compare(module, outside, run_module(module, stage, [*host, *sandbox]))
    sys.exit(f"{unexplained} differences have no explanation" if unexplained else 0)


if __name__ == "__main__":
    main()
