"""Time envmatch beside other tools, on the real torch and 8 simulated H100s.

    .tools/check/bin/python scripts/benchmark.py      after `python scripts/check.py`

Commands take turns in each round, inside a network namespace without a network. Needs Linux, a C
compiler and `unshare`. The first run downloads torch and the other tools.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
# The tests' helpers have no annotations.
real, simulation = (import_module(f"tests.support.{name}") for name in ("real", "simulation"))

GPUS = 8
PEERS = ("rigsolve==1.0.0", "env-doctor==0.3.5")
FIVE = (
    *("3.11", "torch==2.10.0", "torchvision==0.25.0", "jax[cuda12]==0.10.2"),
    *("tensorflow[and-cuda]==2.20.0", "onnxruntime-gpu[cuda,cudnn]==1.26.0", "cupy-cuda12x"),
)
# TensorFlow lacks its libraries here, so doctor has to plan a repair too.
FIVE_AT_ODDS = (*real.TORCH, "jax[cuda13]", "tensorflow", "onnxruntime-gpu", "cupy-cuda13x")
DOCTOR, RESOLVE = "envmatch doctor --no-smoke", "envmatch resolve"
WITH_FIVE, BARE = "doctor, five frameworks", "python -c pass"
DESCRIBED = ("--gpu=H100", "--driver=550", "--python-version=3.12", "--platform=linux-x86_64")
REQUESTS = ("torch", "vllm", "sglang", "jax", "tensorflow", "torch xformers bitsandbytes cupy")
SHORT_LOG = """Traceback (most recent call last):
  File "/env/lib/python3.12/site-packages/ctranslate2/__init__.py", line 1, in <module>
RuntimeError: Library libcublas.so.12 is not found or cannot be loaded
"""
# What doctor costs before any of envmatch's own code is loaded. It collects no garbage either.
LIBRARIES = (
    "import gc; gc.disable(); import argparse, csv, hashlib, json, pathlib, shutil, subprocess, "
    "msgspec, packaging.requirements, platformdirs, tomli; gc.freeze()"
)
COLLECT_ENV = "python -m torch.utils.collect_env"
# The other tools ask nvidia-smi.
NVIDIA_SMI = f"""#!{sys.executable} -S
import sys
cells = {{"name": "NVIDIA H100 80GB HBM3", "compute_cap": "9.0", "driver_version": "580.95.05"}}
query = [word[12:].split(",") for word in sys.argv if word.startswith("--query-gpu=")]
if not query and "-L" not in sys.argv:
    print("| NVIDIA-SMI 580.95.05   Driver Version: 580.95.05   CUDA Version: 13.0 |")
for gpu in range({GPUS}):
    cells.update({{"index": str(gpu), "uuid": f"GPU-{{gpu}}", "memory.total": "81559"}})
    line = f"GPU {{gpu}}: {{cells['name']}} (UUID: GPU-{{gpu}})"
    print(", ".join(cells.get(field, "0") for field in query[0]) if query else line)
"""

WORKFLOW = """on: push
jobs:
  test:
    runs-on: ${{ matrix.os }}
    strategy:
      matrix:
        os: [ubuntu-latest, windows-latest]
        python-version: ["3.9", "3.10", "3.11", "3.12", "3.13"]
        torch: ["2.1.2", "2.4.1", "2.6.0", "2.7.1", "2.9.1", "2.14.1"]
        cuda: [cpu, cu118, cu126, cu128]
    steps:
      - run: pip install torch==${{ matrix.torch }}+${{ matrix.cuda }}
          --index-url https://download.pytorch.org/whl/${{ matrix.cuda }}
"""

Job = tuple[list[str], dict[str, str]]


def crowded(folder: Path, python: str, total: int) -> str:
    """A folder that, on PYTHONPATH, brings the environment to that many packages."""
    present = len(list(Path(python).parents[1].glob("lib/*/site-packages/*.dist-info")))
    for number in range(total - present):
        name = f"package{number}"
        for part in (name, f"{name}-1.0.dist-info"):
            (folder / part).mkdir(parents=True)
        (folder / name / "__init__.py").touch()
        info = folder / f"{name}-1.0.dist-info"
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n\n{'text ' * 1000}")
        (info / "RECORD").write_text("".join(f"{name}/m{n}.py,sha256=0,1\n" for n in range(50)))
    return str(folder)


def jobs(folder: Path) -> dict[str, Job]:
    python = real.cached_environment(*real.TORCH)
    peers = Path(real.cached_environment("3.11", *PEERS)).parent
    # They examine the interpreter that runs them.
    beside_torch = {"PYTHONPATH": str(next(peers.parent.glob("lib/*/site-packages")))}
    envmatch = [str(Path(sys.executable).with_name("envmatch"))]
    doctor = [*envmatch, "doctor", "--no-smoke", "--python", python]
    library = next(Path(python).parents[1].glob("lib/*/site-packages/torch/lib/libtorch_cuda.so"))
    older = Path(real.cached_environment(*real.K40M)).parents[1]
    large = next(older.glob("lib/*/site-packages/torch/lib/libtorch_cuda.so"))
    return {
        DOCTOR: (doctor, {}),
        RESOLVE: ([*envmatch, "resolve", "--python", python], {}),
        WITH_FIVE: ([*doctor[:-1], real.cached_environment(*FIVE)], {}),
        f"{WITH_FIVE} to repair": ([*doctor[:-1], real.cached_environment(*FIVE_AT_ODDS)], {}),
        BARE: ([sys.executable, "-c", "pass"], {}),
        "importing doctor's libraries": ([sys.executable, "-c", LIBRARIES], {}),
        **{
            f"resolve {request}": ([*envmatch, "resolve", *request.split(), *DESCRIBED], {})
            for request in REQUESTS
        },
        "explain, 3 lines": ([*envmatch, "explain", str(folder / "short.log")], {}),
        COLLECT_ENV: ([python, "-m", "torch.utils.collect_env"], {}),
        "rigsolve check": ([python, str(peers / "rigsolve"), "check"], beside_torch),
        "rigsolve solve": (
            [python, str(peers / "rigsolve"), "solve", "--want", "torch"],
            beside_torch,
        ),
        "env-doctor check": ([python, str(peers / "env-doctor"), "check"], beside_torch),
        "check, 240 jobs": ([*envmatch, "check", str(folder / "ci.yml")], {}),
        **{
            f"doctor, {total} packages": (
                doctor,
                {"PYTHONPATH": crowded(folder / str(total), python, total)},
            )
            for total in (300, 3000)
        },
        **{
            f"inspect, {path.stat().st_size / 1e6:.0f} MB": (
                [*envmatch, "inspect", str(path), "--gpu", "H100"],
                {},
            )
            for path in (library, large)
        },
    }


def measure(command: list[str], variables: dict[str, str]) -> tuple[float, float, int]:
    """Seconds, the largest process's peak memory in MB, and the exit status."""
    started = time.perf_counter()
    process = subprocess.Popen(
        ["unshare", "--map-root-user", "--net", *command],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    return time.perf_counter() - started, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "nvidia-smi").write_text(NVIDIA_SMI)
        (folder / "nvidia-smi").chmod(0o755)
        (folder / "ci.yml").write_text(WORKFLOW)
        (folder / "short.log").write_text(SHORT_LOG)
        variables = {
            **os.environ,
            **simulation.machine_variables(simulation.build_driver(folder), ["H100"] * GPUS),
            "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
            "HOME": temporary,
        }
        commands = jobs(folder)
        # As pip does for each of the tools when it installs them.
        compileall.compile_dir(ROOT / "envmatch", quiet=2)
        # The first round only warms the caches.
        results = [
            {name: measure(words, variables | own) for name, (words, own) in commands.items()}
            for _ in range(rounds + 1)
        ][1:]
    seconds = {name: statistics.median(r[name][0] for r in results) for name in commands}
    memory = {name: max(r[name][1] for r in results) for name in commands}
    print("| Command | Median seconds | Peak MB | Exit status |\n|---|---|---|---|")
    for name in commands:
        print(f"| {name} | {seconds[name]:.3f} | {memory[name]:.0f} | {results[-1][name][2]} |")
    ratio = seconds[COLLECT_ENV] / seconds[DOCTOR]
    starts = seconds["resolve torch"] / seconds[BARE]
    slowest = max(seconds[f"resolve {request}"] for request in REQUESTS) / seconds["resolve torch"]
    five = seconds[WITH_FIVE] / seconds[DOCTOR]
    targets = {
        f"doctor is {ratio:.1f} times as fast as collect_env (15 needed)": ratio >= 15,
        f"resolve torch takes {starts:.1f} starts of Python (under 10 needed)": starts < 10,
        f"the slowest request takes {slowest:.2f} times resolve torch (1.5 at most)": slowest
        <= 1.5,
        f"five frameworks take {five:.2f} times torch alone (2 at most)": five <= 2,
        "doctor takes under 60 MB": max(memory[DOCTOR], memory[WITH_FIVE]) < 60,
        "doctor is faster than both checks": seconds[DOCTOR]
        < min(seconds["rigsolve check"], seconds["env-doctor check"]),
        "resolve is faster than rigsolve solve": seconds[RESOLVE] < seconds["rigsolve solve"],
        "3,000 packages cost at most twice 300": seconds["doctor, 3000 packages"]
        <= 2 * seconds["doctor, 300 packages"],
    }
    print()
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
