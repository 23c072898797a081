#!/usr/bin/env python3
"""How long the web page's routes take to answer, with a million events and 10,000 runs.

    cargo build --release --bins --example fill_audit_chain && benches/bench_ui.py

Exits 1 if a page takes over 25 ms at the median, or a search of the chain over 500 ms. Needs 500 MB in /var/tmp.
"""

import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import time
from typing import Any

from bench_common import binary, example, scratch_home
from bench_gateway import Gateway

EVENTS = 1_000_000
RUNS = 10_000
# As many as have their record kept. The others are only in the chain.
REAL_RUNS = 1_000
ROUNDS = 21
PAGE_MS = 25
SEARCH_MS = 500


def begin(gateway: Gateway, path: str, body: str | None = None) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("127.0.0.1", int(gateway.port))
    connection.request("POST" if body else "GET", path, body, {"X-ARI-Key": gateway.token})
    return connection


def get(gateway: Gateway, path: str) -> Any:
    reply = begin(gateway, path).getresponse()
    text = reply.read().decode()
    if reply.status != 200:
        sys.exit(f"{path}: {text}")
    return json.loads(text) if "json" in reply.headers["content-type"] else text


def files_of_page(gateway: Gateway) -> list[str]:
    paths = ["/ui"]
    for path in paths:
        names = re.findall(r'"(?:/ui/assets|\.)/([\w.]+)"', get(gateway, path))
        paths += sorted({f"/ui/assets/{name}" for name in names} - set(paths))
    return paths


def run_page(gateway: Gateway, run: dict[str, Any]) -> list[str]:
    one = f"/ui/runs/{run['requestId']}"
    key = get(gateway, f"{one}/diff")["changes"][0]["key"]
    span = f"from={run['firstEvent']}&before={run['lastEvent'] + 1}"
    events = f"/ui/audit?run={run['requestId']}&{span}&limit=20"
    return [one, f"{one}/diff", f"{one}/timeline", f"{one}/patch?key={key}", events]


def report(gateway: Gateway, name: str, paths: list[str], limit: int) -> bool:
    """Times all that a page asks for, one request after the other. No round is left out."""
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        for path in ["/ui/status", *paths]:
            get(gateway, path)
        times.append((time.perf_counter() - began) * 1000)
    is_met = statistics.median(times) <= limit
    verdict = "" if is_met else f"  MISSED {limit} ms"
    print(f"{name:40} {statistics.median(times):7.1f} {max(times):7.1f}{verdict}")
    return is_met


def measure(gateway: Gateway) -> bool:
    # The chain begins with this run.
    first = get(gateway, "/ui/audit?before=100&action=run_started")["events"][-1]
    began = time.perf_counter()
    oldest = get(gateway, f"/ui/runs/{first['details']['run']}")
    newest, undone = get(gateway, "/ui/runs")[1], get(gateway, "/ui/runs")[0]
    listed = get(gateway, "/ui/run-search")["ended"]
    if listed < RUNS or not undone["undone"]:
        sys.exit(f"{listed} runs are listed, and the last is {undone}")
    today = int(time.time()) // 86400
    edges = ",".join(str(day * 86400) for day in range(today - 29, today + 2))
    waiting = begin(gateway, "/api/tools/delete_file", '{"arguments": {"path": "numbers"}}')
    while not (approvals := get(gateway, "/ui/status")["approvals"]):
        if time.perf_counter() - began > 30:
            sys.exit("no call waits for approval")
    pages = {
        "approvals": [f"/ui/approvals/{approvals[0]['id']}", "/ui/decisions"],
        "runs, with the page's own files": [*files_of_page(gateway), "/ui/run-search"],
        "runs": ["/ui/run-search"],
        "runs, the last page": [f"/ui/run-search?skip={RUNS - 100}"],
        "runs, by three words": ["/ui/run-search?q=codex+shop+exit+0"],
        "runs, by a word that none has": ["/ui/run-search?q=no-such-word"],
        "a run": run_page(gateway, newest),
        "a run that was undone": run_page(gateway, undone),
        "the oldest run": run_page(gateway, oldest),
        "audit, newest": ["/ui/audit", "/ui/audit/names"],
        "audit, in the middle": [f"/ui/audit?before={EVENTS // 2}", "/ui/audit/names"],
        "audit, oldest": ["/ui/audit?before=50", "/ui/audit/names"],
        "usage, 30 days": [f"/ui/usage?edges={edges}"],
        "profiles": ["/ui/profiles", "/ui/profile?name=codex"],
        "manual": ["/ui/docs", "/ui/docs/README"],
        "manual, searched": ["/ui/docs", "/ui/doc-search?q=undo+turn"],
    }
    # All but the first read the whole chain.
    searches = {
        "search, common text": "q=telemetry",
        "search, text that is in no event": "q=No-Such-Text",
        "search, digits that are in no event": "q=0123456789abcdef",
        "search, an action that is in no event": "action=run_refused",
        "search, a tenant that is in no event": "tenant=nobody",
        "search, the oldest run": f"run={oldest['requestId']}",
        "search, two that never meet": "q=telemetry&action=run_ended",
    }
    print(f"{'ms, of ' + str(ROUNDS):40} {'median':>7} {'worst':>7}")
    met = [report(gateway, name, paths, PAGE_MS) for name, paths in pages.items()]
    waiting.close()
    for name, query in searches.items():
        met.append(report(gateway, name, [f"/ui/audit?{query}"], SEARCH_MS))
    began = time.perf_counter()
    verdict = get(gateway, "/ui/audit/verify")["details"]
    print(f"verifying, beside the page: {time.perf_counter() - began:.2f} s. {verdict}")
    return all(met)


def main() -> int:
    program = binary()
    with scratch_home() as home:
        (home / "project").mkdir()
        os.chdir(home / "project")
        fill = [example("fill_audit_chain"), str(EVENTS), str(RUNS - REAL_RUNS)]
        # In a workspace of its own, so that the later runs do not crowd out its journal.
        (home / "first").mkdir()
        subprocess.run([program, "run", "--", "sh", "-c", "seq 9 >numbers"], cwd=home / "first", check=True)
        subprocess.run(fill, env={"ARI_HOME": str(home / ".ari")}, check=True)
        for number in range(REAL_RUNS):
            write = f"seq {number} {number + 200} >numbers"
            subprocess.run([program, "run", "--quiet", "--", "sh", "-c", write], check=True)
        subprocess.run([program, "undo"], check=True)
        for enabled in ("false", "true"):
            os.environ["OBS_UI_ENABLED"] = enabled
            began = time.perf_counter()
            gateway = Gateway(program, home)
            try:
                start, idle = time.perf_counter() - began, gateway.megabytes()
                print(f"page enabled: {enabled}; start {start:.2f} s, {idle:.1f} MB idle")
                if enabled == "true":
                    met = measure(gateway)
                    print(f"{gateway.megabytes():.1f} MB afterwards; load {os.getloadavg()[0]:.1f}")
            finally:
                gateway.process.terminate()
                gateway.process.wait()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
