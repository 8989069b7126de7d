"""Prints llvm-mca's estimates for the inner loops on ARM and RISC-V, which docs/performance.md sums up.

A figure is the time of a loop's multiplying instructions alone, were they independent, over that of the whole
loop. llvm-mca takes every load to hit L1, and knows a core only by LLVM's model of it. Nothing is timed.
"""

import functools
import re
import subprocess
from collections.abc import Iterator, Sequence

from netlap_engine import calibration, ops, synthetic
from netlap_engine.backends.cpu import compiler
from netlap_engine.backends.cpu.isa import CROSS_COMPILED, INSTRUCTION_SETS, InstructionSet
from netlap_engine.backends.cpu.kernels.arithmetic import arithmetic_for
from netlap_engine.backends.cpu.lowering import lower
from netlap_engine.backends.cpu.lowering.plan import Launch
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.graph import Graph, GraphBuilder
from netlap_engine.topology import Caches
from netlap_engine.weights import Unset

LLVM_MCA = "llvm-mca-22"
# LLVM has no model of the A76, and would take the A57's. The Neoverse N1 is the A76's server version.
CORES = {  # LLVM's model, and the instruction set
    "Cortex-A72": ("cortex-a72", "neon"),
    "Cortex-A76": ("neoverse-n1", "neon-v8.2"),
    "Cortex-A53": ("cortex-a53", "neon"),
    "Cortex-A55": ("cortex-a55", "neon-v8.2"),
}
LOOPS = {"gemm": "1x1", "gather": "3x3", "winograd": "Winograd"}
BUNDLES_CORES = {  # LLVM has no model of the Cortex-A7
    "Cortex-A9": ("cortex-a9", "neon-v7"),
    "SiFive P670": ("sifive-p670", "rvv"),
    "SpacemiT X60": ("spacemit-x60", "rvv-256"),
}
_TRIPLES = {"cortex-a9": "armv7-linux-gnueabihf", "sifive-p670": "riscv64", "spacemit-x60": "riscv64"}
_ONE_REGISTER = "# LLVM-MCA-RISCV-LMUL M1\n# LLVM-MCA-RISCV-SEW E32\n"
MULTIPLY = re.compile(
    r"^\t(?:fmla|sdot|bfdot|smull2?|smlal2?|sadalp"
    r"|vmla\.f32(?=.*\[)|vmull\.s8|vmlal\.s16|vpadal\.s16|vf?ma(?:cc|dd)\.v[vfx])\t.*\n",
    re.MULTILINE,
)
CACHES = Caches(32 << 10, 512 << 10, 2 << 20)


@functools.cache
def network(precision: str) -> Graph:
    """A 3x3 convolution that suits Winograd, a 1x1 one, and a 3x3 one that does not."""
    builder = GraphBuilder()
    x = builder.input("x", (128, 56, 56))
    for size, stride in ((3, 1), (1, 1), (3, 3)):
        conv = ops.Conv(128, ops.Window((size, size), (stride, stride), (size // 2,) * 4))
        x = builder.add(conv, x, weights={"weight": Unset((128, 128, size, size))})
    graph = synthetic.fill(builder.finish([x]))
    sample = {"x": synthetic.make_input(graph.shape("x"))}
    return calibration.calibrated(graph, [sample]) if precision == "int8" else graph


def launches(isa: InstructionSet, precision: str) -> list[Launch]:
    return list(lower(network(precision), Machine(arithmetic_for(isa, precision), CACHES, 1)).launches)


def innermost_loops(assembly: str) -> Iterator[str]:
    """Each without its closing branch."""
    for block in re.split(r"^(?=\.LBB\d+_\d+:)", assembly, flags=re.MULTILINE)[1:]:
        label, body = block.split(":", 1)
        if jump := re.search(rf"^.*{re.escape(label)}\b", body, re.MULTILINE):
            yield body[: jump.start()]


def hottest_loop(launch: Launch, isa: InstructionSet) -> str:
    loops = innermost_loops(compiler.assembly(launch.typed, isa))
    return max(loops, key=lambda loop: len(MULTIPLY.findall(loop)))


def shares_of_peak(loops: Sequence[str], model: str) -> list[float]:
    regions = [region for loop in loops for region in (loop, "".join(MULTIPLY.findall(loop)))]
    source = "".join(f"# LLVM-MCA-BEGIN\n{region}# LLVM-MCA-END\n" for region in regions)
    triple = _TRIPLES.get(model, "aarch64")
    source = _ONE_REGISTER * (triple == "riscv64") + source
    command = [LLVM_MCA, f"-mtriple={triple}", f"-mcpu={model}", "-iterations=100"]
    command += ["-mattr=+neon"] * triple.startswith("armv7")  # which an A9 may lack
    report = subprocess.run(command, input=source, text=True, capture_output=True, check=True).stdout
    totals = re.findall(r"Total Cycles: +(\d+)", report)[::2]
    peaks = re.findall(r"Block RThroughput: +([\d.]+)", report)[1::2]
    return [100 * float(peak) / int(total) for peak, total in zip(peaks, totals, strict=True)]


def estimates(cores: dict[str, tuple[str, str]] = CORES) -> dict[tuple[str, str], dict[str, float]]:
    """By arithmetic and loop, then by core."""
    found: dict[tuple[str, str], dict[str, float]] = {}
    for core, (model, newest) in cores.items():
        for precision in ("fp32", "int8") if newest in CROSS_COMPILED else ("fp32", "fp16", "int8"):
            isa = CROSS_COMPILED.get(newest) or INSTRUCTION_SETS["neon" if precision == "fp32" else newest]
            isa = isa.tuned_for([core])
            kinds = {each.kernel.name.split("_")[0]: each for each in launches(isa, precision)}
            loops = {name: hottest_loop(kinds[kind], isa) for kind, name in LOOPS.items() if kind in kinds}
            for name, share in zip(loops, shares_of_peak(list(loops.values()), model), strict=True):
                found.setdefault((arithmetic_for(isa, precision).name, name), {})[core] = share
    return found


def table(found: dict[tuple[str, str], dict[str, float]]) -> str:
    cores = list(dict.fromkeys(core for shares in found.values() for core in shares))
    rows = [["arithmetic", "inner loop", *cores], ["---", "---", *["--:"] * len(cores)]]
    for names, shares in found.items():
        rows.append([*names, *(f"{shares[core]:.0%}" if core in shares else "-" for core in cores)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(table(estimates()), table(estimates(BUNDLES_CORES)), sep="\n\n")
