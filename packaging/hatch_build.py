"""Fills the wheel with what scripts/install installs, built for an old glibc. Hatchling runs this."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface  # type: ignore[import-not-found]
from puccinialin import setup_rust  # type: ignore[import-not-found]

GLIBC = "2.28"
RUST_ARCHITECTURES = {"ppc64le": "powerpc64le"}
SUBCOMMAND = """#!/bin/sh
script=$(readlink -f -- "$0") && exec "${{script%/*}}/tempi" {name} "$@"
"""


def with_rust(root: Path) -> dict[str, str]:
    """An environment with a Rust that is new enough: the machine's, or else one in the user's cache."""
    cargo_home = os.environ.get("CARGO_HOME", Path.home() / ".cargo")
    # Zig's and cargo-zigbuild's packages belong to this interpreter, which need not be on the PATH.
    path = [os.path.dirname(sys.executable), os.environ["PATH"], f"{cargo_home}/bin"]
    os.environ.update(PATH=os.pathsep.join(path), CARGO_ZIGBUILD_PYTHON_PATH=sys.executable)
    if subprocess.run([root / "scripts/setup", "--has-rust"]).returncode == 0:
        return dict(os.environ)
    try:
        return {**os.environ, **setup_rust(program="tempi-rs")}
    except Exception as error:
        sys.exit(f"tempi-rs needs a recent Rust, and could not fetch one ({error}): see https://rustup.rs")


def build(root: Path, target_folder: Path) -> Path:
    """Returns the folder of the library and programs."""
    if not shutil.which("cc"):
        sys.exit("tempi-rs needs a C compiler, and there is no cc: install gcc, or load a compiler's module")
    environment = with_rust(root)
    # Zig would link in an unwinder of its own, which crashes when an error handler's C++ exception passes through.
    unwinder = subprocess.check_output(["cc", "-print-file-name=libgcc_s.so.1"], text=True).strip()
    environment["SHARED_UNWINDER"] = os.path.realpath(unwinder)
    target = f"{RUST_ARCHITECTURES.get(platform.machine(), platform.machine())}-unknown-linux-gnu"
    command = ["cargo-zigbuild", "zigbuild", "--release", "--locked", f"--target={target}.{GLIBC}"]
    subprocess.run([*command, f"--target-dir={target_folder}"], cwd=root, env=environment, check=True)
    return target_folder / target / "release"


class Hook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            sys.exit("tempi-rs runs only on Linux")
        root = Path(self.root)
        built = build(root, Path(os.environ.get("CARGO_TARGET_DIR", root / "target")).resolve())
        self.staging = tempfile.TemporaryDirectory()
        prefix = Path(self.staging.name)
        subprocess.run(
            [str(root / "scripts/install"), f"--built={built}", str(prefix)],
            env={**os.environ, "DESTDIR": ""},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        # A wheel can hold no links, and would have a copy of the binary for each.
        for link in list(filter(Path.is_symlink, (prefix / "bin").iterdir())):
            link.unlink()
            link.write_text(SUBCOMMAND.format(name=link.name))
            link.chmod(0o755)
        # Installers put these in the environment's own bin, lib, include and share.
        for file in filter(Path.is_file, sorted(prefix.rglob("*"))):
            if file.parent == prefix / "bin":
                build_data["shared_scripts"][str(file)] = file.name
            else:
                build_data["shared_data"][str(file)] = str(file.relative_to(prefix))
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-manylinux_{GLIBC.replace('.', '_')}_{platform.machine()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.staging.cleanup()
