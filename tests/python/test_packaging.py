"""The two ways to install, and what the documentation shows."""

import re
import subprocess
import zipfile

from daemons import SOURCE


def test_the_wheel_is_typed_and_suits_any_python(wheel):
    assert wheel.name.endswith("-py3-none-linux_x86_64.whl")
    assert {"jm/py.typed", "jm/libjm.so"} <= set(zipfile.ZipFile(wheel).namelist())


def test_the_wheel_needs_only_the_c_library(site):
    listing = subprocess.check_output(["readelf", "--dynamic", site / "jm/libjm.so"], text=True)
    assert set(re.findall(r"NEEDED.*\[(.*)\.so", listing)) <= {
        "libc",
        "libm",
        "libpthread",
        "ld-linux-x86-64",
    }


def test_install_from_a_git_url(pip, checkout, python, tmp_path):
    pip("install", "--target", tmp_path, f"git+{checkout.as_uri()}#subdirectory=client/python")
    script = "import jm; print(jm.__file__, jm.matmul([1, 2], [3, 4]))"
    assert python("-c", script, PYTHONPATH=str(tmp_path)) == f"{tmp_path}/jm/__init__.py 11\n"


def test_the_manual_shows_true_output(python):
    report = python("-m", "doctest", "-v", SOURCE / "docs/python.md")
    assert re.search(r"^\d\d passed", report, re.MULTILINE), report


def test_nearest_neighbour_example(python):
    example = SOURCE / "client/python/examples/nearest.py"
    output = python(example, "--points", 3000, "--queries", 1000, "--workers", 3)
    assert re.fullmatch(r"1000 queries on cpu:0 in \S+ s; 0 differ from NumPy\n", output)
