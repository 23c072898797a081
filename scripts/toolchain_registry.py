"""A registry on loopback with two made-up packages, `alpha` and `beta`, for each ecosystem.

    scripts/toolchain_registry.py FOLDER

also serves the real crates, npm packages and wheels in FOLDER, until its stdin closes.
"""

import base64
import hashlib
import io
import json
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

# Debian's copies of Maven's plugins.
MAVEN_PLUGINS = Path("/usr/share/maven-repo")


def tarball(files: dict[str, str], compression: str = "gz") -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=f"w:{compression}") as archive:  # type: ignore[call-overload]
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return out.getvalue()


def zipped(files: dict[str, str]) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return out.getvalue()


def sha(kind: str, content: bytes) -> str:
    return hashlib.new(kind, content).hexdigest()


class Registry:
    """Serves `pages`, and the files in `folder`, while `is_up`."""

    def __init__(self, folder: Path) -> None:
        self.pages: dict[str, bytes] = {}
        self.is_up = True
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                path = unquote(urlsplit(self.path).path)
                body = registry.pages.get(path) or registry.file(folder, path)
                self.send_response(503 if not registry.is_up else 200 if body else 404)
                body = body if registry.is_up else b""
                kind = "application/json" if body.startswith(b"{") else "application/octet-stream"
                self.send_header("Content-Type", "text/html" if body.startswith(b"<a") else kind)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Cache-Control", "max-age=3600")
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, *_: object) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = server.server_port
        self.origin = f"http://127.0.0.1:{self.port}"
        self.conda_packages: dict[str, object] = {}
        self.php_packages: dict[str, object] = {}
        ecosystems = [self.npm, self.pypi, self.conda, self.cargo, self.go, self.maven]
        for name in ["alpha", "beta"]:
            for publish in [*ecosystems, self.nuget, self.php]:
                publish(name)
        # Maven 3.8 adds this to every plugin that does not name it, and Debian lacks it.
        self.add(
            "/maven/org/codehaus/plexus/plexus-utils/1.1/plexus-utils-1.1.jar", zipped({"a": ""})
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()

    @staticmethod
    def file(folder: Path, path: str) -> bytes:
        found = folder / path.lstrip("/")
        if path.startswith("/maven/"):
            found = MAVEN_PLUGINS / path.removeprefix("/maven/")
        return found.read_bytes() if ".." not in found.parts and found.is_file() else b""

    def add(self, path: str, content: object) -> str:
        if not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.pages[path] = content
        return self.origin + path

    def npm(self, name: str) -> None:
        about = {"name": name, "version": "1.0.0"}
        code = f"module.exports = '{name}'"
        content = tarball({"package/package.json": json.dumps(about), "package/index.js": code})
        self.add_npm_package(name, "1.0.0", content)

    def add_npm_package(self, name: str, version: str, content: bytes) -> None:
        dist = {
            "tarball": self.add(f"/npm/{name}/-/{name}-{version}.tgz", content),
            "shasum": sha("sha1", content),
            "integrity": "sha512-" + base64.b64encode(hashlib.sha512(content).digest()).decode(),
        }
        about = {"name": name, "version": version, "dist": dist}
        index = {"versions": {version: about}, "dist-tags": {"latest": version}}
        self.add(f"/npm/{name}", index | {"name": name, "time": {version: "2020-01-01T00:00:00Z"}})

    def pypi(self, name: str) -> None:
        about, wheel = f"{name}-1.0.dist-info", f"{name}-1.0-py3-none-any.whl"
        files = {
            f"{name}.py": f"def main():\n    print('{name}')\n",
            f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{about}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        }
        record = "".join(f"{path},,\n" for path in [*files, f"{about}/RECORD"])
        self.add_wheel(wheel, zipped(files | {f"{about}/RECORD": record}))

    def add_wheel(self, wheel: str, content: bytes) -> None:
        url = f"{self.add(f'/{wheel}', content)}#sha256={sha('sha256', content)}"
        self.add(f"/simple/{wheel.split('-')[0]}/", f'<a href="{url}">{wheel}</a>')

    def conda(self, name: str) -> None:
        about = {"name": name, "version": "1.0", "build": "0", "build_number": 0, "depends": []}
        about |= {"subdir": "noarch", "noarch": "generic"}
        files = {"info/index.json": json.dumps(about), "info/files": f"share/{name}\n"}
        content = tarball(files | {f"share/{name}": name}, "bz2")
        self.add(f"/conda/noarch/{name}-1.0-0.tar.bz2", content)
        digests = {"md5": sha("md5", content), "sha256": sha("sha256", content)}
        self.conda_packages[f"{name}-1.0-0.tar.bz2"] = about | digests | {"size": len(content)}
        self.add("/conda/noarch/repodata.json", {"packages": self.conda_packages})
        for platform in ["linux-64", "linux-aarch64"]:
            self.add(f"/conda/{platform}/repodata.json", {"packages": {}})

    def cargo(self, name: str) -> None:
        manifest = f"[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n"
        code = f'pub const NAME: &str = "{name}";'
        content = tarball({f"{name}-1.0.0/Cargo.toml": manifest, f"{name}-1.0.0/src/lib.rs": code})
        self.add_crate(name, "1.0.0", content)

    def add_crate(self, name: str, version: str, content: bytes) -> None:
        self.add(f"/{name}.crate", content)
        self.add("/cargo/config.json", {"dl": self.origin + "/{crate}.crate"})
        entry = {"name": name, "vers": version, "deps": [], "features": {}}
        self.add(f"/cargo/{name[:2]}/{name[2:4]}/{name}", entry | {"cksum": sha("sha256", content)})

    def go(self, name: str) -> None:
        module = f"example.test/{name}"
        files = {"go.mod": f"module {module}\n", "a.go": f'package {name}\nconst Name = "{name}"\n'}
        content = zipped({f"{module}@v1.0.0/{path}": text for path, text in files.items()})
        self.add(f"/go/{module}/@v/list", "v1.0.0\n")
        self.add(f"/go/{module}/@v/v1.0.0.info", {"Version": "v1.0.0"})
        self.add(f"/go/{module}/@v/v1.0.0.mod", files["go.mod"])
        self.add(f"/go/{module}/@v/v1.0.0.zip", content)

    def maven(self, name: str) -> None:
        ids = f"<groupId>test</groupId><artifactId>{name}</artifactId><version>1.0</version>"
        start = f"/maven/test/{name}/1.0/{name}-1.0"
        self.add(f"{start}.pom", f"<project><modelVersion>4.0.0</modelVersion>{ids}</project>")
        self.add(f"{start}.jar", zipped({f"{name}.txt": name}))

    def nuget(self, name: str) -> None:
        about = f"<id>{name}</id><version>1.0.0</version><authors>a</authors>"
        about = f"<package><metadata>{about}<description>a</description></metadata></package>"
        content = zipped({f"{name}.nuspec": about, "lib/netstandard2.0/_._": ""})
        self.add(f"/nuget/{name}/1.0.0/{name}.1.0.0.nupkg", content)
        self.add(f"/nuget/{name}/index.json", {"versions": ["1.0.0"]})
        base = {"@id": f"{self.origin}/nuget/", "@type": "PackageBaseAddress/3.0.0"}
        self.add("/nuget/index.json", {"version": "3.0.0", "resources": [base]})

    def php(self, name: str) -> None:
        content = zipped({f"{name}/a.php": f"<?php const {name.upper()} = '{name}';"})
        dist = {"type": "zip", "url": self.add(f"/php/{name}.zip", content)}
        about = {"name": f"test/{name}", "version": "1.0.0", "autoload": {"files": ["a.php"]}}
        self.php_packages[f"test/{name}"] = {"1.0.0": about | {"dist": dist}}
        self.add("/php/packages.json", {"packages": self.php_packages})


def main() -> None:
    folder = Path(sys.argv[1])
    registry = Registry(folder)
    for file in folder.iterdir():
        name, _, version = file.stem.rpartition("-")
        if file.suffix == ".crate":
            registry.add_crate(name, version, file.read_bytes())
        elif file.suffix == ".tgz":
            registry.add_npm_package(name, version, file.read_bytes())
        elif file.suffix == ".whl":
            registry.add_wheel(file.name, file.read_bytes())
    print("ready", registry.origin, sep="\n", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
