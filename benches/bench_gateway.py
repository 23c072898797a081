#!/usr/bin/env python3
"""The gateway's rates, latency and memory, with the load generator on the same machine.

    cargo build --release --bins --example gateway_load && benches/bench_gateway.py

Exits 1 if a target is missed. Needs 500 MB in /var/tmp.
"""

import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from bench_common import binary, scratch_home, timed

CONFIG = """
[gateway]
requests_per_minute = 1_000_000_000
messages_per_minute = 1_000_000_000
[tools.true]
command = ["/bin/true"]
tier = "WRITE"
"""
MESSAGE = "Please summarise yesterday's build failures and list the tests that need another look."
ROUNDS = 5
MESSAGES_A_ROUND = 200_000


@dataclass
class Figures:
    rate: float
    median_ms: float
    p99_ms: float
    cpu_us: float


class Gateway:
    def __init__(self, program: str, home: Path) -> None:
        self.generator = Path(program).parent / "examples/gateway_load"
        self.process = subprocess.Popen(
            [program, "serve", "--port", "0"], stdout=subprocess.PIPE, text=True
        )
        assert self.process.stdout is not None
        self.port = self.process.stdout.readline().split(":")[1].strip()
        self.token = (home / ".ari/token").read_text().strip()

    def megabytes(self) -> float:
        """Resident, in the server and its fork server together; shared pages count twice."""
        pid = str(self.process.pid)
        processes = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        pages = sum(
            int(Path(f"/proc/{each}/statm").read_text().split()[1])
            for each in processes
        )
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    def cpu_seconds(self) -> float:
        fields = (
            Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        )
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def load(self, route: str, body: str, connections: int, requests: int) -> Figures:
        head = f"{route} HTTP/1.1\r\nHost: 127.0.0.1\r\nX-ARI-Key: {self.token}\r\n"
        request = f"{head}Content-Length: {len(body)}\r\n\r\n{body}"
        before = self.cpu_seconds()
        command = [str(self.generator), self.port, str(connections), str(requests)]
        rate, median, p99 = map(
            float, subprocess.check_output(command, input=request.encode()).split()
        )
        return Figures(
            rate, median, p99, (self.cpu_seconds() - before) / requests * 1e6
        )


def summarise(name: str, rounds: list[Figures]) -> Figures:
    middle = sorted(rounds, key=lambda figures: figures.rate)[len(rounds) // 2]
    print(
        f"{name:14} {middle.rate:8.0f} a second   median {middle.median_ms:5.2f} ms   "
        f"p99 {middle.p99_ms:5.2f} ms   {middle.cpu_us:5.1f} us of CPU each"
    )
    return middle


def measure(program: str, gateway: Gateway) -> dict[str, bool]:
    idle = gateway.megabytes()
    calls, runs = [], []
    for _ in range(10):
        calls.append(gateway.load("POST /api/tools/true", "", 1, 20).median_ms)
        runs.append(
            statistics.median(
                timed([program, "run", "--", "/bin/true"]) for _ in range(20)
            )
            * 1000
        )
    call, run = statistics.median(calls), statistics.median(runs)
    print(f"/bin/true: {call:.2f} ms as a tool call, {run:.2f} ms through `run`")

    healths, messages, sizes = [], [], []
    for _ in range(ROUNDS):
        healths.append(gateway.load("GET /health", "", 64, MESSAGES_A_ROUND // 2))
        messages.append(
            gateway.load(
                "POST /message", json.dumps({"content": MESSAGE}), 64, MESSAGES_A_ROUND
            )
        )
        sizes.append(gateway.megabytes())
    health, message = (
        summarise("GET /health", healths),
        summarise("POST /message", messages),
    )
    print(
        f"messages run at {message.rate / health.rate:.2f} of the rate of /health, on 64 connections"
    )
    print(
        f"memory: {idle:.1f} MB idle; over a million messages",
        *(f"{size:.1f}" for size in sizes),
    )
    return {
        "messages at half the rate of /health": message.rate >= health.rate / 2,
        "p99 under 10 ms": message.p99_ms < 10,
        "a tool call no slower than run": call <= run,
        "at most 20 MB idle": idle <= 20,
        "flat memory": sizes[-1] - sizes[0] < 1,
    }


def main() -> int:
    program = binary()
    with scratch_home() as home:
        for folder in (".ari", "project"):
            (home / folder).mkdir()
        (home / ".ari/config.toml").write_text(CONFIG)
        os.chdir(home / "project")
        gateway = Gateway(program, home)
        try:
            targets = measure(program, gateway)
        finally:
            gateway.process.terminate()
            gateway.process.wait()
    for target, met in targets.items():
        print("met   " if met else "MISSED", target)
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
