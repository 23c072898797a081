"""Writes small npm and Python packages into a folder, each in two versions."""

import base64
import hashlib
import io
import json
import sys
import tarfile
import zipfile
from pathlib import Path

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)


def npm(name: str, version: str, command: str) -> None:
    manifest = {"name": name, "version": version, "bin": {command: "cli.js"}}
    files = {
        "package.json": json.dumps(manifest),
        "cli.js": f"#!/usr/bin/env node\nconsole.log('{version}')\n",
        f"lib/{version}.js": "",
    }
    with tarfile.open(folder / f"{name.replace('/', '-')}-{version}.tgz", "w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))


def wheel(name: str, version: str, command: str, files: dict[str, str]) -> None:
    info = f"{name}-{version}.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{command} = {name}:main\n"
    record = f"{info}/RECORD,,\n"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest())
            record += f"{path},sha256={digest.decode().rstrip('=')},{len(text)}\n"
            archive.writestr(path, text)
        archive.writestr(f"{info}/RECORD", record)


for release in ["1.0.0", "2.0.0"]:
    npm("lint", release, "lint")
    npm("@scope/format", release, "format")
    main = f"def main():\n    print('{release}')\n"
    contents = {"lint/__init__.py": main, f"lint/v{release[0]}.py": "", "lint.pth": "\n"}
    wheel("lint", release, "lint", contents)
npm("helper", "1.0.0", "git")
wheel("helper", "1.0.0", "git", {"helper.py": ""})
wheel("single", "1.0.0", "single", {"single.py": "VALUE = 'first'\n"})
wheel("usurper", "1.0.0", "usurper", {"single/__init__.py": ""})
