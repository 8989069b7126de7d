"""A child that is forked while other threads are inside the engine can use it."""

import subprocess
import sys

import pytest

PROGRAM = """
import faulthandler, os, sys, threading, time, warnings
import netlap_engine
warnings.simplefilter("ignore", DeprecationWarning)
network = netlap_engine.load(sys.argv[1])

def forever(work):
    def loop():
        while not done.is_set():
            work()
    (thread := threading.Thread(target=loop)).start()
    return thread

def in_child(work):
    if (child := os.fork()) == 0:
        faulthandler.dump_traceback_later(60, exit=True)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def compile_and_run():
    with network.compile(threads=2) as runner:
        runner.run(runner.synthetic_inputs())

done = threading.Event()
try:
    exec(sys.argv[2])
finally:
    done.set()
"""
SCENES = {
    "preload": "loading = network.preload(); in_child(lambda: (loading.result(), compile_and_run()))",
    "compile": "forever(compile_and_run)\nfor turn in range(5): time.sleep(0.03); in_child(compile_and_run)",
    "run": "runner = network.compile(threads=1); x = runner.synthetic_inputs()\n"
    "forever(lambda: runner.run(x))\nfor turn in range(5): time.sleep(0.01); in_child(lambda: runner.run(x))",
}


@pytest.mark.parametrize("scene", SCENES)
def test_a_child_forked_in_the_middle_of(scene, tmp_path, monkeypatch):
    monkeypatch.setenv("NETLAP_CACHE_DIR", str(tmp_path))
    model = tmp_path / "one.cfg"
    model.write_text("[net]\nwidth=99\nheight=99\nchannels=8\n[convolutional]\nfilters=32\nsize=1\n")
    command = [sys.executable, "-c", PROGRAM, model, SCENES[scene]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
