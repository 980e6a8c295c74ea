"""What the tests of files share."""

import numpy as np

MATRIX = np.array([[1.5, -2, 3], [4, 0.25, 1234.5]])


def read(jmctl, contents, *arguments):
    (jmctl.folder / "input").write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return jmctl.apply("y = x", "x=input", *arguments)


def refusal(jmctl, contents, *arguments):
    (jmctl.folder / "input").write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return jmctl.refusal("apply", "y = x", "x=input", *arguments)
