"""`netlap devices`, on installations that are broken in the ways that users meet."""

import json
import os
import shutil
import subprocess

import pytest

import netlap_engine
from tests import vulkan_tools
from tests.bench.harness import TINY, netlap, start
from tests.prerequisites import missing


@pytest.fixture
def lavapipe(gpu, monkeypatch):
    """The tools' Vulkan, without the validation layer, which would slow every child process."""
    vulkan_tools.require_tools("a Vulkan installation to break")
    for name in ("VK_INSTANCE_LAYERS", "VK_LOADER_LAYERS_DISABLE"):
        monkeypatch.delenv(name)


def library(folder, on_loading):
    """A shared library that runs a line of C when it is loaded."""
    compiler = shutil.which("cc") or missing("no C compiler, to build a faulty driver with")
    source = "#include <signal.h>\n#include <unistd.h>\n"
    source += f"__attribute__((constructor)) void go(void) {{ {on_loading} }}"
    path = folder / "libfaulty.so"
    subprocess.run(
        [compiler, "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True
    )
    return str(path)


def use_driver(monkeypatch, folder, path):
    manifest = {"file_format_version": "1.0.0", "ICD": {"library_path": path, "api_version": "1.3.0"}}
    (folder / "driver.json").write_text(json.dumps(manifest))
    monkeypatch.setenv("VK_DRIVER_FILES", str(folder / "driver.json"))


def add_overlay(monkeypatch, folder, path):
    layer = {
        "name": "VK_LAYER_SOME_overlay",
        "type": "GLOBAL",
        "library_path": path,
        "api_version": "1.3.0",
        "implementation_version": "1",
        "description": "an overlay",
        "disable_environment": {"DISABLE_SOME_OVERLAY": "1"},
    }
    layers = folder / "vulkan/implicit_layer.d"
    layers.mkdir(parents=True)
    (layers / "overlay.json").write_text(json.dumps({"file_format_version": "1.0.0", "layer": layer}))
    monkeypatch.setenv("XDG_DATA_HOME", str(folder))
    return layers


def test_a_working_device_is_described_probed_and_marked_as_software(lavapipe, capfd):
    status, text, _ = netlap(capfd, "devices")
    assert status == 0 and text.startswith("cpu  ") and "problem:" not in text
    for wanted in (
        "vulkan:0  llvmpipe",
        "(software)",
        "8x8x8 in fp16",
        "64 bits",
        "ok: a small",
        "No working hardware",
    ):
        assert wanted in text


def test_a_gpu_listed_twice_and_broken_manifests_are_pointed_out(lavapipe, monkeypatch, tmp_path, capfd):
    real = json.loads(vulkan_tools.driver_manifest().read_text())["ICD"]["library_path"]
    use_driver(monkeypatch, tmp_path, shutil.copy(real, tmp_path))
    monkeypatch.setenv("VK_DRIVER_FILES", str(vulkan_tools.driver_manifest()), prepend=os.pathsep)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(vulkan_tools.TOOLS / "lib"))  # the copy's own libraries
    (add_overlay(monkeypatch, tmp_path, "/no/such/liboverlay.so") / "cut_short.json").write_text('{"file_for')
    found = json.loads(netlap(capfd, "devices", "--json")[1])
    assert [(gpu["duplicate_of"], gpu["problem"]) for gpu in found["gpus"]] == [(None, None), (0, None)]
    assert found["cpu"]["clusters"]
    for culprit in ("cut_short.json", "liboverlay.so"):
        assert any(culprit in text and "VK_LOADER_LAYERS_DISABLE" in text for text in found["problems"])


def test_without_a_driver(lavapipe, monkeypatch, tmp_path):
    use_driver(monkeypatch, tmp_path, "/no/such/libdriver.so")
    survey = netlap_engine.find_gpus()
    assert not survey.gpus and "found no driver. Install" in survey.problems[0]
    assert any("libdriver.so" in problem for problem in survey.problems)


def test_a_driver_that_crashes(lavapipe, monkeypatch, tmp_path, capfd):
    use_driver(monkeypatch, tmp_path, library(tmp_path, "raise(SIGSEGV);"))
    status, text, _ = netlap(capfd, "devices")
    assert status == 0 and "crashed the process (Segmentation fault" in text and "reinstall" in text


def test_a_driver_that_hangs(lavapipe, monkeypatch, tmp_path):
    use_driver(monkeypatch, tmp_path, library(tmp_path, "sleep(600);"))
    assert "hung for 1 s" in netlap_engine.find_gpus(timeout=1).problems[0]


def test_a_crash_is_traced_to_a_layer(lavapipe, monkeypatch, tmp_path):
    add_overlay(monkeypatch, tmp_path, library(tmp_path, "raise(SIGSEGV);"))
    assert "but not with layers disabled" in netlap_engine.find_gpus().problems[0]


def test_a_probe_catches_wrong_results(gpu, monkeypatch):
    from netlap_engine.backends.vulkan import probe
    from netlap_engine.backends.vulkan.program import VulkanProgram

    right = VulkanProgram._receive
    monkeypatch.setattr(
        VulkanProgram, "_receive", lambda *given: {k: 1.01 * v for k, v in right(*given).items()}
    )
    with pytest.raises(netlap_engine.DeviceError, match="in fp32 came out wrong"):
        probe.try_device(gpu)


def test_without_a_loader_only_the_gpu_is_missing(monkeypatch, tmp_path):
    (tmp_path / "libvulkan.so.1").write_text("not a library")
    (tmp_path / "tiny.cfg").write_text(TINY)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)

    def outcome(*arguments):
        process = start("main", *arguments, cwd=tmp_path)
        return "".join(process.communicate(timeout=120)), process.returncode

    text, status = outcome("devices")
    assert status == 0 and "no Vulkan loader" in text and "libvulkan1" in text
    text, status = outcome("profile", "tiny.cfg", "--device", "vulkan")
    progress, error = text.splitlines()
    assert (status, progress) == (2, "compiling tiny for vulkan")
    assert error.startswith("error: no Vulkan loader")
    assert outcome("profile", "tiny.cfg", "--loops", 1)[1] == 0


def test_benchdarknets_gpu_argument(gpu, tmp_path):
    (tmp_path / "tiny.cfg").write_text(TINY)
    index = gpu.removeprefix("vulkan:")
    process = start("benchdarknet", 2, 1, 0, index, 0, "param=tiny.cfg", cwd=tmp_path)
    text = "".join(process.communicate(timeout=120))
    assert process.returncode == 0, text
    assert f"gpu_device = {index}" in text and "min =" in text and not vulkan_tools.validation_messages(text)
