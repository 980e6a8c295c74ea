"""What Intel's compiler makes of the modules that the worker asks for.

A build that succeeds proves little: it may drop DPAS, or leave a function undefined. So the code is read.
newer_compiler/run sets JM_NEWER_IGC, and adds the 2D block kernels and BMG.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from daemons import BUILD
from posing import PosingDaemon

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ["ocloc", "iga64"])), reason="intel-opencl-icd or libigc-tools is not installed"
)

NEWER = Path(os.environ["JM_NEWER_IGC"]) if "JM_NEWER_IGC" in os.environ else None
INSTRUCTION_SETS = {"dg2": "xehpg", "pvc": "xehpc", **({"bmg": "xe2"} if NEWER else {})}

TILES = 8  # that a sub-group keeps in registers
F32_SUM = "0:2"  # the first constant, as the test driver records it
FLOAT_FORMS = {("bf", "bf"), ("hf", "hf")}
INTEGER_FORMS = {("b", "b"), ("b", "ub"), ("ub", "b"), ("ub", "ub")}


def run(*command, **keywords):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **keywords)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def modules_asked_for(pose, record):
    """Those of the known-answer tests, the fused products and the interpreter."""
    with PosingDaemon(pose, ZE_TEST_MODULES=record) as daemon:
        product = "gemm --random 32x32:32x32 s=0.5 --type a=bf16,b=bf16 --apply".split()
        daemon.submit(*product, "d = gelu(acc*s + f32(col))", "--kernel", "xmx")
        daemon.submit(*product, "d = gelu(acc*s + f32(col))")
        daemon.submit(*product, "d = tanh(acc*s)" + "".join(f" + acc*{n}" for n in range(2, 24)))
    return [line.split("|") for line in record.read_text().splitlines()]


def compile_module(pose, name, flags, constants, folder):
    """Returns the assembly, and what the compiler says of the code."""
    spirv, binary, code = folder / "module.spv", folder / "module", folder / "code"
    shipped = BUILD / f"kernels/xe/{name}.spv"
    setting = ["--set-spec-const-default-value", constants] if constants else []
    run("spirv-opt", *setting, shipped, "-o", spirv)
    binary.unlink(missing_ok=True)
    env = {**os.environ, "LD_LIBRARY_PATH": str(NEWER / "lib")} if NEWER else None
    if pose == "bmg":
        notes = run(NEWER / "compile_for_bmg", spirv, flags, binary, env=env)
    else:
        options = f"-spirv_input -device {pose} --format zebin -output_no_suffix -output module".split()
        notes = run("ocloc", "compile", "-file", spirv, "-options", flags, *options, cwd=folder, env=env)
    notes += run("llvm-readelf-14", "--symbols", "--string-dump=.ze_info", binary)
    run("llvm-objcopy-14", "--dump-section", f".text.run={code}", binary, folder / "unused")
    disassembler = NEWER / "conda/bin/iga64" if NEWER else "iga64"
    return run(disassembler, "-d", f"-p={INSTRUCTION_SETS[pose]}", "-Xprint-ldst", code), notes


def faults(name, constants, assembly, notes):
    if spill := re.search(r"spilled around \d+|spill_size: +[1-9]\d*", notes):
        yield spill[0]
    for symbol in re.findall(r" UND +(\w+)", notes):
        if not symbol.startswith("__INTEL_PATCH"):
            yield f"{symbol} is undefined"
    if name.startswith("xmx"):
        found = re.findall(r"dpas\.8x8 .* r\d+:(\w+) +r[\d.]+:(\w+)", assembly)
        for form in FLOAT_FORMS if constants.split()[0] == F32_SUM else INTEGER_FORMS:
            if found.count(form) < TILES:
                yield f"only {found.count(form)} dpas for {form}"
    if name.startswith("xmx_block"):
        for wanted in (r"load_block2d\S* .* r\d+:\d", r"load_block2d\S* .* null", "store_block2d"):
            if not re.search(wanted, assembly):
                yield f"no {wanted}"


@pytest.mark.parametrize("pose", INSTRUCTION_SETS)
def test_kernels_hold_dpas_and_do_not_spill(pose, tmp_path):
    modules = modules_asked_for(pose, tmp_path / "modules")
    families = {re.match("xmx_block|[a-z]+", name)[0] for name, _, _ in modules}
    everywhere = {"apply", "interpret", "reduce", "general", "xmx"}
    assert families == everywhere | ({"xmx_block"} if pose != "dg2" else set())
    found = []
    for name, flags, constants in modules:
        if NEWER or not name.startswith("xmx_block"):
            assembly, notes = compile_module(pose, name, flags, constants, tmp_path)
            label = " ".join([name, *constants.split()[:2]])
            print(pose, label, len(assembly.splitlines()), "lines,", assembly.count("dpas."), "dpas")
            found += [f"{label}: {fault}" for fault in faults(name, constants, assembly, notes)]
    assert not found, "\n".join(found)


def test_a_module_for_the_wrong_sub_group_is_caught(tmp_path):
    """The compiler accepts it."""
    code = compile_module("dg2", "xmx16", "", F32_SUM, tmp_path)
    found = " ".join(faults("xmx16", F32_SUM, *code))
    assert "only 0 dpas" in found
    assert "spill" in found
