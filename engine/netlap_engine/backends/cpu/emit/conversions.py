"""Between the bits in memory and float32 lanes."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from netlap_engine.backends.cpu.elements import Element, Prescaled
from netlap_engine.backends.cpu.emit.values import BF16, F16, F32, I8, I16, I32, Bits, Vec
from netlap_engine.ops import Grid

AT_ONCE = 4  # vectors whose codes fill one register, and cost less to encode together

_TYPES = {"float32": F32, "float16": I16, "bfloat16": I16}
_X86_ROUNDS = {4: "sse2.cvtps2dq", 8: "avx.cvt.ps2dq.256", 16: "avx512.mask.cvtps2dq.512"}
_X86_PACKS = {4: "sse2.{}.128", 8: "avx2.{}", 16: "avx512.{}.512"}


def type_of(element: Element) -> Any:
    """16-bit floats move as integers, which every instruction set can shuffle."""
    return _TYPES.get(element.name) or ir.IntType(8 * element.size)


def multiplier(grid: Grid) -> float:
    """CPUs round halves to even. A scale larger by its last bit moves them away from zero."""
    return grid.scale * (1 + 2**-23) if grid.halves_away else grid.scale


def decode(bits: Bits, element: Element) -> Vec:
    if element.name == "float32":
        return bits.to_vec()
    if element.name == "bfloat16":
        return bits.converted("zext", I32).apply("shl", 16).to_vec()
    if element.name == "float16" and bits.code.isa.converts_fp16:
        return bits.viewed(F16).converted("fpext", F32).to_vec()
    if element.name == "float16":  # move the fields into place, then correct the exponent's bias
        return bits.converted("sext", I32).apply("shl", 13).apply("and_", ~0x70000000).to_vec() * 2.0**112
    assert element.grid
    codes = bits.converted("zext" if element.name.startswith("u") else "sext", I32)
    step = 1 / element.grid.scale
    if element.grid.zero:
        return codes.apply("sub", element.zero).converted("sitofp", F32).to_vec() * step
    steps = codes.converted("sitofp", F32).to_vec()
    return steps.fma(step, -element.zero * step) if element.zero else steps * step  # 128 * step is exact


def encode(values: Sequence[Vec], element: Element) -> list[Bits]:
    """Of up to AT_ONCE vectors."""
    if element.name == "float32":
        return [value.to_bits() for value in values]
    if element.is_exact:  # they are whole numbers already
        return [
            value.to_bits().converted("fptosi", I32).converted("trunc", type_of(element)) for value in values
        ]
    if element.grid is None:
        narrow = F16 if element.name == "float16" else BF16
        return [value.to_bits().converted("fptrunc", narrow).viewed(I16) for value in values]
    grid, code = element.grid, values[0].code
    if not isinstance(grid, Prescaled):  # x86 would round a value beyond 2^31 to the lowest integer
        values = [(value * multiplier(grid)).at_most(1000) for value in values]
    narrowed = {"x86_64": _x86_codes, "aarch64": _arm_codes}.get(code.isa.architecture, _plain_codes)
    codes = narrowed([*values, *[values[-1]] * (AT_ONCE - len(values))], element.zero)
    sign = "u" if code.isa.is_x86 else "s"
    if grid.low > -128:
        codes = codes.intrinsic(f"{sign}max", codes.filled(element.stored(grid.low)))
    if grid.high < 127:
        codes = codes.intrinsic(f"{sign}min", codes.filled(element.stored(grid.high)))
    if code.isa.is_arm:  # NEON has no vector of four bytes, so they move as one word
        return [codes.viewed(I32).shuffle([i]).viewed(I8) for i in range(len(values))]
    return [codes.shuffle(range(i * code.lanes, (i + 1) * code.lanes)) for i in range(len(values))]


def _plus(shorts: Bits, zero: int) -> Bits:
    return shorts.intrinsic("sadd.sat", shorts.filled(zero)) if zero else shorts


def _x86_codes(values: Sequence[Vec], zero: int) -> Bits:
    """Round, and saturate to unsigned bytes. The packing instructions work within each 16 bytes."""
    code, lanes = values[0].code, values[0].code.lanes

    def rounded(value: Vec) -> Bits:
        integers = ir.VectorType(I32, lanes)
        unmasked = (integers(None), I16(-1), I32(4)) if lanes == 16 else ()
        return Bits(code, code.call(f"llvm.x86.{_X86_ROUNDS[lanes]}", integers, value.ir, *unmasked))

    def packed(instruction: str, half: Any, a: Bits, b: Bits) -> Bits:
        name = f"llvm.x86.{_X86_PACKS[lanes].format(instruction)}"
        return Bits(code, code.call(name, ir.VectorType(half, 2 * a.count), a.ir, b.ir))

    a, b, c, d = map(rounded, values)
    halves = (_plus(packed("packssdw", I16, *pair), zero) for pair in ((a, b), (c, d)))
    quads = packed("packuswb", I8, *halves).viewed(I32)
    return quads.shuffle([4 * part + value for value in range(4) for part in range(lanes // 4)]).viewed(I8)


def _arm_codes(values: Sequence[Vec], zero: int) -> Bits:
    """Round, and saturate to signed bytes."""
    code = values[0].code

    def packed(half: Any, a: Bits, b: Bits) -> Bits:
        name, result = f"llvm.aarch64.neon.sqxtn.v{a.count}{half}", ir.VectorType(half, a.count)
        return Bits.joined([Bits(code, code.call(name, result, each.ir)) for each in (a, b)])

    a, b, c, d = (
        Bits(code, code.call("llvm.aarch64.neon.fcvtns.v4i32.v4f32", ir.VectorType(I32, 4), value.ir))
        for value in values
    )
    return packed(I8, _plus(packed(I16, a, b), zero), _plus(packed(I16, c, d), zero))


def _plain_codes(values: Sequence[Vec], zero: int) -> Bits:
    """Likewise, without a rounding conversion: a sum with 1.5 * 2^23 has the integer in its lowest bits."""

    def shorts(value: Vec) -> Bits:
        inside = (value > -128 - zero).pick(value.at_most(127 - zero), -128 - zero)
        return (inside + 1.5 * 2**23).to_bits().viewed(I32).converted("trunc", I16)

    codes = Bits.joined([*map(shorts, values)]).converted("trunc", I8)
    return codes.apply("add", zero) if zero else codes
