import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from envmatch.install.running import StepFailed, run_visibly

pytestmark = pytest.mark.linux("signals, and /proc")

ENVMATCH = [sys.executable, "-m", "envmatch"]
# A busy machine does this by chance: the signal comes before the starting call has returned.
INTERRUPTED_WHILE_STARTING = """
import signal, subprocess, sys, threading, time
from envmatch.cli import main

starter = {starter}

def start_and_interrupt(self, *arguments, **options):
    starter(self, *arguments, **options)
    if {word!r} in repr((self, arguments)):
        # A probe that has yet to reach the driver would die of its closed pipe.
        time.sleep(0.5)
        signal.raise_signal({sign})

{starter} = start_and_interrupt
sys.exit(main())
"""
INTERRUPTED_WHILE_IMPORTING = """
import signal, sys
from envmatch.cli import main

class Interrupter:
    def find_spec(self, name, path, target=None):
        if name == "datetime":
            signal.raise_signal(signal.SIGINT)

sys.meta_path.insert(0, Interrupter())
sys.exit(main())
"""


def processes_with(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            if mark.encode() in path.read_bytes():
                found.append(path.with_name("cmdline").read_bytes())
        except OSError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("fault", "probe"), [("cuInit", b"list"), ("cuCtxSynchronize", b"run")])
def test_an_interrupt_leaves_no_child_behind(simulate, environment, tmp_path, sign, fault, probe):
    simulate("H100", "H100", faults=f"{fault}=hang", MARK=str(tmp_path))
    command = [*ENVMATCH, "doctor", "--python", environment.python]

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as doctor:
        wait_until(
            lambda: any(
                b"libcuda.py\0" + probe in line for line in processes_with(f"MARK={tmp_path}")
            )
        )
        doctor.send_signal(sign)
        err = doctor.communicate(timeout=20)[1]

    assert (doctor.returncode, b"Traceback" in err) == (130, False)
    wait_until(lambda: not processes_with(f"MARK={tmp_path}"))


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("fault", "starter", "word", "options"),
    [
        ("cuInit", "subprocess.Popen.__init__", "libcuda.py", ["doctor"]),
        ("cuInit", "subprocess.Popen.__init__", "libcuda.py", ["resolve", "torch"]),
        ("cuCtxSynchronize", "threading.Thread.start", "ThreadPoolExecutor", ["doctor"]),
        ("cuCtxSynchronize", "subprocess.Popen.__init__", "'run', '0'", ["doctor"]),
    ],
    ids=["a-probe-started-ahead", "a-probe", "a-thread", "a-probe-in-a-thread"],
)
def test_an_interrupt_while_a_child_is_being_started(
    simulate, environment, tmp_path, sign, fault, starter, word, options
):
    simulate("H100", faults=f"{fault}=hang", MARK=str(tmp_path))
    program = INTERRUPTED_WHILE_STARTING.format(starter=starter, word=word, sign=int(sign))
    command = [sys.executable, "-c", program, *options, "--python", environment.python]

    done = subprocess.run(command, capture_output=True, timeout=20)

    assert (done.returncode, b"Traceback" in done.stderr) == (130, False)
    wait_until(lambda: not processes_with(f"MARK={tmp_path}"))


def test_an_interrupt_while_a_library_is_being_imported():
    command = [sys.executable, "-c", INTERRUPTED_WHILE_IMPORTING, "doctor", "--no-smoke"]

    done = subprocess.run(command, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (130, "envmatch: interrupted\n")


def test_an_installer_is_stopped_however_early_the_interrupt(monkeypatch):
    started = []

    class InterruptedWhileStarting(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(subprocess, "Popen", InterruptedWhileStarting)

    with pytest.raises(StepFailed, match="the download was interrupted"):
        run_visibly("the download", ["sleep", "60"])

    assert [process.poll() for process in started] == [-signal.SIGINT]
