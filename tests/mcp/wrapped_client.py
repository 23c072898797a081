"""Drives each server of a wrapped list with the official client, started as a desktop client would.

Arguments: the list, and the folder that its servers work on.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters, types

servers = json.loads(Path(sys.argv[1]).read_text())["mcpServers"]
folder = Path(sys.argv[2])
asked: list[str] = []


async def allow(context: Any, params: Any) -> Any:
    asked.append(params.message)
    return types.ElicitResult(action="accept", content={"allow": True})


async def use(name: str, mode: Any, *calls: tuple[str, dict[str, Any]]) -> str:
    entry = servers[name]
    assert entry["args"][0] == "mcp", entry
    start = StdioServerParameters(
        command=entry["command"], args=entry["args"], env=entry.get("env"), cwd="/"
    )
    async with Client(start, mode=mode, elicitation_callback=allow) as client:
        assert (await client.list_tools()).tools
        assert name != "everything" or "Easter Egg" in (client.instructions or "")
        for tool, arguments in calls:
            result: Any = await client.call_tool(tool, arguments)
            assert not result.is_error, (name, mode, result)
        print(name, mode, client.protocol_version)
    return str(result.content[0].text)


async def main() -> None:
    for mode in ["auto", "legacy"]:
        note = {"path": str(folder / mode)}
        write = ("write_file", {**note, "content": "héllo"})
        assert await use("files", mode, write, ("read_text_file", note)) == "héllo"
        assert "write_file" in asked[-1]

        repository = {"repo_path": str(folder)}
        add = ("git_add", {**repository, "files": [mode]})
        commit = ("git_commit", {**repository, "message": f"Add {mode}"})
        assert f"Add {mode}" in await use("git", mode, add, commit, ("git_log", repository))

        entities = [{"name": mode, "entityType": "mode", "observations": []}]
        create = ("create_entities", {"entities": entities})
        assert "auto" in await use("memory", mode, create, ("read_graph", {}))

        assert "hi" in await use("everything", mode, ("echo", {"message": "hi"}))

        assert await use("weather", mode, ("forecast", {"town": "Köln"})) == "Rain in Köln."
        assert "Köln" in asked[-1]


asyncio.run(asyncio.wait_for(main(), 600))
