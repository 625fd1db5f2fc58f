"""A socket beside the test cluster's that passes everything on to it, and keeps a copy."""

import os
import shutil
import socket
import socketserver
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from harness import wait_until
from servers import root


@dataclass
class Conversation:
    sent: bytearray = field(default_factory=bytearray)
    received: bytearray = field(default_factory=bytearray)
    is_over: bool = False

    def sizes(self) -> list[list[tuple[str, int]]]:
        """The kind and the length of each message, in each direction."""
        # The first message has no kind.
        return [list(frames(b"?" + self.sent)), list(frames(bytes(self.received)))]


def frames(stream: bytes) -> Iterator[tuple[str, int]]:
    at = 0
    while at < len(stream):
        kind, length = struct.unpack_from("!cI", stream, at)
        yield kind.decode(), length
        at += 1 + length


@dataclass
class Relay:
    host: str
    conversations: list[Conversation] = field(default_factory=list)

    def take(self) -> list[Conversation]:
        """Those since the last call, once they have ended."""
        wait_until(lambda: all(each.is_over for each in self.conversations), "the partner has left")
        taken, self.conversations = self.conversations, []
        return taken


def pass_on(
    source: socket.socket,
    target: socket.socket,
    copy: bytearray,
    alter: Callable[[bytes], bytes] = bytes,
) -> None:
    with suppress(ConnectionError):
        while chunk := source.recv(1 << 16):
            copy += chunk
            target.sendall(alter(chunk))
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


@contextmanager
def relay(
    alter: Callable[[Conversation, bytes], bytes] = lambda _, chunk: chunk,
) -> Iterator[Relay]:
    """`alter` may change what the server sends, or raise `ConnectionError` to cut it off."""
    directory, name = root() / "relay", f".s.PGSQL.{os.environ['PGPORT']}"
    made = Relay(str(directory))

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            made.conversations.append(conversation := Conversation())
            with socket.socket(socket.AF_UNIX) as cluster:
                cluster.connect(str(root() / name))
                replies = (
                    cluster,
                    self.request,
                    conversation.received,
                    partial(alter, conversation),
                )
                (back := threading.Thread(target=pass_on, args=replies)).start()
                pass_on(self.request, cluster, conversation.sent)
                back.join()
            conversation.is_over = True

    directory.mkdir()
    with socketserver.ThreadingUnixStreamServer(str(directory / name), Handler) as server:
        # A foreign table connects as the server's user. The cluster's directory is private.
        (directory / name).chmod(0o777)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield made
        finally:
            server.shutdown()
            shutil.rmtree(directory)
