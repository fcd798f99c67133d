"""Builds the two small C libraries. All other metadata is in pyproject.toml."""

from setuptools import Extension, setup


def stand_in(name: str, *link_arguments: str) -> Extension:
    """A plain shared library: it uses no Python API, so one wheel serves every Python."""
    return Extension(
        f"distal_legate.runtime.stand_in.{name}",
        sources=[f"src/distal_legate/runtime/stand_in/{name}.c"],
        extra_link_args=list(link_arguments),
        py_limited_api=True,
    )


setup(
    ext_modules=[stand_in("libcuda", "-Wl,-soname,libcuda.so.1"), stand_in("polling", "-ldl")],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
