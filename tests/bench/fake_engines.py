"""Engines that misbehave to order. Workers find them through an entry point, as they would a third party's.

FAKE_SCRIPT maps a model's stem to what the engine does with it. The outputs are the reference's.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import psutil

from netlap import Engine
from netlap.measure.engines.own import load_network
from netlap_engine import DeviceError, DeviceLostError, NetlapWarning, Settings, UnsupportedError


class Scripted(Engine):
    distributions = ("pytest",)

    def load(self, workload, request, folder):
        self.fault = json.loads(os.environ.get("FAKE_SCRIPT", "{}")).get(workload.path.stem)
        self.runs, self.outputs, self.folder = 0, None, folder
        self.request = request
        self.network = load_network(workload)
        print("a library's chatter on standard output")
        sys.stdout.flush()
        if self.fault == "slow set-up":
            time.sleep(0.05)

    def compile(self, workload, request):
        self.runner = self.network.compile("reference", input_shapes=workload.input_shapes)
        details = {"pid": os.getpid(), "cache": os.environ.get("NETLAP_CACHE_DIR", "")}
        if self.folder is not None:
            details["converted_by"] = int((self.folder / "pid").read_text())
        settings = Settings(request.device, request.precision, "fake", request.threads, details=details)
        match self.fault:
            case "slow set-up":
                time.sleep(0.1)
            case "no device":
                raise DeviceError("there is no such device")
            case "unsupported":
                raise UnsupportedError("layer_1 has no kernel")
            case "other threads":
                return replace(settings, threads=request.threads + 1)
            case "other precision":
                return replace(settings, precision="bf16")
            case "other device":
                return replace(settings, device="reference")
            case "fallback":  # as netlap's own engine does without llvmlite
                warnings.warn("it all runs in NumPy", NetlapWarning, stacklevel=1)
                return replace(settings, device="reference", fallbacks=("it all runs in NumPy",))
            case "odd details":
                return replace(settings, details={"tile": (4, 8), "home": Path("x"), "bits": np.int8(8)})
            case "stray thread":
                stray = threading.Thread(target=time.sleep, args=(60,), daemon=True)
                stray.start()
                os.sched_setaffinity(stray.native_id, os.sched_getaffinity(os.getppid()))
        return settings

    def run(self, inputs):
        self.runs += 1
        if self.outputs is None:
            self.outputs = self.runner.run(inputs)
        match self.fault, self.runs:
            case "slow set-up", 1:
                time.sleep(0.15)
            case "slow", _:
                time.sleep(0.02)
            case "steady", _:
                time.sleep(0.002)
            case "stutters", _:
                time.sleep(0.04 if self.runs % 10 == 0 else 0.002)
            case "hoards", 1:
                self.hoard = np.ones(300_000_000, np.uint8)
            case "spins", _:
                self.spin()
            case ("wrong", _) | ("wrong later", 3):
                self.outputs = {name: np.flip(array) for name, array in self.outputs.items()}
            case "nan", _:
                return {name: array * np.nan for name, array in self.outputs.items()}
            case "segfault", 2:
                os.kill(os.getpid(), signal.SIGSEGV)
            case "device lost", 2:
                raise DeviceLostError("the GPU was lost")
            case "killed once", 2 if self.count("rounds") == 3:
                os.kill(os.getpid(), signal.SIGKILL)
            case "slightly off", _ if self.request.options.get("careful") != "1":
                return {
                    name: array * np.linspace(1, 1.01, array.size).reshape(array.shape)
                    for name, array in self.outputs.items()
                }
            case "greedy", 1:
                np.empty(2**60, np.uint8)
            case "killed", 1:
                os.kill(os.getpid(), signal.SIGKILL)
            case "kills netlap", 2:
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(60)
            case "hang", 2:
                self.announce(subprocess.Popen(["sleep", "60"]).pid)
                time.sleep(60)
            case "waits", 2:
                self.announce()
                while not Path(os.environ["FAKE_PIDS"] + ".go").exists():
                    time.sleep(0.01)
        return self.outputs

    def spin(self):
        """As an idle thread pool does. Each run notes whether the other side's process could have run."""
        if self.runs == 1:
            threading.Thread(target=lambda: all(iter(lambda: True, None)), daemon=True).start()
        others = (each for each in psutil.Process().parent().children() if each.pid != os.getpid())
        with Path(f"{os.environ['FAKE_PIDS']}.states").open("a") as file:
            file.writelines(f"{each.status()}\n" for each in others)

    def count(self, what):
        """Across processes."""
        with Path(f"{os.environ['FAKE_PIDS']}.{what}").open("a") as file:
            file.write(".")
            return file.tell()

    def announce(self, *others):
        path = Path(os.environ["FAKE_PIDS"])
        path.with_suffix(".part").write_text(json.dumps([os.getpid(), *others]))
        path.with_suffix(".part").rename(path)


class Converting(Scripted):
    converts = True

    def convert(self, workload, precision, folder):
        (folder / "pid").write_text(str(os.getpid()))


class Careful(Scripted):
    safer_options: ClassVar = {"careful": "1"}


class Absent(Scripted):
    @classmethod
    def missing(cls):
        return "pip install absent"
