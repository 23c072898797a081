#!/usr/bin/env python3
"""Times a tool call straight to an MCP server and through `mcp`. Fails if that adds over 0.3 ms.

A call waits for one fdatasync, so it is timed with the state folder on this disk and in memory,
beside a bare append and fdatasync.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack

from bench_common import binary

TARGET_MS = 0.3
ROUNDS, CALLS = 20, 100
SERVER = """
import json, sys
tools = {"tools": [{"name": "read", "annotations": {"readOnlyHint": True}}]}
text = {"content": [{"type": "text", "text": "The build passed, and all 12 tests ran. " * 5}]}
for line in sys.stdin:
    request = json.loads(line)
    result = tools if request["method"] == "tools/list" else text
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
PARAMS = {"name": "read", "arguments": {"path": "logs/build.txt"}}
REQUEST = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": PARAMS}) + "\n"


def caller(stack: ExitStack, prefix: list[str], state: str) -> Callable[[], None]:
    process = subprocess.Popen(
        [*prefix, "/usr/bin/python3", "-c", SERVER],
        cwd=stack.enter_context(tempfile.TemporaryDirectory()),
        env={**os.environ, "ARI_HOME": state},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
    )
    stack.enter_context(process)

    def call() -> None:
        assert process.stdin and process.stdout
        process.stdin.write(REQUEST)
        reply = process.stdout.readline()
        assert "The build passed" in reply, reply

    return call


def syncer(stack: ExitStack, folder: str) -> Callable[[], None]:
    file = os.open(f"{folder}/probe", os.O_WRONLY | os.O_CREAT)
    stack.callback(os.close, file)

    def sync() -> None:
        os.write(file, b"x" * 1000)
        os.fdatasync(file)

    return sync


def main() -> int:
    through = [os.path.abspath(binary()), "mcp", "--"]
    with ExitStack() as stack:
        disk, memory = (
            stack.enter_context(tempfile.TemporaryDirectory(dir=parent))
            for parent in ("/var/tmp", "/dev/shm")
        )
        cases = {
            "direct": caller(stack, [], disk),
            "mcp, state in memory": caller(stack, through, memory),
            "mcp, state on disk": caller(stack, through, disk),
            "one fdatasync": syncer(stack, disk),
        }
        times: dict[str, list[float]] = {name: [] for name in cases}
        # In turns, so that a slow moment falls on all alike. The first round warms up.
        for _ in range(ROUNDS + 1):
            for name, action in cases.items():
                for _ in range(CALLS):
                    start = time.perf_counter()
                    action()
                    times[name].append((time.perf_counter() - start) * 1000)
    median = {name: statistics.median(taken[CALLS:]) for name, taken in times.items()}
    for name, taken in times.items():
        p99 = statistics.quantiles(taken[CALLS:], n=100)[98]
        print(f"{name:22} median {median[name]:6.3f} ms   p99 {p99:6.3f} ms")
    added = median["mcp, state on disk"] - median["direct"]
    apart = median["mcp, state in memory"] - median["direct"]
    print(f"added: {added:.3f} ms, or {apart:.3f} ms without the disk; the target is {TARGET_MS}")
    return int(added > TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
