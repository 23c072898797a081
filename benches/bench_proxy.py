#!/usr/bin/env python3
"""Measures the egress proxy beside a direct connection, tinyproxy, nono and srt.

Usage: benches/bench_proxy.py [NAME...]

Peers are taken from PATH, and left out if missing. Everything runs in a network namespace that has
only loopback. Each figure is the median of three rounds. The name `secret` picks only the comparison of a
host that gets a secret with the same host through a plain tunnel.
"""

import json
import os
import resource
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench_common import OURS, OURS_IN_DOCKER, binary, example, record

ARI, AS_HOST, LOAD = binary(), example("as_host"), example("proxy_load")
ADDRESS = "198.51.100.1"  # on this namespace's loopback; some proxies refuse 127.0.0.1
TINYPROXY_PORT = 8888
ROUNDS = 3
COLUMNS = {"connections": ("New connections", "/s"), "bulk": ("Bulk", "MB/s"), "chunks": ("A streamed chunk", "ms")}


@dataclass
class Contender:
    name: str
    prefix: list[str]
    daemon: "subprocess.Popen[bytes] | None" = None

    def measure(self, kind: str) -> tuple[float, float]:
        """Returns the client's figure and, for `many`, the proxy's peak memory in MB."""
        client = subprocess.Popen([*self.prefix, "./load", kind], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        peak = 0.0
        while kind == "many" and client.poll() is None:
            peak = max(peak, peak_megabytes((self.daemon or client).pid))
            time.sleep(0.02)
        output, errors = client.communicate()
        if client.returncode != 0:
            print(f"{self.name}, {kind}: {errors.decode()}", file=sys.stderr)
            return float("nan"), peak
        return float(output.split()[-1]), peak


def peak_megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def start_tinyproxy() -> "subprocess.Popen[bytes]":
    Path("tinyproxy.conf").write_text(f"Port {TINYPROXY_PORT}\nListen 127.0.0.1\nMaxClients 2000\nLogLevel Critical\n")
    daemon = subprocess.Popen(["tinyproxy", "-d", "-c", "tinyproxy.conf"], stdout=subprocess.DEVNULL)
    while daemon.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", TINYPROXY_PORT)) == 0:
                break
        time.sleep(0.01)
    return daemon


def contenders() -> list[Contender]:
    ours = [ARI, "run", "--quiet", "--allow-host", "bench.test", "--"]
    found = [
        Contender("bare", []),
        Contender(OURS, ours),
        Contender("transparent", [*ours, "env", "-u", "https_proxy"]),
        Contender(OURS_IN_DOCKER, [AS_HOST, "docker", *ours]),
        Contender("both", [AS_HOST, "docker", *ours, "env", "-u", "https_proxy"]),
    ]
    if shutil.which("tinyproxy"):
        found.append(Contender("tinyproxy", ["env", f"https_proxy=127.0.0.1:{TINYPROXY_PORT}"], start_tinyproxy()))
    if shutil.which("nono"):
        found.append(Contender("nono", ["nono", "run", "--silent", "--allow-cwd", "--allow-domain", "bench.test", "--"]))
    if shutil.which("srt"):
        network = {"allowedDomains": ["bench.test", ADDRESS], "deniedDomains": []}
        files: dict[str, list[str]] = {"denyRead": [], "allowWrite": [], "denyWrite": []}
        Path("srt.json").write_text(json.dumps({"network": network, "filesystem": files}))
        found.append(Contender("srt", ["srt", "--settings", "srt.json"]))
    return found


def report(field: list[Contender]) -> None:
    print(f"{'':18}" + "".join(f"{title:>15}" for title in [*COLUMNS, "of 1,000", "peak MB"]))
    rounds = [{(c.name, kind): c.measure(kind)[0] for kind in COLUMNS for c in field} for _ in range(ROUNDS)]
    medians = {key: statistics.median(one[key] for one in rounds) for key in rounds[0]}
    for kind, (title, unit) in COLUMNS.items():
        record(f"{title} through the proxy", unit, {c.name: medians[c.name, kind] for c in field})
    for contender in field:
        figures = [medians[contender.name, kind] for kind in COLUMNS]
        figures += contender.measure("many")
        print(f"{contender.name:18}" + "".join(f"{x:15.{3 if x < 1 else 0}f}" for x in figures))
    upstream = f"--upstream=openai=http://{ADDRESS}:443"
    route = Contender("route", ["env", "OPENAI_API_KEY=not-a-real-key", ARI, "run", "--quiet", upstream, "--"])
    print(f"{'model route':48}{route.measure('model-chunks')[0]:15.3f}")


def report_secret() -> None:
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    site = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:bench.test"
    for name, more in (("ca", ""), ("site", site)):
        command = f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        subprocess.run(command.split(), cwd="..", check=True, capture_output=True)
    outside = ["env", f"SSL_CERT_FILE={Path('../ca.pem').resolve()}", "TOKEN=not-a-real-token-0123456789"]
    field = [
        Contender("bare", outside),
        Contender("tunnel", [*outside, ARI, "run", "--quiet", "--allow-host", "bench.test", "--"]),
        Contender("with a secret", [*outside, ARI, "run", "--quiet", "--secret", "TOKEN=bench.test", "--"]),
    ]
    kinds = ("tls-requests", "tls-bulk")
    rounds = [{(c.name, kind): c.measure(kind)[0] for kind in kinds for c in field} for _ in range(ROUNDS)]
    print(f"{'HTTPS':18}{'request, ms':>15}{'bulk, MB/s':>15}")
    for contender in field:
        request, bulk = (statistics.median(one[contender.name, kind] for one in rounds) for kind in kinds)
        print(f"{contender.name:18}{request:15.3f}{bulk:15.0f}")


def bench(names: list[str], folder: Path) -> None:
    for name in ("home", "work"):
        (folder / name).mkdir()
    os.chdir(folder / "work")
    shutil.copy(LOAD, "load")
    kept = {name: os.environ[name] for name in ("PATH", "BENCH_ROWS") if name in os.environ}
    os.environ.clear()
    os.environ.update(kept, HOME=str(folder / "home"), NONO_NO_UPDATE_CHECK="1")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} bench.test\n")
    for step in ("ip link set lo up", f"ip address add {ADDRESS}/32 dev lo", "mount --bind ../hosts /etc/hosts"):
        subprocess.run(step.split(), check=True)
    server = subprocess.Popen(["./load", "serve"], stdout=subprocess.PIPE)
    field = contenders()
    try:
        assert server.stdout and server.stdout.readline()
        if names != ["secret"]:
            report([contender for contender in field if not names or contender.name in names])
        if not names or "secret" in names:
            report_secret()
    finally:
        for process in [server, *(contender.daemon for contender in field if contender.daemon)]:
            process.kill()


def main() -> None:
    if sys.argv[1:2] != ["--isolated"]:
        os.execvp("unshare", ["unshare", "-rnm", sys.executable, __file__, "--isolated", *sys.argv[1:]])
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        bench(sys.argv[2:], Path(folder))


if __name__ == "__main__":
    main()
