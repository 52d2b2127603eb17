"""Which libraries `import torch` loads. It opens some itself, as its `__init__.py` shows."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envmatch.binaries.library import open_library
from envmatch.collect.environment.dll_search import DllSearch
from envmatch.collect.environment.dynamic_linker import Loaded, Loader
from envmatch.collect.environment.interpreter import Interpreter
from envmatch.collect.environment.library_loads import cuda_library_names, loads_after_import
from envmatch.collect.files import names_in, text_of
from envmatch.matrix import Matrix
from envmatch.model.snapshot import Load, Package, Snapshot
from envmatch.model.versions import cuda_of

# A wheel's folder and a pattern of file names, in a dict, a tuple or a call.
_LIBRARY = re.compile(r"""["'](\w+)["'][:,] *["'](lib[\w-]+\.so\.\*\[0-9\])["']""")
_PATTERNS = tuple[tuple[str, str], ...]


class Preloading(Struct, frozen=True):
    on_failure: _PATTERNS = ()
    """Opened when libtorch_global_deps.so does not load by itself."""
    on_success: _PATTERNS = ()
    condition: str = ""
    """`on_success` applies if a loaded file's path holds this."""


def read_preloading(source: str) -> Preloading:
    before, _, rest = source.partition('"/proc/self/maps"')
    block, _, after = rest.partition("except OSError")
    listed = tuple(_LIBRARY.findall(before + after))
    condition = re.search(r'"([^"\n]+)" (?:not )?in _maps', block)
    if not condition:
        return Preloading(listed)
    return Preloading(listed, tuple(_LIBRARY.findall(block)) or listed, condition[1])


def preloaded(patterns: _PATTERNS, path: Sequence[str], cuda_major: int | None) -> Iterator[str]:
    for wheel, pattern in patterns:
        folders = (f"nvidia/{wheel}", f"nvidia/cu{cuda_major}", wheel)
        places = filter(os.path.isdir, (f"{entry}/{f}/lib" for entry in path for f in folders))
        files = (f"{p}/{name}" for p in places for name in glob.glob(pattern, root_dir=p))
        if found := next(files, None):
            yield found


def linux_loads(
    torch: Package, loader: Loader, path: Sequence[str], snapshot: Snapshot, matrix: Matrix
) -> tuple[Load, ...]:
    """Leave `loader` as `import torch` would, and return what it got."""
    folder = Path(torch.location or "", "torch")
    missing = _import_torch(folder, torch, loader, path)
    return loads_after_import(torch, folder / "lib", missing, loader, snapshot, matrix)


def _import_torch(
    folder: Path, torch: Package, loader: Loader, path: Sequence[str]
) -> list[tuple[str, Loaded]]:
    preloading = read_preloading(text_of(folder / "__init__.py"))
    cuda = cuda_of(torch.variant)
    first, before = str(folder / "lib/libtorch_global_deps.so"), dict(loader.loaded)
    patterns = preloading.on_success
    if loader.open(first):
        # A failed dlopen leaves nothing loaded.
        loader.loaded, patterns = before, preloading.on_failure
    elif not any(preloading.condition in loaded.path for loaded in loader.loaded.values()):
        patterns = ()
    for file in preloaded(patterns, path, cuda.major if cuda else None):
        before = dict(loader.loaded)
        if loader.open(file):
            loader.loaded = before
    modules = [folder / name for name in names_in(folder) if re.fullmatch(r"_C\b.*\.so", name)]
    files = [first, *modules, folder / "lib/libtorch_cuda.so"]
    return [gap for file in files for gap in loader.open(str(file))]


def windows_loads(
    torch: Package, interpreter: Interpreter, search: DllSearch, matrix: Matrix
) -> tuple[Load, ...]:
    """torch opens every DLL of its own by its full path, so PATH only fills the gaps."""
    cuda, own = cuda_library_names(matrix), Path(torch.location or "", "torch", "lib")
    names = [name for name in names_in(own) if cuda.fullmatch(name)]
    if os.path.exists(own / "torch_cuda.dll"):
        with open_library(own / "torch_cuda.dll") as library:
            names += filter(cuda.fullmatch, library.dependencies().needed)
    prefix, base = interpreter.python.prefix or "", interpreter.base_prefix
    added = (own, Path(prefix, "Library", "bin"), Path(base, "Library", "bin"), Path(prefix, "bin"))
    places = [*((str(folder), "package") for folder in added), *search.always, *search.on_request]
    loads = {name.lower(): Load(name=name, needed_by="torch_cuda.dll") for name in names}
    for folder, via in places:
        if all(load.path for load in loads.values()):
            break
        for name in names_in(folder):
            if (load := loads.get(name.lower())) and load.path is None:
                loads[name.lower()] = replace(load, path=os.path.join(folder, name), via=via)
    return tuple(loads[name] for name in sorted(loads))
