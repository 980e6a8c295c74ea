"""What libjm exports and imports, and its first example."""

import re
import subprocess

from daemons import BUILD, SOURCE


def symbols(which):
    listing = subprocess.check_output(["nm", "-D", which, BUILD / "lib/libjm.so"], text=True)
    return {line.split()[-1] for line in listing.splitlines()}


def test_a_network_fits_in_forty_lines(daemon):
    assert len((SOURCE / "examples/network.c").read_text().splitlines()) <= 40
    printed = subprocess.check_output([BUILD / "examples/network"], env=daemon.env, text=True)
    assert printed == "0.881 0.119\n0.953 0.047\n"


def test_exports_are_the_header_and_are_versioned():
    header = (SOURCE / "client/include/jm.h").read_text()
    declared = set(re.findall(r"\b(jm_\w+)\(", header))
    inline = set(re.findall(r"static inline \w+ (jm_\w+)\(", header))
    assert symbols("--defined-only") == {f"{name}@@JM_1" for name in declared - inline} | {"JM_1"}


def test_it_cannot_abort_print_or_start_a_thread():
    imported = {symbol.split("@")[0] for symbol in symbols("--undefined-only")}
    assert "sendmsg" in imported
    banned = {"abort", "exit", "__assert_fail", "stdout", "stderr", "printf", "puts", "perror"}
    assert not imported & (banned | {"signal", "sigaction", "pthread_create"})


def test_first_example(daemon):
    assert len((SOURCE / "examples/first.c").read_text().splitlines()) <= 25
    assert subprocess.check_output([BUILD / "examples/first"], env=daemon.env, text=True) == "19 22\n43 50\n"
