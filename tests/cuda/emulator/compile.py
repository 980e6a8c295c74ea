"""compile.py COMPILER FOLDER ARCH: makes FOLDER/entry.so of FOLDER/entry.cu, whose headers are in FOLDER too.

C++ has no way to redefine `asm` or `__shared__`, so they are rewritten after preprocessing.
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
STRING = r'"(?:[^"\\]|\\.)*"'
INPUT_TYPES = {"h": "uint16_t", "r": "uint32_t", "l": "uint64_t", "f": "float", "d": "double", "n": "int"}
STAND_INS = set(re.findall(r"\bptx_(\w+)\(", (HERE / "instructions.h").read_text()))


def split(text: str, separator: str, start: int = 0) -> tuple[list[str], int]:
    """Splits outside brackets and strings, up to an unopened bracket, and says where that is."""
    parts, depth, end = [], 0, len(text)
    for token in re.compile(STRING + r"|[][(){}:,]").finditer(text, start):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth < 0:
            end = token.start()
            break
        if depth == 0 and token[0] == separator:
            parts.append(text[start : token.start()])
            start = token.end()
    return [*parts, text[start:end]], end


def operands_of(section: str) -> list[str]:
    operands = []
    for operand in filter(str.strip, split(section, ",")[0]):
        _, constraint, value = operand.split('"', 2)
        operands.append(value if constraint[0] in "=+" else f"{INPUT_TYPES[constraint]}{value}")
    return operands


def translate_instruction(text: str) -> str:
    if declared := re.fullmatch(r"\.reg\s+\.(\w+)\s+(.*)", text):
        kind = {"pred": "bool", "f32": "float"}.get(declared[1], f"uint{declared[1][1:]}_t")
        return f"{kind} {rename(declared[2])};"
    if labelled := re.fullmatch(r"(\w+):\s+(.*)", text):
        return f"ptx_{labelled[1]}: {translate_instruction(labelled[2])}"
    if guarded := re.fullmatch(r"@(\S+)\s+(.*)", text):
        return f"if ({rename(guarded[1])}) {translate_instruction(guarded[2])}"
    opcode, _, arguments = text.partition(" ")
    if opcode == "bra":
        return f"goto ptx_{arguments};"
    name = re.sub(r"\W+", "_", opcode) + "_"
    fitting = [known for known in STAND_INS if name.startswith(known + "_")]
    if not fitting:
        return f'emulator_fail("instructions.h has no stand-in for {opcode}");'
    arguments = rename(re.sub(r"[][]|\b_\s*[,|]", "", arguments))
    arguments = arguments.replace("{", "emulator::vector(").replace("}", ")")
    return f'emulator::ptx_{max(fitting, key=len)}("{opcode}"{", " if arguments.strip() else ""}{arguments});'


def rename(text: str) -> str:
    """Keeps the registers' names apart from those of the C++ around them."""
    return re.sub(
        r"(%*)\b([a-z]\w*)",
        lambda name: f"emulator::special_{name[2]}()" if name[1] else f"ptx_{name[2]}",
        text,
    )


def translate_asm(sections: list[str]) -> str:
    text = re.sub(r"\\[nt]", " ", "".join(part[1:-1] for part in re.findall(STRING, sections[0]))).strip()
    text = text[1:-1] if text.startswith("{") else text
    operands = [operand for section in sections[1:3] for operand in operands_of(section)]
    labels = "".join(f"__label__ ptx_{label}; " for label in re.findall(r"(\w+):\s", text))
    code = " ".join(translate_instruction(part.strip()) for part in text.split(";") if part.strip())
    code = re.sub(r"%(\d+)", lambda number: operands[int(number[1])], code)
    return f"do {{ {labels}{code} }} while (0)"


def replace_asm(source: str) -> str:
    pieces, done = [], 0
    for keyword in re.finditer(r"\basm\s*(volatile\s*)?\(", source):
        _, end = split(source, ":", keyword.end())
        inside = source[keyword.end() : end]
        sections, _ = split(re.sub(r"\n(#.*)?", " ", inside), ":")
        pieces += [source[done : keyword.start()], translate_asm(sections), "\n" * inside.count("\n")]
        done = end + 1
    return "".join(pieces) + source[done:]


def translate_shared(match: re.Match[str]) -> str:
    declaration = match[2]
    bare = re.sub(r"\[[^]]*\]|<.*>", "", declaration)
    names = [re.findall(r"\w+", declarator)[-1] for declarator in split(bare, ",")[0]]
    holder = f"Shared_{names[0]}"
    if match[1]:
        first = f"(*reinterpret_cast<{holder} *>(::dynamic_shared())).{names[0]}"
        return f"struct {holder} {{ {declaration.replace('[]', '[1]')}; }}; auto *{names[0]} = {first};"
    place = f"::static_shared(&key_{holder}, sizeof({holder}), alignof({holder}))"
    members = "".join(f"auto &{name} = reinterpret_cast<{holder} *>({place})->{name};" for name in names)
    return f"struct {holder} {{ {declaration}; }}; static char key_{holder}; {members}"


def translate(source: str) -> str:
    source = re.sub(r"(extern\s+)?__shared__\s([^;]*);", translate_shared, replace_asm(source))
    for name in re.findall(r"__global__\s+void\s+(?:__launch_bounds__\s*\([^{]*?\)\s+)?(\w+)\s*\(", source):
        source += f'extern "C" const emulated_kernel emulated_{name} = emulator::Export<{name}>::VALUE;\n'
    return source


def main(compiler: str, folder: str, arch: str) -> int:
    common = [compiler, "-x", "c++", "-std=gnu++17", "-w", "-Wno-psabi"]
    macros = [
        "__CUDACC__",
        "__CUDACC_RTC__",
        f"__CUDA_ARCH__={arch}0",
        "__CUDACC_VER_MAJOR__=13",
        "__CUDACC_VER_MINOR__=0",
    ]
    preprocess = [*common, "-E", "-nostdinc", "-I.", *(f"-D{macro}" for macro in macros), "entry.cu"]
    source = subprocess.run(preprocess, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
    options = ["-shared", "-fPIC", "-Og", "-g1", "-fpermissive", "-ffp-contract=off", "-fno-strict-aliasing"]
    options += ["-fno-gnu-unique", "-Wl,-Bsymbolic", "-fsanitize=alignment", "-fno-sanitize-recover"]
    build = [
        *common,
        *options,
        f"-I{HERE.parents[2]}",
        "-include",
        str(HERE / "instructions.h"),
        "-",
        "-o",
        "entry.so",
    ]
    return subprocess.run(build, cwd=folder, input=translate(source), text=True, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
