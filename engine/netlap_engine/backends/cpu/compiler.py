"""From kernels to addresses of machine code, through the disk cache."""

import hashlib
import weakref
from collections.abc import Iterable
from typing import Any, Protocol

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from netlap_engine import cache, forking
from netlap_engine.backends.cpu import host
from netlap_engine.backends.cpu.isa import InstructionSet

# Taken now, while the files are those that were imported: a package can be upgraded under a running process.
_GENERATOR = f"{cache.source_digest()} {llvmlite.__version__} {llvm.llvm_version_info}"

_LINUX = {"armv7": "armv7-unknown-linux-gnueabihf"}
# LLVM's older scheduler would load a whole turn's weights at once, and spill. RISC-V's pause is a hint.
_ALWAYS = {"armv7": ("vfp3", "use-misched"), "riscv64": ("m", "a", "f", "d", "c", "zihintpause")}


class Definable(Protocol):
    """Hashable, with a repr that tells it from any other."""

    def define(self, module: Any, symbol: str, isa: InstructionSet) -> None: ...


class Compiler:
    """For any CPU. Unless another `triple` is given, it runs Linux."""

    def __init__(self, isa: InstructionSet, triple: str | None = None) -> None:
        self._isa, self._triple = isa, triple or _linux(isa)
        self.machine = _target_machine(isa, self._triple)
        self.all_cached = True

    def object_file(self, function: Definable) -> tuple[str, bytes]:
        """With the function's symbol, which stands for its code."""
        key = f"{_GENERATOR} {self._triple} {self._isa} {function!r}"
        symbol = "netlap_" + hashlib.sha256(key.encode()).hexdigest()[:24]
        if (code := cache.read("cpu", key)) is None:
            self.all_cached = False
            with llvm.create_context() as context, self._parse(function, symbol, context) as module:
                code = self.machine.emit_object(module)
            cache.write("cpu", key, code)
        return symbol, code

    def assembly(self, function: Definable) -> str:
        with llvm.create_context() as context, self._parse(function, "kernel", context) as module:
            return str(self.machine.emit_assembly(module))

    def _parse(self, function: Definable, symbol: str, context: Any) -> Any:
        """The generators write the loops they mean, so LLVM's IR optimiser would only cost time."""
        module = ir.Module()
        module.triple, module.data_layout = self._triple, str(self.machine.target_data)
        function.define(module, symbol, self._isa)
        parsed = llvm.parse_assembly(str(module), context)
        parsed.verify()
        return parsed


class Library:
    """Loaded code, which lives as long as this object. It holds no data addresses, so it can be cached."""

    def __init__(self, isa: InstructionSet, functions: Iterable[Definable]) -> None:
        compiler = Compiler(isa, _triple(isa))
        # llvmlite's own memory manager keeps an object's code and constants within reach of each other.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), compiler.machine, use_lmm=True)
        weakref.finalize(self, _unload, self._engine).atexit = False
        symbols = {}
        for function in dict.fromkeys(functions):
            symbols[function], code = compiler.object_file(function)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self.was_cached = compiler.all_cached
        self._engine.finalize_object()
        self.addresses: dict[Definable, int] = {
            function: self._engine.get_function_address(symbol) for function, symbol in symbols.items()
        }


def _unload(engine: Any) -> None:
    with forking.postponed():  # this too takes llvmlite's lock, in whichever thread collects garbage
        engine.close()


def assembly(function: Definable, isa: InstructionSet) -> str:
    """For reading and for tests; `isa` need not be the host's."""
    return Compiler(isa, _triple(isa)).assembly(function)


def _linux(isa: InstructionSet) -> str:
    return _LINUX.get(isa.architecture, f"{isa.architecture}-unknown-linux-gnu")


def _triple(isa: InstructionSet) -> str:
    return str(llvm.get_process_triple()) if isa.architecture == host.architecture() else _linux(isa)


def _target_machine(isa: InstructionSet, triple: str) -> Any:
    if isa.architecture == host.architecture():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    implied = () if isa.is_x86 else (*_ALWAYS.get(isa.architecture, ()), *isa.needs)
    features = ",".join(f"+{name}" for name in (*implied, *isa.extensions))
    abi = "lp64d" if isa.architecture == "riscv64" else ""
    return llvm.Target.from_triple(triple).create_target_machine(
        isa.llvm_cpu, features, opt=2, reloc="pic", codemodel="small", jit=True, abiname=abi
    )
