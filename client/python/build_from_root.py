"""The project's build back end, for pip when it is given this folder."""

import os
from pathlib import Path

from scikit_build_core.build import *  # noqa: F403

os.chdir(Path(__file__).resolve().parents[2])
