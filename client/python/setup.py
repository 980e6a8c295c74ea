"""Builds libjm from this checkout into the package. That takes a C compiler and protobuf-c, and no more."""

import re
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parents[2]
(RELEASE,) = re.findall(r"project\(jm VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())


class BuildLibrary(build_ext):
    """ctypes loads libjm, so it is a plain library that needs nothing from Python."""

    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", "/") + ".so"

    def build_extension(self, ext: Extension) -> None:
        generated = Path(self.build_temp).resolve()
        generated.mkdir(parents=True, exist_ok=True)
        self.spawn(["protoc-c", f"--proto_path={ROOT}", f"--c_out={generated}", "proto/jm.proto"])
        folders = (ROOT / "client/lib", ROOT / "kernels/expr", ROOT / "proto", generated / "proto")
        ext.sources = sorted(str(path) for folder in folders for path in folder.glob("*.c"))
        ext.include_dirs.append(str(generated))
        super().build_extension(ext)


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


library = Extension(
    "jm.libjm",
    sources=[],  # set when building, because setuptools refuses to list files outside this folder
    include_dirs=[str(ROOT), str(ROOT / "client/include")],
    define_macros=[("_GNU_SOURCE", None), ("NDEBUG", None), ("JM_RELEASE", f'"{RELEASE}"')],
    extra_compile_args=["-std=gnu11", "-O2", "-g0", "-ffunction-sections"],
    libraries=["m"],
    extra_link_args=[
        "-l:libprotobuf-c.a",
        f"-Wl,--version-script={ROOT}/client/lib/libjm.map",
        "-Wl,--gc-sections",
        "-Wl,-Bsymbolic",  # the process may hold another libjm, under libjmblas
    ],
)

setup(
    version=RELEASE,
    ext_modules=[library],
    cmdclass={"build_ext": BuildLibrary, "bdist_wheel": WheelForAnyPython},
)
