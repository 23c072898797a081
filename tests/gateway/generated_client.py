"""Uses the package that openapi-python-client made. Arguments: the port and a token."""

import sys

from gateway.api.default import (
    call_write_file,
    get_health,
    list_tools,
    send_message,
    verify_chain,
)

from gateway import AuthenticatedClient, models

client = AuthenticatedClient(f"http://127.0.0.1:{sys.argv[1]}", sys.argv[2])
assert get_health.sync(client=client).status == "healthy"
assert send_message.sync(client=client, body=models.Message(content="Hello.")).accepted
assert "write_file" in [tool.name for tool in list_tools.sync(client=client).tools]
arguments = models.CallWriteFileBodyArguments(path="note", content="hello")
written = call_write_file.sync(client=client, body=models.CallWriteFileBody(arguments=arguments))
assert written.exit_code == 0, written
assert verify_chain.sync(client=client).valid
