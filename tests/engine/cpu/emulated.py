"""AVX-512's and AMX's instructions, written from Intel's descriptions, so that any AVX2 machine tests them.

The generators emit just what they would for the real instruction set, and LLVM splits the long vectors.
"""

import contextlib
import ctypes
import threading
from dataclasses import replace
from unittest import mock

import numpy as np
from llvmlite import ir

from netlap_engine.backends.cpu import compiler, isa
from netlap_engine.backends.cpu.emit.builder import Builder
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.values import BF16, F32, I8, I16, I32, I64, Bits

_call, _converted, _target_machine = Code.call, Bits.converted, compiler._target_machine
_tiles = threading.local()


def _floats_dot(total, a, b):
    for move in (("shl", 16), ("and_", -65536)):
        left, right = (each.viewed(I32).apply(*move).viewed(F32) for each in (a, b))
        total += left.apply("fmul", right)
    return total


def _in_pairs(name, result, a, b):
    count = 2 * result.count
    halves = [[each.shuffle(range(i, i + count)).ir for each in (a, b)] for i in range(0, a.count, count)]
    return Bits.joined(
        [Bits(a.code, _call(a.code, f"llvm.x86.avx2.{name}", result, *half)) for half in halves]
    )


def _shorts_dot(a, b):
    return _in_pairs("pmadd.wd", ir.VectorType(I32, 8), a, b)


def _bytes_dot(total, a, b):
    a, b = a.viewed(I16), b.viewed(I16)
    even = _shorts_dot(a.apply("and_", 255), b.apply("shl", 8).apply("ashr", 8))
    return total + even + _shorts_dot(a.apply("lshr", 8), b.apply("ashr", 8))


def _pack(a, b, scalar, low, high):
    each = 4 * a.count // 16
    order = [side * a.count + part * each + i for part in range(4) for side in (0, 1) for i in range(each)]
    both = Bits.joined([a, b]).shuffle(order)
    return (
        both.intrinsic("smax", both.filled(low))
        .intrinsic("smin", both.filled(high))
        .converted("trunc", scalar)
    )


def _round(x, *unmasked):
    halves = (x.shuffle(range(first, first + 8)) for first in (0, 8))
    result = ir.VectorType(I32, 8)
    return Bits.joined(
        [Bits(x.code, _call(x.code, "llvm.x86.avx.cvt.ps2dq.256", result, h.ir)) for h in halves]
    )


_ON_VECTORS = {
    "avx512.vpdpbusd.256": _bytes_dot,
    "avx512.vpdpbusd.512": _bytes_dot,
    "avx512.pmaddw.d.512": _shorts_dot,
    "avx512.pmaddubs.w.512": lambda a, b: _in_pairs("pmadd.ub.sw", ir.VectorType(I16, 16), a, b),
    "avx512bf16.dpbf16ps.512": _floats_dot,
    "avx512.packssdw.512": lambda a, b: _pack(a, b, I16, -32768, 32767),
    "avx512.packuswb.512": lambda a, b: _pack(a, b, I8, 0, 255),
    "avx512.mask.cvtps2dq.512": _round,
    "avx512.rcp14.ps.512": lambda x, _: x.filled(1).apply("fdiv", x),
    "avx512.rsqrt14.ps.512": lambda x, _: x.filled(1).apply("fdiv", x.intrinsic("sqrt")),
}


def _rows(register, address, pitch):
    for row in range(len(_tiles.registers[register])):
        memory = (ctypes.c_uint8 * _tiles.registers[register].shape[1]).from_address(address + row * pitch)
        yield _tiles.registers[register][row], np.frombuffer(memory, np.uint8)


def _configure(address, *_):
    settings = ctypes.string_at(address, 64)
    _tiles.registers = [np.zeros((settings[48 + i], settings[16 + 2 * i]), np.uint8) for i in range(8)]


def _load(*place):
    for row, memory in _rows(*place):
        row[:] = memory


def _store(*place):
    for row, memory in _rows(*place):
        memory[:] = row


def _multiply(totals, a, b):
    with np.errstate(all="ignore"):
        totals += a @ b.reshape(len(b), 16, -1).transpose(0, 2, 1).reshape(-1, 16)


def _multiply_bytes(*registers):
    totals, a, b = (_tiles.registers[index] for index in registers)
    _multiply(totals.view(np.int32), a.astype(np.int32), b.view(np.int8).astype(np.int32))


def _multiply_bf16(*registers):
    totals, *operands = (_tiles.registers[index] for index in registers)
    floats = ((each.view(np.uint16).astype(np.uint32) << 16).view(np.float32) for each in operands)
    _multiply(totals.view(np.float32), *floats)


_ON_TILES = {
    name: ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(function)
    for name, function in {
        "ldtilecfg": _configure,
        "tileloadd64": _load,
        "tileloaddt164": _load,
        "tilestored64": _store,
        "tdpbusd": _multiply_bytes,
        "tdpbf16ps": _multiply_bf16,
        "tilezero": lambda register, *_: _tiles.registers[register].fill(0),
        "tilerelease": lambda *_: vars(_tiles).clear(),
    }.items()
}


def _call_subroutine(code, name, result, operands):
    """Inline, the many instructions that stand for one would take LLVM minutes."""
    module = code.function.module
    arguments = [Bits(code, each).viewed(I32).ir for each in operands if isinstance(each.type, ir.VectorType)]
    if name not in module.globals:
        function = ir.Function(module, ir.FunctionType(result, [each.type for each in arguments]), name)
        function.linkage = "internal"
        caller, code.builder = code.builder, Builder(function.append_basic_block())
        types = [
            I16 if each.type.element is BF16 else each.type.element for each in operands[: len(arguments)]
        ]
        code.builder.ret(
            _ON_VECTORS[name](*map(Bits.viewed, (Bits(code, a) for a in function.args), types)).ir
        )
        code.builder = caller
    return code.builder.call(module.globals[name], arguments)


def _emulating_call(code, name, result, *operands):
    short = name.removeprefix("llvm.x86.")
    if short in _ON_VECTORS:
        return _call_subroutine(code, short, result, operands)
    if short not in _ON_TILES:
        return _call(code, name, result, *operands)
    words = [
        code.builder.ptrtoint(each, I64) if isinstance(each.type, ir.PointerType) else I64(each.constant)
        for each in operands
    ]
    address = I64(ctypes.cast(_ON_TILES[short], ctypes.c_void_p).value)
    callback = code.builder.inttoptr(address, ir.FunctionType(result, [I64] * 3).as_pointer())
    return code.builder.call(callback, [*words, I64(0), I64(0), I64(0)][:3])


def _emulating_conversion(bits, operation, scalar):
    if scalar is not BF16:
        return _converted(bits, operation, scalar)
    whole = bits.viewed(I32)
    return (
        (whole + whole.apply("lshr", 16).apply("and_", 1))
        .apply("add", 0x7FFF)
        .apply("lshr", 16)
        .converted("trunc", I16)
    )


@contextlib.contextmanager
def instruction_set(name):
    """Inside, kernels are made for the named instruction set, whatever the host has beyond AVX2."""
    emulated = replace(isa.INSTRUCTION_SETS[name], llvm_cpu="x86-64-v3")
    with (
        mock.patch.object(isa, "choose", lambda *_: emulated),
        mock.patch.object(
            compiler,
            "_target_machine",
            lambda _, triple: _target_machine(isa.INSTRUCTION_SETS["avx2"], triple),
        ),
        mock.patch.object(compiler, "cache", mock.Mock(read=lambda *key: None)),  # the code holds addresses
        mock.patch.object(Code, "call", _emulating_call),
        mock.patch.object(Bits, "converted", _emulating_conversion),
    ):
        yield
