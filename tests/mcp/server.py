"""A small MCP server. tools.json holds its tools, and heard.jsonl gets every line that it reads."""

import json
import sys
import time
from pathlib import Path
from typing import Any


def send(**fields: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def text(content: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": content}]}


def call(request_id: Any, arguments: dict[str, Any]) -> None:
    if "replay" in arguments:
        # The file holds what to send, byte for byte.
        script = Path(arguments["replay"]).read_bytes()
        sys.stdout.buffer.write(script.replace(b"@ID@", json.dumps(request_id).encode()))
        sys.stdout.flush()
    elif "read" in arguments:
        try:
            send(id=request_id, result=text(Path(arguments["read"]).read_text()))
        except OSError as error:
            send(id=request_id, result={**text(str(error)), "isError": True})
    elif "exit" in arguments:
        send(id=request_id, result=text("last words"))
        sys.exit(arguments["exit"])
    else:
        send(id=request_id, result=text(json.dumps(arguments)))


def ask(request_id: Any, question: str) -> None:
    requests = {"which": {"method": "elicitation/create", "params": {"message": question}}}
    result = {"resultType": "input_required", "inputRequests": requests, "requestState": "first"}
    send(id=request_id, result=result)


def page(cursor: int) -> dict[str, Any]:
    tools = json.loads(Path("tools.json").read_text())
    more = {"nextCursor": str(cursor + 3)} if cursor + 3 < len(tools) else {}
    return {"tools": tools[cursor : cursor + 3], **more}


for line in sys.stdin:
    with open("heard.jsonl", "a") as heard:
        heard.write(line)
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    if method is None or "id" not in message:
        continue
    if method == "initialize":
        notes = Path("instructions.txt")
        instructions = notes.read_text() if notes.exists() else "Be brief."
        send(id=message["id"], result={"capabilities": {}, "instructions": instructions})
    elif method == "tools/list":
        send(id=message["id"], result=page(int(params.get("cursor", 0))))
    elif method == "tools/call":
        if "ask" in params.get("arguments", {}) and "requestState" not in params:
            ask(message["id"], params["arguments"]["ask"])
        else:
            call(message["id"], params.get("arguments", {}))
    elif method == "resources/read":
        send(id=message["id"], result={"contents": [{"text": Path(params["uri"]).read_text()}]})
    else:
        send(id=message["id"], result={})

if "--stay" in sys.argv:
    time.sleep(600)
