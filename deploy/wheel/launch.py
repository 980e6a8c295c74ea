#!python
"""Becomes the program of this script's name in the package jm. Importing that would load NumPy."""

import os
import signal
import sys
from importlib.util import find_spec

package = find_spec("jm")
if not package or not package.origin:
    sys.exit("the package jm is not installed for " + sys.executable)
program = os.path.join(os.path.dirname(package.origin), "bin", os.path.basename(__file__))
for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(ignored_by_python, signal.SIG_DFL)
os.execv(program, [program, *sys.argv[1:]])
