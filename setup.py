"""Compiles the fused CPU kernels. Everything else about the package is in pyproject.toml."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import jaxlib
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("src/covey/kernels")

# A plain shared library, opened with ctypes: it uses nothing of Python, so one build serves every
# version. It is optional, because the plain JAX reference can stand in for it.
native = Extension(
    "covey.kernels._native",
    sources=[(KERNELS / "native.cc").as_posix()],
    depends=sorted(header.as_posix() for header in KERNELS.glob("*.h")),
    include_dirs=[str(Path(jaxlib.__file__).parent / "include")],
    extra_compile_args=[
        *("-std=c++17", "-O2", "-g0", "-fvisibility=hidden"),
        *("-ffp-contract=fast", "-fno-math-errno"),
    ],
    language="c++",
    optional=True,
    py_limited_api=True,
)


class BuildWithClang(build_ext):
    """Builds the library with the compiler in CXX, such as `zig c++`, in place of MSVC."""

    def build_extension(self, extension: Extension) -> None:
        output = Path(self.get_ext_fullpath(extension.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        options = [*extension.extra_compile_args, *(f"-I{path}" for path in extension.include_dirs)]
        compiler = shlex.split(os.environ["CXX"])
        subprocess.run(
            [*compiler, "-shared", *options, *extension.sources, "-o", output], check=True
        )


extensions = [native]
commands = {}
if sys.platform == "win32":  # MSVC lacks the vector types that the kernels are written with.
    commands["build_ext"] = BuildWithClang
    if "CXX" not in os.environ:
        extensions = []

setup(
    ext_modules=extensions,
    cmdclass=commands,
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
