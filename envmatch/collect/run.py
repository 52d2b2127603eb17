"""Runs the collectors side by side and joins what they found."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from envmatch.collect.environment.dependents import read_dependents
from envmatch.collect.environment.distributions import Listing, list_distributions
from envmatch.collect.environment.dll_search import read_dll_search
from envmatch.collect.environment.dynamic_linker import read_search_path, start_ldconfig
from envmatch.collect.environment.interpreter import (
    Interpreter,
    ask_interpreter,
    find_interpreter,
    interpreter_choice,
    read_interpreter,
)
from envmatch.collect.environment.library_loads import driver_load, new_loader
from envmatch.collect.environment.overlaps import with_overlaps
from envmatch.collect.environment.packages import modules_to_find, read_packages
from envmatch.collect.environment.unfinished import read_unfinished
from envmatch.collect.machine.compilers import has_c_compiler, start_compiler
from envmatch.collect.machine.driver_state import read_driver_state
from envmatch.collect.machine.gpus import read_gpus
from envmatch.collect.machine.host import read_host
from envmatch.collect.machine.limits import read_process
from envmatch.collect.machine.other_gpus import read_other_gpus, read_rocm
from envmatch.collect.machine.system_libraries import read_libraries
from envmatch.collect.machine.toolkits import read_toolkits, start_toolkits
from envmatch.collect.machine.variables import allowed_variables
from envmatch.matrix import Matrix
from envmatch.model.release import __version__
from envmatch.model.snapshot import Load, Snapshot
from envmatch.support.launch import driver_probes
from envmatch.support.process import PROBE_SECONDS, Child, no_orphans, start_probe


def collect(
    python: str | None,
    matrix: Matrix,
    timeout: float = PROBE_SECONDS,
    root: Path = Path("/"),
    deep: bool = False,
    meanwhile: Callable[[], object] = lambda: None,
) -> Snapshot:
    """Read the machine and one environment.

    `root` is where /proc, /sys and /usr are looked for. `deep` opens every package. `meanwhile`
    is work to do while the examined interpreter starts.
    """
    choice = interpreter_choice(python)
    executable = choice.executable
    with no_orphans():
        nvml, libcuda = (Child(command, timeout) for command in driver_probes())
        modules = modules_to_find(matrix)
        asked = start_probe(
            executable, "interpreter", *modules, timeout=max(timeout, PROBE_SECONDS)
        )
        ldconfig = start_ldconfig(root, timeout)
        candidates = start_toolkits(root, timeout)
        # Until the interpreter answers, there is time for whatever does not need it.
        from envmatch.collect.environment.compiled import with_compiled_code

        meanwhile()
        search = read_search_path(ldconfig, os.environ, root)

        interpreter = read_interpreter(executable, asked.outcome())
        snapshot, listing = _environment(interpreter, matrix, root)
        snapshot = replace(snapshot, environment=allowed_variables(os.environ))
        unknown = dict(snapshot.unknown)
        windows = snapshot.host.platform.startswith("windows")
        has_nvcc = any(candidate.nvcc for candidate in candidates)
        compiler = start_compiler(windows, timeout, unknown) if has_nvcc else None
        dlls = read_dll_search(interpreter, os.environ) if windows else None
        snapshot = with_compiled_code(
            snapshot, listing, interpreter, search, dlls, matrix, deep, unknown
        )
        toolkits = read_toolkits(candidates, unknown)
        host_compiler = compiler() if compiler else None
        hardware = read_gpus(nvml.outcome(), libcuda.outcome(), matrix, root, timeout, unknown)
    linux = snapshot.host.platform.startswith("linux")

    def traced(name: str, path: str | None = None) -> Load | None:
        found = driver_load(name, new_loader(search, snapshot, matrix))
        return found or (Load(name=name, path=path) if path else None)

    def loads(name: str) -> bool:
        return traced(name) is not None

    # Only a library that fails has to be traced to its folder.
    load = traced("libcuda.so.1") if hardware.cuda.failure and linux else None
    stub = traced("libnvidia-ml.so.1", hardware.nvml_library) if hardware.nvml_is_stub else None
    snapshot = replace(
        snapshot,
        process=read_process(os.environ, root, unknown),
        gpus=hardware.gpus,
        driver=hardware.driver,
        driver_state=read_driver_state(hardware, matrix, root, unknown) if linux else None,
        nvml_failure=hardware.nvml_failure,
        nvml_stub=stub,
        cuda=replace(hardware.cuda, load=load),
        toolkits=toolkits,
        host_compiler=host_compiler,
        libraries=read_libraries(dlls or search, toolkits, interpreter.python, matrix),
        c_compiler=has_c_compiler(),
        passed_over=choice.others_than(interpreter.python.prefix),
        other_gpus=read_other_gpus(snapshot.host, os.environ, loads, root),
        knows_other_gpus=linux and not snapshot.host.wsl,
        rocm=read_rocm(os.environ, root),
        deep=deep,
        unknown=unknown,
    )
    if snapshot.has_only_driver_files:
        known = {fact: why for fact, why in unknown.items() if fact not in ("gpus", "driver")}
        return replace(snapshot, unknown=known)
    return snapshot


def collect_environment(python: str | None, matrix: Matrix) -> Snapshot:
    """The host, the interpreter and its packages, without touching a GPU."""
    interpreter = ask_interpreter(find_interpreter(python), *modules_to_find(matrix))
    snapshot, listing = _environment(interpreter, matrix, Path("/"))
    return with_overlaps(snapshot, listing, matrix)


def _environment(interpreter: Interpreter, matrix: Matrix, root: Path) -> tuple[Snapshot, Listing]:
    unknown: dict[str, str] = {}
    listing = list_distributions(interpreter.path, matrix, unknown)
    packages, pip = read_packages(listing, interpreter, matrix, unknown)
    snapshot = Snapshot(
        envmatch=__version__,
        created=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        host=read_host(interpreter, root),
        python=replace(interpreter.python, pip=pip),
        packages=packages,
        dependents=tuple(read_dependents(listing, matrix)),
        unfinished_install=read_unfinished(interpreter.path),
        unknown=unknown,
    )
    return snapshot, listing
