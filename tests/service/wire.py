"""jm's protocols spoken directly, for clients and workers that misbehave as libjm and jm's own would not."""

import fcntl
import os
import socket
import struct
from pathlib import Path

from google.protobuf import descriptor_pb2, message_factory

from daemons import wait_until

_schema = Path(os.environ.get("JM_BUILD", Path(__file__).parents[2] / "build")) / "tests/service/schema.pb"
_types = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(_schema.read_bytes()).file)
Request, Reply = _types["jm.Request"], _types["jm.Reply"]
Graph = _types["jm.Graph"]
Command, Report = _types["control.Command"], _types["control.Report"]
_codes = Reply.DESCRIPTOR.file.enum_types_by_name["Code"].values_by_number


def code_name(number):
    return _codes[number].name


class Refused(Exception):
    """An error reply, as "CODE: message"."""

    def __init__(self, error):
        super().__init__(f"{code_name(error.code)}: {error.message}")


def frame(body):
    body = body if isinstance(body, bytes) else body.SerializeToString()
    return struct.pack("<I", len(body)) + body


def memfd(size, flags=0, seals=fcntl.F_SEAL_SHRINK):
    file = open(os.memfd_create("test", os.MFD_ALLOW_SEALING | flags), "r+b", buffering=0)
    file.truncate(size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
    return file


class Channel:
    def __init__(self, sock):
        self.socket = sock
        self.descriptors = []

    def __del__(self):
        self.close()

    def close(self):
        self.socket.close()

    def send(self, body, *files):
        socket.send_fds(self.socket, [frame(body)], [file.fileno() for file in files])

    def _read(self, size):
        data = b""
        while len(data) < size:
            try:
                more, descriptors, _, _ = socket.recv_fds(self.socket, size - len(data), 4)
            except ConnectionResetError:
                more, descriptors = b"", []
            if not more:
                raise EOFError
            data += more
            self.descriptors += descriptors
        return data

    def receive(self, kind=Reply):
        return kind.FromString(self._read(*struct.unpack("<I", self._read(4))))

    def answer(self):
        reply = self.receive()
        if reply.HasField("error"):
            raise Refused(reply.error)
        return reply

    def call(self, *files, **request):
        try:
            self.send(Request(**request), *files)
        except (BrokenPipeError, ConnectionResetError):
            pass  # the reason may be there to read
        return self.answer()

    def wait_for_hang_up(self):
        """Returns the replies that came first."""
        replies = []
        try:
            while True:
                replies.append(self.receive())
        except EOFError:
            return replies


class Connection(Channel):
    def __init__(self, path, greet=True):
        super().__init__(socket.socket(socket.AF_UNIX))
        self.socket.connect(path)
        self.socket.settimeout(30)
        if greet:
            self.call(hello={"version": 1})

    def query(self, *names):
        return list(self.call(query={"devices": names}).inventory.devices)

    def status(self):
        return self.call(status={}).status

    def device(self, name="cpu:0"):
        return next(device for device in self.status().devices if device.name == name)

    def worker_pid(self, name="cpu:0"):
        """Waits until the worker runs. Until then its pid may be 0, which to kill() is our whole group."""
        return wait_until(lambda: (device := self.device(name)).state == "running" and device.pid)

    def open_queue(self, device="auto"):
        ours, theirs = socket.socketpair()
        queue = Queue(ours, self)
        with theirs:
            queue.device = self.call(theirs, open_queue={"device": device}).queue_opened.device
        return queue


class Queue(Channel):
    def __init__(self, sock, connection):
        super().__init__(sock)
        sock.settimeout(30)
        self.connection = connection
        self.ended = []

    def answer(self):
        while (reply := super().answer()).HasField("done"):
            self.ended.append(reply.done)
        return reply

    def submit(self, job):
        return self.call(submit={"job": job}).accepted.ticket

    def outcome(self):
        """The name of the code with which the oldest job ended."""
        done = self.ended.pop(0) if self.ended else self.receive().done
        assert done.ticket
        return code_name(done.error.code)
