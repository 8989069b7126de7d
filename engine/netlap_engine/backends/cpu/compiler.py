"""From kernels to addresses of machine code, through the disk cache."""

import ctypes
import functools
import hashlib
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir
from llvmlite.binding import ffi

from netlap_engine import cache, forking, mapped
from netlap_engine.backends.cpu import host
from netlap_engine.backends.cpu.crew import Crew
from netlap_engine.backends.cpu.isa import InstructionSet

# Taken now, while the files are those that were imported: a package can be upgraded under a running process.
_GENERATOR = f"{cache.source_digest()} {llvmlite.__version__} {llvm.llvm_version_info}"

_MOST_THREADS = 8  # Python keeps no more than these busy
_LINUX = {"armv7": "armv7-unknown-linux-gnueabihf"}
# LLVM's older scheduler would load a whole turn's weights at once, and spill. RISC-V's pause is a hint.
_ALWAYS = {"armv7": ("vfp3", "use-misched"), "riscv64": ("m", "a", "f", "d", "c", "zihintpause")}


class Definable(Protocol):
    """Hashable, with a repr that tells it from any other."""

    def define(self, module: Any, symbol: str, isa: InstructionSet) -> None: ...


Some = TypeVar("Some", bound=Definable)


class Compiler:
    """For any CPU. Unless another `triple` is given, it runs Linux."""

    def __init__(self, isa: InstructionSet, triple: str | None = None) -> None:
        self._isa, self._triple = isa, triple or _linux(isa)
        self.machine = _target_machine(isa, self._triple)
        self.all_cached = True

    def object_files(
        self, functions: Iterable[Some], meanwhile: Callable[[], None] = lambda: None
    ) -> dict[Some, tuple[str, bytes]]:
        """Each with its symbol, which stands for its code. `meanwhile` runs if LLVM has work, beside it."""
        keys = {function: f"{_GENERATOR} {self._triple} {self._isa} {function!r}" for function in functions}
        symbols = {
            each: "netlap_" + hashlib.sha256(key.encode()).hexdigest()[:24] for each, key in keys.items()
        }
        codes = {function: code for function, key in keys.items() if (code := cache.read("cpu", key))}
        missing = [function for function in keys if function not in codes]

        def emit(function: Some, module: Any) -> None:
            with module, _target_machine(self._isa, self._triple) as machine:
                codes[function] = _emit_object(machine, module)

        with Crew(_MOST_THREADS) as crew:
            for function in missing:
                module = self._parse(function, symbols[function], llvm.create_context())
                crew.add(functools.partial(emit, function, module))
            if missing:
                meanwhile()
        for function in missing:
            self.all_cached = False
            cache.write("cpu", keys[function], codes[function])
        return {function: (symbol, codes[function]) for function, symbol in symbols.items()}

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

    def __init__(
        self,
        isa: InstructionSet,
        functions: Iterable[Definable],
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        compiler = Compiler(isa, _triple(isa))
        # llvmlite's own memory manager keeps an object's code and constants within reach of each other.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), compiler.machine, use_lmm=True)
        weakref.finalize(self, _unload, self._engine).atexit = False
        objects = compiler.object_files(functions, meanwhile)
        for _, code in objects.values():
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self.was_cached = compiler.all_cached
        self._engine.finalize_object()
        self.addresses: dict[Definable, int] = {
            function: self._engine.get_function_address(symbol) for function, (symbol, _) in objects.items()
        }
        release_llvm()
        if self.was_cached:
            meanwhile()


def release_llvm() -> None:
    """Some 40 MB of its code, which weights would otherwise come on top of."""
    mapped.release_library("libllvmlite")


def _emit_object(machine: Any, module: Any) -> bytes:
    """`machine.emit_object` without llvmlite's lock. LLVM needs none between contexts and target machines."""
    with ffi.OutputString() as error:
        if not (buffer := _unlocked_emit()(machine, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


@functools.cache
def _unlocked_emit() -> Any:
    locked = ffi.lib.LLVMPY_TargetMachineEmitToMemory
    function = ctypes.CDLL(ffi.lib._name, handle=ffi.lib._handle).LLVMPY_TargetMachineEmitToMemory
    function.argtypes, function.restype = locked.argtypes, locked.restype
    return function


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
