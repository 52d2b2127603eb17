"""Which file each CUDA library of a package would be loaded from."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from envmatch.binaries.formats import BadBinary
from envmatch.binaries.library import open_library
from envmatch.binaries.symbols import defined_among, required_symbols
from envmatch.collect.environment.dynamic_linker import Loaded, Loader, SearchPath
from envmatch.collect.files import names_in
from envmatch.collect.machine.toolkits import library_folders
from envmatch.matrix import Matrix
from envmatch.matrix.rows import ComponentRow, SonamesRow
from envmatch.model.build import Needs
from envmatch.model.requirements import parse_all
from envmatch.model.snapshot import Load, Package, Snapshot
from envmatch.model.versions import admits

_SYMBOLS_KEPT = 5


def cuda_library_names(matrix: Matrix) -> re.Pattern[str]:
    stems = "|".join(
        [
            *(row.component for row in matrix.rows(ComponentRow)),
            *matrix.library_wheels.further_libraries,
        ]
    )
    return re.compile(rf"lib({stems})[\w.-]*\.so[0-9.]*|({stems})\w*64_\w+\.dll", re.IGNORECASE)


def new_loader(search: SearchPath, snapshot: Snapshot, matrix: Matrix) -> Loader:
    cuda = cuda_library_names(matrix)
    program = (snapshot.python and snapshot.python.executable) or ""
    own = [re.compile(f.interface.libraries) for f in matrix.families if f.interface]
    return Loader(search, program, lambda name: any(each.fullmatch(name) for each in (cuda, *own)))


def loads_after_import(
    package: Package,
    folder: Path,
    missing: list[tuple[str, Loaded]],
    loader: Loader,
    snapshot: Snapshot,
    matrix: Matrix,
) -> tuple[Load, ...]:
    """Describe what a loader holds after importing a package whose libraries lie in `folder`."""
    cuda = cuda_library_names(matrix)
    own = _in_wheels(snapshot) | {name: os.path.join(folder, name) for name in names_in(folder)}
    suspects = _not_as_pinned(package, snapshot, matrix)
    loads = {name: Load(name=name, needed_by=asker.name) for name, asker in reversed(missing)}
    real_folder = os.path.realpath(folder)
    for name, loaded in loader.loaded.items():
        if name == loaded.name and loader.follows(name):
            asker = None if loaded.parent in (None, loader.program) else loaded.parent
            # A build may bundle a runtime under another file name, and require the wheel too.
            bundled = os.path.dirname(os.path.realpath(loaded.path)) == real_folder
            load = _load(name, loaded.path, loaded.via, None if bundled else own.get(name), asker)
            if load.hides or name in suspects:
                load = replace(load, lacks=_lacking(loaded, loader))
            if load.hides or cuda.fullmatch(name):
                loads[name] = load
    loads.update((load.name, load) for load in _hidden_cudnn_parts(loader))
    return tuple(loads[name] for name in sorted(loads))


def _hidden_cudnn_parts(loader: Loader) -> Iterator[Load]:
    """libcudnn opens its parts by name when they are first used."""
    for name, cudnn in list(loader.loaded.items()):
        if re.fullmatch(r"libcudnn\.so\.[0-9]+", name):
            folder = os.path.dirname(cudnn.path)
            for part in names_in(folder):
                is_part = re.fullmatch(r"libcudnn_\w+\.so\.[0-9]+", part)
                if is_part and (found := next(loader.candidates(part, cudnn), None)):
                    load = _load(part, *found, os.path.join(folder, part), cudnn)
                    if load.hides and load.via == "LD_LIBRARY_PATH":
                        yield load


def _load(name: str, path: str, via: str, own: str | None, asker: Loaded | None = None) -> Load:
    file = os.path.realpath(path) if os.path.islink(path) else path
    stated = re.search(r"\.so\.([0-9]+(\.[0-9]+){2,3})$", file)
    return Load(
        name=name,
        path=path,
        via=via,
        needed_by=asker.name if asker else None,
        version=Version(stated[1]) if stated else None,
        hides=own if own and not _alike(path, own) else None,
    )


def _alike(one: str, other: str) -> bool:
    """Reading a gigabyte would be slow. The build id lies at the start, so the ends must do."""
    try:
        return os.path.samefile(one, other) or _ends(one) == _ends(other)
    except OSError:
        return not os.path.exists(other)


def _ends(path: str) -> tuple[int, bytes, bytes]:
    with open(path, "rb") as file:
        start, size = file.read(2**16), file.seek(0, os.SEEK_END)
        file.seek(max(size - 2**16, 0))
        return size, start, file.read()


def _in_wheels(snapshot: Snapshot) -> dict[str, str]:
    return {
        os.path.basename(path): os.path.join(package.location or "", path)
        for package in reversed(snapshot.packages)
        for path in package.libraries
        if path not in package.gone
    }


def _not_as_pinned(owner: Package, snapshot: Snapshot, matrix: Matrix) -> set[str]:
    """The libraries that may not be those that a package was built with."""
    toolkit = snapshot.package(matrix.library_wheels.bundle)
    names = {os.path.basename(path) for package in snapshot.packages for path in package.damaged}
    texts = [*owner.requires, *(toolkit.requires if toolkit else ())]
    for pin in parse_all(text for text in texts if matrix.is_library_wheel(text)):
        wheel = snapshot.package(pin.name)
        if wheel and not admits(pin.specifier, wheel.version):
            names.update(map(os.path.basename, wheel.libraries))
    return names


def _lacking(library: Loaded, loader: Loader) -> tuple[str, ...]:
    """NVIDIA's symbols begin with their library's name, and cudart's with `cuda`."""
    stem = re.split(r"[._-]", library.name)[0].removeprefix("lib").replace("cudart", "cuda")
    belongs = re.compile(rf"_*{re.escape(stem)}[A-Z_]")
    lacking: set[str] = set()
    try:
        for asker in {loaded.path: loaded for loaded in loader.loaded.values()}.values():
            if library.name not in asker.dependencies.needed:
                continue
            with open_library(Path(asker.path)) as opened:
                wanted = set(filter(belongs.match, required_symbols(opened)))
            others = [o for name, o in loader.loaded.items() if name.startswith(f"lib{stem}")]
            for other in (library, *others):
                if wanted:
                    with open_library(Path(other.path)) as opened:
                        wanted -= defined_among(opened, wanted)
            lacking |= wanted
    except BadBinary as error:
        loader.unreadable.setdefault(library.path, str(error))
    return tuple(sorted(lacking)[:_SYMBOLS_KEPT])


def opened_at_run_time(
    needs: Needs, loader: Loader, snapshot: Snapshot, matrix: Matrix
) -> Iterator[Load]:
    """Yield the libraries that a build opens by name, where no framework is imported first."""
    sonames = matrix.of_same_major(SonamesRow, needs.toolkits[0])
    if sonames is None:
        return
    stems = {component: component for component in (*needs.essential, *needs.optional)}
    if needs.from_wheels:
        # Its runtime is linked in; the wheel is there for the headers.
        stems.pop("cudart", None)
    stems |= {"cublasLt": "cublas", "nvJitLink": "nvjitlink"}
    wheels = _in_wheels(snapshot) if needs.from_wheels else {}
    environment = snapshot.environment if needs.from_wheels else {}

    def under(root: str | None, name: str, via: str) -> list[tuple[str, str]]:
        files = [folder / name for folder in library_folders(Path(root))] if root else []
        return [(str(file), via) for file in files if os.path.isfile(file)]

    for stem, component in stems.items():
        if not (abi := getattr(sonames, component, "")):
            continue
        name = f"lib{stem}.so.{abi}"
        already = loader.loaded.get(name)
        found = [
            *([(already.path, already.via)] if already else []),
            *([(wheels[name], "package")] if name in wheels else []),
            *under(environment.get("CONDA_PREFIX"), name, "package"),
            *loader.candidates(name),
            *under(environment.get("CUDA_PATH") or environment.get("CUDA_HOME"), name, "package"),
        ]
        if found:
            yield _load(name, *found[0], wheels.get(name))
        elif stem == component:
            yield Load(name=name)


def driver_load(name: str, loader: Loader) -> Load | None:
    """Find a library of the driver, and the copy that a stub or cuda-compat hides."""
    preloaded_copy = loader.loaded.get(name)
    found = [(preloaded_copy.path, preloaded_copy.via)] if preloaded_copy else []
    found += loader.candidates(name)
    if not found:
        return None
    other = next((path for path, _ in found if not os.path.samefile(path, found[0][0])), None)
    return Load(name=name, path=found[0][0], via=found[0][1], hides=other)
