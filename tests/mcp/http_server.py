"""The official server library over streamable HTTP, behind a bearer token. It prints its port."""

import socket
import sys
from typing import Annotated, Any

import uvicorn
from mcp.server import MCPServer
from pydantic import Field

server = MCPServer("weather")


@server.tool()
def forecast(town: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Town"})]) -> str:
    """Tell the weather in a town."""
    return f"Rain in {town}."


inner = server.streamable_http_app()


async def app(scope: Any, receive: Any, send: Any) -> None:
    bearer = (b"authorization", f"Bearer {sys.argv[1]}".encode())
    if scope["type"] == "lifespan" or bearer in scope["headers"]:
        await inner(scope, receive, send)
        return
    await send({"type": "http.response.start", "status": 401})
    await send({"type": "http.response.body"})


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
