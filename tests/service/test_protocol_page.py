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

# It reads its argument, and writes the first of three kept ranges, which are out of order.
KEEPING = """
    arguments { size: 8 alignment: 4 }
    kept { offset: 20 size: 8 } kept { offset: 40 size: 8 } kept { offset: 0 size: 8 }
    steps { kind: APPLY program: "y = x"
      operands { name: "x" buffer: 0   type: F32 sizes: [2] strides: [1] }
      operands { name: "y" buffer: 256 type: F32 sizes: [2] strides: [1] } }
"""


def test_the_first_job_and_graph(daemon, tmp_path):
    subprocess.run(["protoc", f"--python_out={tmp_path}", "jm.proto"], cwd=SOURCE / "proto", check=True)
    messages = runpy.run_path(str(tmp_path / "jm_pb2.py"))
    Request, Reply = messages["Request"], messages["Reply"]

    def receive(channel, refusal=""):
        (length,) = struct.unpack("<I", channel.recv(4, socket.MSG_WAITALL))
        reply = Reply.FromString(channel.recv(length, socket.MSG_WAITALL))
        assert reply.HasField("error") == bool(refusal) and refusal in str(reply.error), reply
        return reply

    def call(channel, text, *descriptors, refusal=""):
        body = text_format.Parse(text, Request()).SerializeToString()
        socket.send_fds(channel, [struct.pack("<I", len(body)) + body], descriptors)
        return receive(channel, refusal)

    def define(channel, graph, fields=""):
        with open(os.memfd_create("graph", os.MFD_ALLOW_SEALING), "r+b", buffering=0) as described:
            size = described.write(text_format.Parse(graph, messages["Graph"]()).SerializeToString())
            fcntl.fcntl(described, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            return call(channel, f"define_graph {{size: {size} {fields}}}", described.fileno()).graph_defined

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
        assert define(queue, graph).written == [1]
        (run,) = re.findall(r"`(run_graph {.*?})`", page)
        assert call(queue, run).accepted.ticket == receive(queue).done.ticket == 2
        assert struct.unpack_from("4f", memory, 32) == (1, 2, 3, 4)

        # libjm refuses these before the daemon sees them.
        define(queue, KEEPING, "kept: [1, 1, 1]")
        for offset in range(0, 48, 4):
            refusal = "overlaps" if 12 < offset < 28 else "reaches outside" if offset > 40 else ""
            call(queue, f"run_graph {{id: 0 buffers: [1] offsets: [{offset}]}}", refusal=refusal)
            assert refusal or not receive(queue).done.HasField("error")
