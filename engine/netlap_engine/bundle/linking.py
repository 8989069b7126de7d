"""Kernels, the scheduler and the C code as one executable or library, by zig's cross-compiler."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from netlap_engine.bundle.targets import Target
from netlap_engine.errors import NetlapError, UsageError, how_to_install
from netlap_engine.topology.core_types import ARMV8_0_CORES, IN_ORDER_CORES, arm_core_numbers

SOURCES = Path(__file__).parent / "c"
C_FLAGS = (
    "-std=c11",
    "-D_GNU_SOURCE",
    "-D_FILE_OFFSET_BITS=64",
    "-O2",
    "-Wall",
    "-Wextra",
    "-Werror",
    f"-I{SOURCES}",
)
_STATE_WORDS = ("threads", "spins", "mutex", "condition", "lock", "unlock", "wait", "wake_all", "queues")


def require_linker() -> None:
    if importlib.util.find_spec("ziglang") is None:
        raise UsageError(f"a device without Python needs {how_to_install('bundle')}")


def key_of(symbol: str) -> int:
    """By which a model's file names a kernel."""
    return int(symbol[-16:], 16)


def c_text(text: str) -> str:
    """A literal in which nothing but letters and digits is written as itself."""
    escaped = (chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(escaped)}"'


@dataclass(frozen=True)
class Program:
    target: Target
    kernels: Mapping[str, bytes]
    sources: Sequence[Path] = ()  # of C, beside the engine's own
    generated: Mapping[str, str] = field(default_factory=dict)  # more of them, by name

    def link(self, path: Path) -> None:
        """Static, so that it needs nothing of the device but Linux."""
        with tempfile.TemporaryDirectory(prefix="netlap-") as folder:
            files = self.write_files(Path(folder))
            _zig(Path(folder), "cc", *self._flags("musl"), "-static", "-s", *files, "-o", path.absolute())

    def archive(self, folder: Path) -> None:
        """libnetlap.a for glibc, with its header and an example."""
        with tempfile.TemporaryDirectory(prefix="netlap-") as name:
            work, objects = Path(name), []
            for file in self.write_files(work):
                objects.append(Path(file).with_suffix(".o").name)
                if file.endswith(".c"):
                    _zig(work, "cc", *self._flags("gnu"), "-fPIC", "-g0", "-c", file, "-o", objects[-1])
            _zig(work, "ar", "rcsD", (folder / "libnetlap.a").absolute(), *objects)
        for file in ("netlap.h", "example.c"):
            shutil.copyfile(SOURCES / file, folder / file)

    def write_files(self, folder: Path) -> list[str]:
        """All that a C compiler must be given, run in that folder."""
        from netlap_engine.backends.cpu.compiler import Compiler, Definable
        from netlap_engine.backends.cpu.threads.scheduler import Quit, Run, Serve
        from netlap_engine.bundle.plans import all_of

        compiler = Compiler(all_of(self.target)[-1])
        functions: list[Definable] = [Run(), Serve(), Quit()]
        scheduler = dict(compiler.object_files(functions).values())
        files = {f"{symbol}.o": code for symbol, code in {**scheduler, **self.kernels}.items()}
        texts = {"generated.c": self._tables(*scheduler), **self.generated}
        for name, data in {**files, **{name: text.encode() for name, text in texts.items()}}.items():
            (folder / name).write_bytes(data)
        return [*map(str, (SOURCES / "netlap.c", SOURCES / "cpu.c", *self.sources)), *texts, *files]

    def _flags(self, libc: str) -> list[str]:
        return ["-target", self.target.triple.format(libc), f"-mcpu={self.target.cpu}", *C_FLAGS]

    def _tables(self, run: str, serve: str, quit: str) -> str:
        """What c/generated.h declares."""
        from netlap_engine.backends.cpu.threads import pool, scheduler

        def cores(names: frozenset[str]) -> str:
            numbers = "".join(f"{maker << 12 | part:#x}, " for maker, part in arm_core_numbers(names))
            return f"(const uint32_t[]){{{numbers}0}}"

        kernels = sorted(self.kernels, key=key_of)
        state = ", ".join(f".{name} = {scheduler.STATE[name]}" for name in _STATE_WORDS)
        lines = [
            '#include "generated.h"',
            f"void {run}(int64_t *), {serve}(int64_t, int64_t), {quit}(int64_t);",
            *(f"void {symbol}(void);" for symbol in kernels),
            "static const struct kernel kernels[] = {",
            *(f"    {{{key_of(symbol):#x}u, {symbol}}}," for symbol in kernels),
            "    {0, 0},",
            "};",
            "const struct generated netlap_generated = {",
            f"    kernels, {len(kernels)}, {run}, {serve}, {quit}, {{{state}}},",
            f"    {scheduler.WORDS_APART}, {pool.SPINS}, {pool.SPINS_WHEN_CROWDED},",
            f"    {cores(IN_ORDER_CORES)},",
            f"    {cores(ARMV8_0_CORES)},",
            "};",
        ]
        return "\n".join(lines) + "\n"


def _zig(folder: Path, tool: str, *arguments: str | Path) -> None:
    """The arguments go in a file, since a zoo's kernels are too many for one command."""
    require_linker()
    quoted = (str(each).replace("\\", "/").replace('"', '\\"') for each in arguments)
    (folder / "arguments").write_text("\n".join(f'"{each}"' for each in quoted), encoding="utf-8")
    command = [sys.executable, "-m", "ziglang", tool, "@arguments"]
    done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", check=False)
    if done.returncode:
        raise NetlapError(f"zig {tool} failed: {' '.join(done.stderr.split())[:1000]}")
