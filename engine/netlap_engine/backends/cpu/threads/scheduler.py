"""The generated scheduler: runs a table of launches in order, each launch's tasks on all threads.

There is no barrier that every thread must reach, so a thread that is descheduled or asleep delays only the
task it holds. Opening a launch deals its tasks to the threads' queues in equal runs, which keeps a thread
on the same part of the image from layer to layer. A thread empties its own queue and then the others',
which balances big and little cores. Whoever finishes the last task opens the next launch.

A queue is one 64-bit word, (launch, stop, next), so that one atomic add claims a task and says whose it is. A
launch cannot end while a thread holds an unreported task, so all claims between two reports belong to it.
Every shared word that changes is accessed atomically, with the order that ARM's weak memory model needs:
results are released by the report, and acquired by the claim of a later task.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from netlap_engine.backends.cpu.elements import INT32, INT64
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import I32, I64, POINTER, Flag, Index, Int
from netlap_engine.backends.cpu.isa import InstructionSet

WORDS_APART = 16  # 128 bytes, for CPUs that fetch cache lines in pairs

_SETTINGS = ("threads", "spins", "mutex", "condition", "lock", "unlock", "wait", "wake_all")
_OF_THE_RUN = ("table", "stop", "scratch", "scratch_bytes", "quit")
# Where each word of the pool's state is. `epoch` counts events that a waiting thread should look at.
STATE = {
    **{name: index for index, name in enumerate(_SETTINGS)},
    **{name: WORDS_APART + index for index, name in enumerate(_OF_THE_RUN)},
    "epoch": 2 * WORDS_APART,
    "finished": 2 * WORDS_APART + 1,
    "sleepers": 3 * WORDS_APART,
    "remaining": 4 * WORDS_APART,
    "queues": 5 * WORDS_APART,
}
LAUNCH_FIELDS = ("kernel", "arguments", "tasks")

# ARM's barrier takes some tens of cycles, like x86's pause; its own yield takes one.
_PAUSES: dict[str, tuple[Any, ...]] = {
    "x86_64": ("x86.sse2.pause",),
    "aarch64": ("aarch64.isb", I32(15)),
    "armv7": ("arm.isb", I32(15)),
    "riscv64": ("riscv.pause",),
}

_TASK_RANGE = 1 << 21
MAX_TASKS = _TASK_RANGE // 2  # leaves room for the failed claims that also count up `next`
MAX_LAUNCHES = 1 << 21


@dataclass(frozen=True)
class Run:
    """run(job): the caller works as thread 0 until the end.

    A job is the words (state, first, table, stop, scratch, scratch_bytes).
    """

    def define(self, module: Any, symbol: str, isa: InstructionSet) -> None:
        code = Code(module, symbol, [POINTER], isa, bits=64)
        job = Pointer(code, code.function.args[0], INT64)
        state, first, *of_the_run = ((job + index).load_int() for index in range(6))
        pool = _Pool(code, state)
        for name, value in zip(_OF_THE_RUN, of_the_run, strict=False):
            pool.write(name, value)
        is_alone = pool.read("threads").equals(1)
        with pool.flushing_denormals():
            with code.when(is_alone):
                pool.work_alone(first)
            with code.when(~is_alone):
                pool.write("finished", 0)
                pool.open(first, code.int(0))
                pool.work(code.int(0), until="finished")
        code.finish()


@dataclass(frozen=True)
class Serve:
    """serve(state, thread): a worker's whole life."""

    def define(self, module: Any, symbol: str, isa: InstructionSet) -> None:
        code = Code(module, symbol, [I64] * 2, isa, bits=64)
        state, thread = (Int(code, argument) for argument in code.function.args)
        pool = _Pool(code, state)
        with pool.flushing_denormals():
            pool.work(thread, until="quit")
        code.finish()


@dataclass(frozen=True)
class Quit:
    """quit(state): make every worker return."""

    def define(self, module: Any, symbol: str, isa: InstructionSet) -> None:
        code = Code(module, symbol, [I64], isa, bits=64)
        pool = _Pool(code, Int(code, code.function.args[0]))
        pool.write("quit", 1)
        pool.announce()
        code.finish()


class _Pool:
    def __init__(self, code: Code, state: Int) -> None:
        self.code = code
        self.state = state

    def work_alone(self, first: Int) -> None:
        """Without the atomic additions, which cost more than a small layer does."""
        code = self.code
        with (
            code.loop(first, self.read("stop")) as launch,
            code.loop(0, self._launch(launch, "tasks")) as task,
        ):
            self._run_task(launch, task, 0)

    def work(self, thread: Int, until: str) -> None:
        with self.code.repeat() as again:
            seen = self.read("epoch")
            self._drain(thread)
            unfinished = self.read(until).equals(0)
            with self.code.when(unfinished):
                self._wait(seen)
            again.append(unfinished)

    def open(self, launch: Int, opener: Int) -> None:
        code, threads, launch = self.code, self.read("threads"), self._after_single_tasks(launch, opener)
        exists = launch < self.read("stop")
        with code.when(exists):
            tasks = self._launch(launch, "tasks")
            self.write("remaining", tasks)
            with code.loop(0, threads) as thread:
                first, stop = (self._divide(tasks * t + threads - 1, threads) for t in (thread, thread + 1))
                # An empty queue is left alone: by now the launch may be over and the next one dealt.
                with code.when(first < stop):
                    self.write("queues", (launch * _TASK_RANGE + stop) * _TASK_RANGE + first, thread)
        with code.when(~exists):
            self.write("finished", 1)
        self.announce()

    def announce(self) -> None:
        """Either a thread going to sleep sees the new epoch, or this sees that thread among the sleepers."""
        self._add("epoch", 1)
        with self.code.when(self.read("sleepers") > 0):
            self._call(self.read("lock"), self.read("mutex"))
            self._call(self.read("unlock"), self.read("mutex"))
            self._call(self.read("wake_all"), self.read("condition"))

    def _drain(self, thread: Int) -> None:
        code, threads = self.code, self.read("threads")
        tally = [code.int(0), code.int(0)]  # tasks done, and their launch
        with code.loop(0, threads, 1, tally) as distance:
            owner = thread + distance
            owner = (owner < threads).pick_int(owner, owner - threads)
            with code.when(self._has_task(self.read("queues", owner)), tally), code.repeat(tally) as again:
                claim = self._add("queues", 1, owner)
                with code.when(self._has_task(claim), tally):
                    launch = claim // _TASK_RANGE**2
                    self._run_task(launch, claim % _TASK_RANGE, thread)
                    tally[:] = tally[0] + 1, launch
                again.append(self._has_task(claim + 1))
        done, launch = tally
        with code.when(done > 0), code.when(self._add("remaining", 0 - done).equals(done)):
            self.open(launch + 1, thread)

    def _after_single_tasks(self, launch: Int, thread: Int) -> Int:
        """Runs the launches from here on that have one task, which the other threads need not hear of."""
        code, stop, upcoming = self.code, self.read("stop"), [launch]

        def is_single(launch: Int) -> Flag:
            return (launch < stop) & self._launch(launch.at_most(stop - 1), "tasks").equals(1)

        with code.when(is_single(launch), upcoming), code.repeat(upcoming) as again:
            self._run_task(upcoming[0], 0, thread)
            upcoming[0] += 1
            again.append(is_single(upcoming[0]))
        return upcoming[0]

    def _run_task(self, launch: Int, task: Index, thread: Index) -> None:
        scratch = self.read("scratch") + self.read("scratch_bytes") * thread
        self._call(self._launch(launch, "kernel"), self._launch(launch, "arguments"), task, scratch)

    def _wait(self, seen: Int) -> None:
        """Until the epoch moves on: spin for a while, then sleep."""
        code = self.code
        spins = [self.read("spins")]
        with code.when(self.read("epoch").equals(seen)), code.repeat(spins) as again:
            pause, *operands = _PAUSES[code.isa.architecture]
            code.call(f"llvm.{pause}", ir.VoidType(), *operands)
            spins[0] -= 1
            again.append(self.read("epoch").equals(seen) & (spins[0] > 0))
        with code.when(self.read("epoch").equals(seen)):
            self._call(self.read("lock"), self.read("mutex"))
            self._add("sleepers", 1)
            with code.when(self.read("epoch").equals(seen)):  # waking for nothing is harmless
                forever, no_flags = 0xFFFFFFFF, 0  # only Windows reads these
                self._call(self.read("wait"), self.read("condition"), self.read("mutex"), forever, no_flags)
            self._add("sleepers", -1)
            self._call(self.read("unlock"), self.read("mutex"))

    @contextmanager
    def flushing_denormals(self) -> Iterator[None]:
        """Denormal numbers can make arithmetic many times slower, and are far below any tolerance."""
        code, void = self.code, ir.VoidType()
        if code.isa.is_x86:
            saved, flushing = (Pointer.on_stack(code, 1).to(INT32) for _ in range(2))
            code.call("llvm.x86.sse.stmxcsr", void, saved.ir)
            flushing.store_int(saved.load_int() | 0x8040)  # FTZ and DAZ
            code.call("llvm.x86.sse.ldmxcsr", void, flushing.ir)
            yield
            code.call("llvm.x86.sse.ldmxcsr", void, saved.ir)
        elif code.isa.architecture != "aarch64":  # ARMv7's NEON always flushes, and RISC-V cannot
            yield
        else:
            control = Int(code, code.call("llvm.aarch64.get.fpcr", I64))
            code.call("llvm.aarch64.set.fpcr", void, (control | 1 << 24).ir)  # FZ
            yield
            code.call("llvm.aarch64.set.fpcr", void, control.ir)

    def read(self, name: str, index: Index = 0) -> Int:
        return Int(self.code, self.code.builder.load_atomic(self._word(name, index), "seq_cst", 8, typ=I64))

    def write(self, name: str, value: Index, index: Index = 0) -> None:
        self.code.builder.store_atomic(self.code.int(value).ir, self._word(name, index), "release", 8)

    def _add(self, name: str, amount: Index, index: Index = 0) -> Int:
        """Returns the value before."""
        word = self._word(name, index)
        return Int(self.code, self.code.builder.atomic_rmw("add", word, self.code.int(amount).ir, "seq_cst"))

    def _word(self, name: str, index: Index) -> Any:
        address = self.state + (index * WORDS_APART + STATE[name]) * 8
        return self.code.builder.inttoptr(address.ir, I64.as_pointer())

    def _launch(self, launch: Int, field: str) -> Int:
        address = self.read("table") + (launch * len(LAUNCH_FIELDS) + LAUNCH_FIELDS.index(field)) * 8
        builder = self.code.builder
        return Int(self.code, builder.load(builder.inttoptr(address.ir, POINTER), align=8, typ=I64))

    def _call(self, function: Int, *arguments: Index) -> None:
        builder = self.code.builder
        word = ir.IntType(self.code.isa.pointer_bits)  # as which every ABI here passes a pointer too
        signature = ir.FunctionType(ir.VoidType(), [word] * len(arguments))
        target = builder.inttoptr(function.ir, signature.as_pointer())
        builder.call(target, [builder.trunc(self.code.int(argument).ir, word) for argument in arguments])

    def _divide(self, a: Int, b: Int) -> Int:
        return Int(self.code, self.code.builder.udiv(a.ir, b.ir))

    @staticmethod
    def _has_task(queue: Int) -> Flag:
        return queue % _TASK_RANGE < queue // _TASK_RANGE % _TASK_RANGE
