"""Serves the packages in a folder to cargo, npm, pip and uv, on loopback, until stdin closes."""

import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

pages: dict[str, tuple[str, bytes]] = {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        kind, body = pages.get(self.path, ("text/plain", b""))
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "max-age=3600")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass


def publish(path: str, document: object) -> None:
    pages[path] = ("application/json", json.dumps(document).encode())


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
origin = f"http://127.0.0.1:{server.server_port}"
publish("/cargo/config.json", {"dl": origin + "/{crate}-{version}.crate"})
for file in filter(Path.is_file, Path(sys.argv[1]).iterdir()):
    content = file.read_bytes()
    pages[f"/{file.name}"] = ("application/octet-stream", content)
    name, version = file.stem.rsplit("-", 1)
    if file.suffix == ".crate":
        checksum = hashlib.sha256(content).hexdigest()
        entry = {"name": name, "vers": version, "deps": [], "features": {}, "cksum": checksum}
        publish(f"/cargo/{name[:2]}/{name[2:4]}/{name}", entry)
    elif file.suffix == ".tgz":
        source = {"tarball": f"{origin}/{file.name}", "shasum": hashlib.sha1(content).hexdigest()}
        versions = {version: {"name": name, "version": version, "dist": source}}
        publish(f"/npm/{name}", {"name": name, "versions": versions})
    else:
        link = f'<a href="/{file.name}">{file.name}</a>'
        pages[f"/simple/{file.name.split('-')[0]}/"] = ("text/html", link.encode())

threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", origin, sep="\n", flush=True)
sys.stdin.read()
