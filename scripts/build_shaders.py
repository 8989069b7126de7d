"""Compiles the shaders to the SPIR-V that ships in the wheel; with --check, only tells whether it is current.

It uses the glslang that scripts/install-vulkan pins, since another version gives other bytes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMPILER = ROOT / ".tools/vulkan/bin/glslang"
SOURCES = ROOT / "engine/netlap_engine/backends/vulkan/shaders"
BINARIES = SOURCES / "built"
BITS = {"fp32": 32, "fp16": 16, "int8": 8, "int8-dot": 8}
READ_CODES = {"along_lanes", "dense", "download", "elementwise", "pool", "reduce_rows"}
READ_TEXELS = {"conv_depthwise", "conv_grouped", "conv_tiled"}
USE_DOT = {"conv_grouped", "conv_tiled", "dense"}


def builds_of(shader: str) -> list[str]:
    if shader.endswith("_matrices"):
        return ["fp16"]
    builds = [
        "fp32",
        "fp16",
        *["int8"] * (shader in READ_CODES | READ_TEXELS),
        *["int8-dot"] * (shader in USE_DOT),
    ]
    return builds + [f"{build}.texels" for build in builds if shader in READ_TEXELS]


def compile_shader(source: Path, build: str) -> bytes:
    """Only matrices and dot products need more than Vulkan 1.0."""
    precision, _, texels = build.partition(".")
    uses_dot = precision == "int8-dot"
    version = "vulkan1.2" if source.stem.endswith("_matrices") else "vulkan1.1" if uses_dot else "vulkan1.0"
    macros = [f"-DBITS={BITS[precision]}", f"-DDOT={int(uses_dot)}", f"-DTEXELS={int(bool(texels))}"]
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder) / "shader.spv"
        options = ["--quiet", "--target-env", version, *macros]
        subprocess.run([str(COMPILER), *options, "-o", str(binary), str(source)], check=True)
        return binary.read_bytes()


def compile_all() -> dict[str, bytes]:
    jobs = [(source, build) for source in sorted(SOURCES.glob("*.comp")) for build in builds_of(source.stem)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        binaries = pool.map(lambda job: compile_shader(*job), jobs)
        return {
            f"{source.stem}.{build}.spv": code for (source, build), code in zip(jobs, binaries, strict=True)
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="change nothing; fail if a binary is out of date"
    )
    check = parser.parse_args().check
    if not COMPILER.exists():
        sys.exit("glslang is missing: run scripts/install-vulkan")
    try:
        wanted = compile_all()
    except subprocess.CalledProcessError as error:
        sys.exit(f"glslang rejected {error.cmd[-1]}")
    present = {path.name: path.read_bytes() for path in BINARIES.glob("*.spv")}
    stale = sorted(name for name in {*wanted, *present} if wanted.get(name) != present.get(name))
    if check and stale:
        sys.exit(f"out of date: {', '.join(stale)}; run scripts/build_shaders.py")
    BINARIES.mkdir(exist_ok=True)
    for name in stale:
        if name in wanted:
            (BINARIES / name).write_bytes(wanted[name])
        else:
            (BINARIES / name).unlink()


if __name__ == "__main__":
    main()
