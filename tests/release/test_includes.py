"""Includes run as the table of folders in docs/architecture.md says, and never in a circle."""

import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePath

import pytest

from daemons import SOURCE

TOPS = ("client", "kernels", "proto", "server")
SUFFIXES = (".c", ".h", ".cu", ".cuh", ".cl")


def read_rules():
    """For each folder, the folders and files that it may include besides its own and proto's."""
    page = (SOURCE / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `([\w/]+)/` \|[^|]*\|([^|]*)\|$", page, re.MULTILINE)
    return {folder: {name.rstrip("/") for name in re.findall(r"`([^`]+)`", names)} for folder, names in rows}


def read_includes():
    for top in TOPS:
        for path in sorted((SOURCE / top).rglob("*")):
            if path.suffix in SUFFIXES:
                for name in re.findall(r'^\s*#\s*include ["<]([^">]+)', path.read_text(), re.MULTILINE):
                    if (SOURCE / name).exists() or name.endswith(".pb-c.h"):
                        yield path.relative_to(SOURCE), PurePath(name)
                    elif (path.parent / name).exists():
                        yield path.relative_to(SOURCE), (path.parent / name).resolve().relative_to(SOURCE)


def is_allowed(rules, file, included):
    owner = next((str(folder) for folder in file.parents if str(folder) in rules), None)
    if owner is None:
        return False
    theirs = next((str(folder) for folder in included.parents if str(folder) in rules), None)
    return bool({theirs, str(included)} & {owner, "proto", *rules[owner]})


def find_circle(uses):
    graph = defaultdict(set)
    for user, used in uses:
        if user != used:
            graph[user].add(used)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_includes_run_as_the_table_says():
    rules, includes = read_rules(), list(read_includes())
    assert len(includes) > len(rules) > len(TOPS)
    assert [f"{file} includes {name}" for file, name in includes if not is_allowed(rules, file, name)] == []


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("client/lib/submit.c", "server/worker/backend.h"),
        ("proto/channel.c", "kernels/problem.h"),
        ("kernels/cpu/pack.c", "server/log.h"),
        ("server/supervisor/main.c", "kernels/cuda/host/driver.h"),
        ("elsewhere/new.c", "proto/types.h"),
    ],
)
def test_the_table_forbids(file, name):
    assert not is_allowed(read_rules(), PurePath(file), PurePath(name))


def test_the_table_names_only_what_exists():
    rules = read_rules()
    assert [name for name in set(rules).union(*rules.values()) if not (SOURCE / name).exists()] == []


def test_no_circle_of_includes():
    """A source file and its header count as one."""
    uses = [(str(file.with_suffix("")), str(name.with_suffix(""))) for file, name in read_includes()]
    assert find_circle(uses) is None


def test_no_circle_of_imports():
    modules = list((SOURCE / "client/python/jm").glob("_[a-z]*.py"))
    names = "|".join(module.stem for module in modules)
    lines = {
        module.stem: re.findall(r"^\s*(?:from|import) .*", module.read_text(), re.MULTILINE)
        for module in modules
    }
    uses = [(user, used) for user in lines for used in re.findall(rf"\b({names})\b", " ".join(lines[user]))]
    assert uses
    assert find_circle(uses) is None
