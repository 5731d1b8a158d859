"""Builds the C kernel into the wheel. Without a C compiler it is pure Python, and reads more slowly."""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

import pyarrow

LIBRARY = Path("tarlake/_native.abi3.so")


def build(root: Path, target: Path) -> None:
    """Compile the kernel into `target`. CC and CFLAGS are honoured."""
    sources = root / "native"
    compiler = shlex.split(os.environ.get("CC", "cc"))
    flags = ["-O3", "-fPIC", "-fvisibility=hidden", *shlex.split(os.environ.get("CFLAGS", ""))]
    xxhash = Path(pyarrow.get_include(), "arrow/vendored/xxhash")  # the reference header, as Arrow ships it
    vectors = {"portable": []}
    if platform.machine() == "x86_64":
        vectors |= {name: [f"-m{name}"] for name in ("avx2", "avx512f")}
    with tempfile.TemporaryDirectory() as folder:
        objects = [Path(folder, f"{name}.o") for name in vectors]
        for file, (name, own) in zip(objects, vectors.items()):
            command = [
                *compiler,
                *flags,
                *own,
                f"-DNAME=hash_{name}",
                f"-I{xxhash}",
                "-c",
                sources / "hash.c",
            ]
            subprocess.run([*command, "-o", file], check=True)
        link = ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]
        files = [file for file in sorted(sources.glob("*.c")) if file.name != "hash.c"]
        headers = f"-I{sysconfig.get_path('include')}"
        subprocess.run([*compiler, *flags, *link, headers, *files, *objects, "-lm", "-o", target], check=True)


def get_build_hook() -> type:
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class Hook(BuildHookInterface):
        def initialize(self, version: str, build_data: dict[str, Any]) -> None:
            root = Path(self.root)
            self._folder = tempfile.TemporaryDirectory()
            target = root / LIBRARY if version == "editable" else Path(self._folder.name, LIBRARY.name)
            target.unlink(missing_ok=True)  # a running process may have it mapped
            try:
                build(root, target)
            except (OSError, subprocess.CalledProcessError) as error:
                self.app.display_warning(f"The C kernel was not built, so reading will be slower: {error}")
                return
            if version != "editable":
                build_data["force_include"][str(target)] = str(LIBRARY)
                build_data["pure_python"] = False
                system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
                build_data["tag"] = f"cp311-abi3-{system}"

    return Hook
