"""A worker with imaginary devices, to test the supervisor's handling of GPUs on machines that have none.

It is run as `fake_worker.py FOLDER KIND`, and behaves as FOLDER/KIND.json says at the time.
"""

import fcntl
import json
import os
import socket
import sys
import time
from pathlib import Path

from wire import Channel, Command, Report

folder, kind = Path(sys.argv[1]), sys.argv[2]
script = json.loads((folder / f"{kind}.json").read_text())
control = Channel(socket.socket(fileno=3))
index = control.receive(Command).start.index
name = f"{kind}:{index}"


def record(event):
    with open(folder / "events", "a") as events:
        events.write(f"{name} {event}\n")


record("start")
while (folder / "hold").exists() or (folder / f"hold-{kind}").exists():
    time.sleep(0.01)
if script.get("crash"):
    os._exit(9)

ready = {"device_count": script["count"]}
if index < script["count"]:
    facts = {
        "model": "imaginary",
        "speed": 1e15,
        "memory": 2**34,
        **script,
        **script.get("each", {}).get(name, {}),
    }
    ready["device"] = {
        "name": name,
        "uuid": f"GPU-{kind}-{index}",
        "model": facts["model"],
        "memory": facts["memory"],
        "rates": [{"type": "F32", "flops": facts["speed"]}],
    }
    ready["is_exclusive"] = facts.get("exclusive", False)
else:
    ready["error"] = "no such device"
if index in script.get("broken", []):
    ready["error"] = ready["device"]["note"] = "the driver is too old"
if index in script.get("shut", []):
    ready = {"device_count": script["count"], "error": "opening the GPU: it is busy"}
if ready.get("is_exclusive"):
    lock = open(folder / f"lock-{name}", "w")  # noqa: SIM115
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        ready = {"device_count": script["count"], "error": "opening the GPU: it is busy"}
control.send(Report(ready=ready))

while "error" not in ready:
    command = control.receive(Command)
    body = command.WhichOneof("body")
    if body == "drain":
        break
    if body == "ping":
        control.send(Report(pong={}))
    if body == "inventory":
        record("knows " + ",".join(device.name for device in command.inventory.devices))
