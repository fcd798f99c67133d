"""Builds the stand-in for the CUDA driver. All other metadata is in pyproject.toml."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        # A plain shared library: it uses no Python API, so one wheel serves every Python.
        Extension(
            "distal_legate.runtime.stand_in.libcuda",
            sources=["src/distal_legate/runtime/stand_in/libcuda.c"],
            extra_link_args=["-Wl,-soname,libcuda.so.1"],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
