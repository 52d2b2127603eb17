"""Installed packages with compiled code that needs CUDA or the framework."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from envmatch.binaries.contents import read_contents
from envmatch.binaries.fatbin import SECTIONS
from envmatch.binaries.formats import BadBinary, Dependencies
from envmatch.binaries.gpu_library import linked_cuda
from envmatch.binaries.library import ELF_MAGIC, PE_MAGIC, open_library
from envmatch.binaries.symbols import defined_among, required_symbols
from envmatch.collect.environment.distributions import (
    Listing,
    library_sizes,
    read_distribution,
    with_lost_files,
)
from envmatch.collect.environment.dll_search import DllSearch
from envmatch.collect.environment.dynamic_linker import Loaded, Loader
from envmatch.collect.environment.library_paths import library_paths
from envmatch.collect.files import bytes_of, names_in
from envmatch.matrix import Matrix
from envmatch.matrix.builds import CPU
from envmatch.model.family import Family
from envmatch.model.snapshot import Binary, Package, Snapshot

# An editable install names only a .pth file.
_NAMES_A_LIBRARY = re.compile(rb"\.(?:so[0-9.]*|pyd|dll|pth)\"?,")
_LOOKS_LIKE_AN_EXTENSION = re.compile(r"cuda|^_C\b")
_SYMBOLS_KEPT = 5


class _Reader:
    def __init__(
        self,
        loader: Loader,
        dlls: DllSearch | None,
        snapshot: Snapshot,
        matrix: Matrix,
        unknown: dict[str, str],
    ) -> None:
        self.loader, self.dlls, self.unknown = loader, dlls, unknown
        family = matrix.default_family
        # A pattern that matches nothing stands in, where the framework has no interface.
        interface = family.interface
        self.its_library = re.compile(interface.libraries if interface else "(?!)")
        self.its_symbol = re.compile(interface.symbols if interface else "(?!)")
        self.maybe_its_symbol = re.compile(
            f"{interface.symbols}|{interface.lesser_symbols}" if interface else "(?!)"
        )
        framework = snapshot.package(family.name)
        folder = Path(framework.location or "", family.folder, "lib") if framework else None
        names = (
            [n for n in names_in(folder) if self.its_library.fullmatch(n) and ".so" in n]
            if folder
            else []
        )
        self.framework_libraries = [Path(folder or "", name) for name in names]
        self.framework_folders = [str(folder)] if folder else []
        # A package may open these itself before it needs them.
        self.provided = {
            *names,
            *(os.path.basename(path) for p in snapshot.packages for path in p.libraries),
        }
        self.magic = PE_MAGIC if dlls else ELF_MAGIC
        self.python_tag = snapshot.python.tag.replace(".", "") if snapshot.python else ""

    def binaries(
        self,
        package: Package,
        paths: Sequence[str],
        beside: Sequence[str] = (),
        symbols: bool = True,
    ) -> Iterator[Binary]:
        """Read some of a package's libraries. `beside` are its others, which these may link."""
        files = {path: Path(package.location or "", path) for path in (*paths, *beside)}
        own, read = {file.name for file in files.values()}, []
        for path, file in ((path, files[path]) for path in paths):
            tag = re.search(r"\.(?:cpython-|cp)(3[0-9]+t?)", file.name)
            if (tag and tag[1] != self.python_tag) or not _is_library(file, self.magic):
                continue
            try:
                read.append(self._binary(path, file, own, symbols))
            except BadBinary as error:
                self.unknown.setdefault(package.name, str(error))
        wanted = {symbol for _, needed, _ in read for symbol in needed}
        linked = [file for _, _, dependencies in read for file in dependencies]
        try:
            for file in dict.fromkeys([*self.framework_libraries, *files.values(), *linked]):
                if wanted and (file in self.framework_libraries or _is_library(file, self.magic)):
                    with open_library(file) as library:
                        wanted -= defined_among(library, wanted)
        except BadBinary as error:
            self.unknown.setdefault(package.name, str(error))
            wanted = set()
        for binary, needed, _ in read:
            if binary.kernels or binary.cuda_major or binary.links_torch:
                missing = sorted(needed & wanted) if self.framework_libraries else []
                yield replace(binary, missing_symbols=tuple(missing[:_SYMBOLS_KEPT]))

    def _binary(
        self, path: str, file: Path, own: set[str], with_symbols: bool
    ) -> tuple[Binary, set[str], list[Path]]:
        """Add the framework's symbols that it needs, and the libraries that may define them."""
        with open_library(file) as library:
            dependencies, contents = library.dependencies(), read_contents(library)
            required = required_symbols(library) if with_symbols else ()
            symbols = set(filter(self.maybe_its_symbol.match, required))
        needed = dependencies.needed
        found = self._found(file, dependencies)
        cuda, at_hand = linked_cuda(needed), {name.lower() for name in self.provided | own}
        binary = Binary(
            path=path,
            cuda_major=cuda.major if cuda else None,
            kernels=replace(contents.kernels, path=path) if contents.kernels else None,
            certain=contents.certain,
            links_torch=any(map(self.its_symbol.match, symbols))
            or any(map(self.its_library.match, needed)),
            missing_libraries=tuple(
                name
                for name, place in found.items()
                if place is None and self.loader.follows(name) and name.lower() not in at_hand
            ),
        )
        linked = [Path(place) for place in found.values() if place]
        return binary, symbols if binary.links_torch else set(), linked

    def _found(self, file: Path, dependencies: Dependencies) -> dict[str, str | None]:
        if self.dlls:
            # The package may add any folder to the search, so only what is nowhere is missing.
            first = (str(file.parent), *self.framework_folders)
            followed = filter(self.loader.follows, dependencies.at_once)
            return {name: self.dlls.find(name, first) for name in followed}
        asker = Loaded(file.name, str(file), "package", dependencies, self.loader.program)
        return {
            name: self.loader.loaded[name].path
            if name in self.loader.loaded
            else next((path for path, _ in self.loader.candidates(name, asker)), None)
            for name in dependencies.needed
        }


def read_compiled(
    listing: Listing,
    loader: Loader,
    dlls: DllSearch | None,
    snapshot: Snapshot,
    matrix: Matrix,
    deep: bool,
    unknown: dict[str, str],
) -> Snapshot:
    """Add the libraries of the families, and the other packages that have compiled code.

    `loader` has the framework loaded. Without `deep`, only likely other packages are opened.
    """
    reader, infos = (
        _Reader(loader, dlls, snapshot, matrix, unknown),
        dict(reversed(listing.tracked)),
    )
    packages, unopened = [], []
    for package in snapshot.packages:
        family = matrix.owner_of(package.name)
        if family and not family.is_always_chosen and package is snapshot.package(package.name):
            package = _with_main_libraries(package, family, Path(infos[package.name]), reader)
        packages.append(package)
    for name, folder in listing.others.items():
        info = Path(folder)
        if not deep and not _may_have_libraries(folder):
            continue
        other = read_distribution(name, info)
        paths = library_paths(other, info) if other else []
        if other and (deep or _is_likely(other, paths, matrix)):
            other = with_lost_files(other, info)
            other = replace(other, binaries=tuple(reader.binaries(other, paths)))
            packages += [other] if other.binaries or other.gone else []
        elif _shows_gpu_code(info):
            unopened.append(name)
    return replace(snapshot, packages=tuple(packages), unopened=tuple(unopened))


def _with_main_libraries(package: Package, family: Family, info: Path, reader: _Reader) -> Package:
    if not family.main_libraries and not family.from_source:
        return package
    paths = library_paths(package, info)
    main = [path for path in paths if family.from_source or family.is_main_library(path)]
    binaries = tuple(reader.binaries(package, main, paths, symbols=family.extends is not None))
    has_gpu_code = any(binary.kernels or binary.cuda_major for binary in binaries)
    # Where nothing was compiled or something is missing, the files do not tell.
    is_whole = paths and not package.gone and package.name not in reader.unknown
    is_own = package.installer != "conda" and not family.has_part(package.name) and not family.parts
    for_cpu = is_whole and is_own and not has_gpu_code and family.nvcc != "on-first-use"
    return replace(
        package, binaries=binaries, variant=package.variant or (CPU if for_cpu else None)
    )


def _shows_gpu_code(info: Path) -> bool:
    """Look at the headers of a package's largest library alone."""
    sizes = {path: int(size) for path, size in library_sizes(info).items() if size.isdecimal()}
    if not sizes:
        return False
    try:
        with open_library(info.parent / max(sizes, key=sizes.__getitem__)) as library:
            return bool(
                library.section(*SECTIONS)
                or (library.is_elf and linked_cuda(library.dependencies().needed))
            )
    except BadBinary:
        return False


def _may_have_libraries(info: str) -> bool:
    """This runs for every installed package, so it parses nothing."""
    record = bytes_of(os.path.join(info, "RECORD"))
    return bool(_NAMES_A_LIBRARY.search(record)) if record else not info.endswith(".dist-info")


def _is_likely(package: Package, paths: Sequence[str], matrix: Matrix) -> bool:
    framework = re.compile(rf"{re.escape(matrix.default_family.name)}(?![\w.-])")
    return any(framework.match(text) for text in package.requires) or any(
        _LOOKS_LIKE_AN_EXTENSION.search(os.path.basename(path)) for path in paths
    )


def _is_library(file: Path, magic: bytes) -> bool:
    """Packages also ship linker scripts and other systems' libraries under such names."""
    try:
        with file.open("rb") as opened:
            start = opened.read(4)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return start.startswith(magic)
