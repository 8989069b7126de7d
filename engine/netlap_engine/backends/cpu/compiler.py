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


class Definable(Protocol):
    """Hashable, with a repr that tells it from any other."""

    def define(self, module: Any, symbol: str, isa: InstructionSet) -> None: ...


class Library:
    """Loaded code, which lives as long as this object. It holds no data addresses, so it can be cached."""

    def __init__(self, isa: InstructionSet, functions: Iterable[Definable]) -> None:
        machine = _target_machine(isa)
        # llvmlite's own memory manager keeps an object's code and constants within reach of each other.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=True)
        weakref.finalize(self, _unload, self._engine).atexit = False
        self.was_cached = True
        symbols = {}
        for function in dict.fromkeys(functions):
            key = f"{_GENERATOR} {_triple(isa)} {isa} {function!r}"
            symbols[function] = symbol = "netlap_" + hashlib.sha256(key.encode()).hexdigest()[:24]
            code = cache.read("cpu", key)
            if code is None:
                self.was_cached = False
                with llvm.create_context() as context, _parse(function, symbol, isa, context) as module:
                    code = machine.emit_object(module)
                cache.write("cpu", key, code)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.addresses: dict[Definable, int] = {
            function: self._engine.get_function_address(symbol) for function, symbol in symbols.items()
        }


def _unload(engine: Any) -> None:
    with forking.postponed():  # this too takes llvmlite's lock, in whichever thread collects garbage
        engine.close()


def assembly(function: Definable, isa: InstructionSet) -> str:
    """For reading and for tests; `isa` need not be the host's."""
    with llvm.create_context() as context, _parse(function, "kernel", isa, context) as module:
        return str(_target_machine(isa).emit_assembly(module))


def _parse(function: Definable, symbol: str, isa: InstructionSet, context: Any) -> Any:
    """The generators write the loops they mean, so LLVM's IR optimiser would only cost time."""
    module = ir.Module()
    module.triple = _triple(isa)
    function.define(module, symbol, isa)
    parsed = llvm.parse_assembly(str(module), context)
    parsed.verify()
    return parsed


def _triple(isa: InstructionSet) -> str:
    if isa.architecture == host.architecture():
        return str(llvm.get_process_triple())
    return f"{isa.architecture}-unknown-linux-gnu"


def _target_machine(isa: InstructionSet) -> Any:
    if isa.architecture == host.architecture():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(_triple(isa))
    features = ",".join(f"+{name}" for name in isa.extensions)
    return target.create_target_machine(
        isa.llvm_cpu, features, opt=2, reloc="pic", codemodel="small", jit=True
    )
