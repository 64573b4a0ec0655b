"""Compiles the fused CPU kernels. Everything else about the package is in pyproject.toml."""

import sys
from pathlib import Path

import jaxlib
from setuptools import Extension, setup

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

# MSVC lacks the vector types that the kernels are written with.
extensions = [] if sys.platform == "win32" else [native]

setup(ext_modules=extensions, options={"bdist_wheel": {"py_limited_api": "cp311"}})
