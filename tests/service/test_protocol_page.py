"""A client that follows the examples in docs/protocol.md. Of jm it uses only that page and jm.proto."""

import fcntl
import mmap
import os
import re
import runpy
import socket
import struct
import subprocess

from google.protobuf import text_format

from daemons import SOURCE


def test_the_first_job_and_graph(daemon, tmp_path):
    subprocess.run(["protoc", f"--python_out={tmp_path}", "jm.proto"], cwd=SOURCE / "proto", check=True)
    messages = runpy.run_path(str(tmp_path / "jm_pb2.py"))
    Request, Reply = messages["Request"], messages["Reply"]

    def receive(channel):
        (length,) = struct.unpack("<I", channel.recv(4, socket.MSG_WAITALL))
        reply = Reply.FromString(channel.recv(length, socket.MSG_WAITALL))
        assert not reply.HasField("error"), reply.error
        return reply

    def call(channel, text, *descriptors):
        body = text_format.Parse(text, Request()).SerializeToString()
        socket.send_fds(channel, [struct.pack("<I", len(body)) + body], descriptors)
        return receive(channel)

    page = (SOURCE / "docs/protocol.md").read_text()
    connection = socket.socket(socket.AF_UNIX)
    queue, far_end = socket.socketpair()
    with connection, queue, open(os.memfd_create("matrices", os.MFD_ALLOW_SEALING), "r+b") as file:
        connection.connect(os.environ["JM_SOCKET"])
        assert call(connection, "hello {version: 1}").hello.version == 1
        with far_end:
            opened = call(connection, 'open_queue {device: "auto"}', far_end.fileno()).queue_opened
        assert opened.device == "cpu:0"

        file.truncate(48)
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        memory = mmap.mmap(file.fileno(), 0)
        assert call(queue, "map_buffer {id: 1}", file.fileno()).buffer.size == 48

        struct.pack_into("8f", memory, 0, 1, 2, 3, 4, 5, 6, 7, 8)
        (job,) = re.findall(r"```\s*(submit .*?)```", page, re.DOTALL)
        ticket = call(queue, job).accepted.ticket
        done = receive(queue).done
        assert done.ticket == ticket == 1 and not done.HasField("error")
        assert struct.unpack_from("4f", memory, 32) == (19, 22, 43, 50)

        (graph,) = re.findall(r"```\s*(arguments .*?)```", page, re.DOTALL)
        with open(os.memfd_create("graph", os.MFD_ALLOW_SEALING), "r+b", buffering=0) as described:
            size = described.write(text_format.Parse(graph, messages["Graph"]()).SerializeToString())
            fcntl.fcntl(described, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            assert call(
                queue, f"define_graph {{size: {size}}}", described.fileno()
            ).graph_defined.written == [1]
        (run,) = re.findall(r"`(run_graph {.*?})`", page)
        assert call(queue, run).accepted.ticket == receive(queue).done.ticket == 2
        assert struct.unpack_from("4f", memory, 32) == (1, 2, 3, 4)
