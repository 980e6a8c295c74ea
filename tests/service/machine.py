"""A machine with imaginary devices."""

import json
import os
import subprocess
import sys
from pathlib import Path

from daemons import JMD
from wire import Connection


class Machine:
    """A folder of fake workers, and a cache that outlives its daemons."""

    def __init__(self, folder, start_daemon):
        self.folder, self.start_daemon = folder, start_daemon
        self.cache = folder / "jm/inventory"
        (folder / "events").touch()
        self.install("cpu", count=1, speed=1e9)

    def install(self, kind, **script):
        (self.folder / f"{kind}.json").write_text(json.dumps(script))
        program = self.folder / f"jm-worker-{kind}"
        if not program.exists():
            fake = Path(__file__).with_name("fake_worker.py")
            command = f'"{sys.executable}" "{fake}" "{self.folder}" {kind}'
            program.write_text(f'#!/bin/sh\nPYTHONPATH="{fake.parents[1]}" exec {command}\n')
            program.chmod(0o755)

    def start(self, *flags, **keywords):
        """Returns a connection once the daemon serves."""
        client = self.launch(*flags, **keywords)
        client.status()
        return client

    def launch(self, *flags, devices="cpu,cuda", **env):
        env = {"XDG_CACHE_HOME": str(self.folder), **env}
        self.daemon = self.start_daemon("--worker-dir", self.folder, "--devices", devices, *flags, env=env)
        return self.connect()

    def connect(self):
        return Connection(self.daemon.socket)

    def events(self):
        return (self.folder / "events").read_text().splitlines()

    def hold(self, kind=None):
        self.held = self.folder / (f"hold-{kind}" if kind else "hold")
        self.held.touch()

    def let_go(self):
        self.held.unlink()

    def run(self, *arguments):
        command = [JMD, "--worker-dir", self.folder, *arguments]
        env = {**os.environ, "XDG_CACHE_HOME": str(self.folder)}
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def names(devices):
    return [device.name for device in devices]
