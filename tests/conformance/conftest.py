import numpy as np
import pytest


@pytest.fixture
def apply(daemon, tmp_path):
    """Runs a program, and returns the named outputs."""

    def run(program, outputs, *options, **given):
        arguments = []
        for name, value in given.items():
            if isinstance(value, np.ndarray):
                np.save(tmp_path / f"{name}.npy", value)
                value = tmp_path / f"{name}.npy"
            arguments.append(f"{name}={value}")
        for name in outputs:
            arguments += ["-o", f"{name}={tmp_path}/{name}-out.npy"]
        done = daemon.jmctl("submit", "apply", program, *arguments, *options)
        assert done.returncode == 0, done.stderr
        return [np.load(tmp_path / f"{name}-out.npy") for name in outputs]

    return run
