"""Serves one SSH connection on stdin, and runs the command that it asks for.

With a host key and a user's public key as arguments, it lets only that user in.
"""

import queue
import socket
import subprocess
import sys
import threading
from pathlib import Path

import paramiko  # type: ignore[import-untyped]

commands: queue.Queue[bytes] = queue.Queue()


class Server(paramiko.ServerInterface):  # type: ignore[misc]
    def check_auth_none(self, username: str) -> int:
        return int(paramiko.AUTH_FAILED if sys.argv[1:] else paramiko.AUTH_SUCCESSFUL)

    def get_allowed_auths(self, username: str) -> str:
        return "publickey"

    def check_auth_publickey(self, username: str, key: paramiko.PKey) -> int:
        is_known = key.get_base64() in Path(sys.argv[2]).read_text().split()
        return int(paramiko.AUTH_SUCCESSFUL if is_known else paramiko.AUTH_FAILED)

    def check_channel_request(self, kind: str, chanid: int) -> int:
        return int(paramiko.OPEN_SUCCEEDED)

    def check_channel_exec_request(self, channel: object, command: bytes) -> bool:
        commands.put(command)
        return True


def main() -> None:
    transport = paramiko.Transport(socket.socket(fileno=0))
    transport.add_server_key(paramiko.Ed25519Key(filename=sys.argv[1]) if sys.argv[1:] else paramiko.ECDSAKey.generate())
    transport.start_server(server=Server())
    channel = transport.accept(60)
    ours, theirs = socket.socketpair()
    command, end = commands.get(timeout=60), theirs.fileno()
    child = subprocess.Popen(command, shell=True, stdin=end, stdout=end)
    theirs.close()

    def feed() -> None:
        while data := channel.recv(65536):
            ours.sendall(data)
        ours.shutdown(socket.SHUT_WR)

    threading.Thread(target=feed, daemon=True).start()
    while data := ours.recv(65536):
        channel.sendall(data)
    channel.send_exit_status(child.wait())
    channel.close()
    transport.join(60)


main()
