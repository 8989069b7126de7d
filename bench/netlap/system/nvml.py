"""The sensors of NVIDIA's desktop and server GPUs."""

import contextlib
import threading

from netlap.system.sensors import Sensor

_START_PATIENCE_S = 10.0  # a driver that is not kept loaded takes seconds


def discover() -> list[Sensor]:
    """Nothing where there is no driver, or it hangs. On a Jetson NVML starts, and every reading is None."""
    found: list[Sensor] = []

    def search() -> None:
        with contextlib.suppress(Exception):  # the library and the driver fail in every way
            found.extend(_sensors())

    thread = threading.Thread(target=search, daemon=True)
    thread.start()
    thread.join(_START_PATIENCE_S)
    return list(found)


def _sensors() -> list[Sensor]:
    import pynvml

    pynvml.nvmlInit()
    return [sensor for index in range(pynvml.nvmlDeviceGetCount()) for sensor in _of_gpu(index)]


def _of_gpu(index: int) -> list[Sensor]:
    import pynvml

    gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
    name = f"nvml{index}:{pynvml.nvmlDeviceGetName(gpu)}"
    return [
        Sensor("joules", name, lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1e3, "gpu"),
        Sensor(
            "celsius", name, lambda: pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU), "gpu"
        ),
        Sensor("mhz", name, lambda: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM), "gpu"),
    ]
