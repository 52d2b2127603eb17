"""From a GPU's name, however it is typed, to its compute capability."""

import contextlib
import re
from fnmatch import fnmatchcase

from envmatch.matrix.caching import cached_per_matrix
from envmatch.matrix.lookup import Matrix
from envmatch.matrix.rows import CloudInstanceRow, GpuPlatformRow, GpuRow
from envmatch.model.versions import Capability
from envmatch.support.errors import InputError
from envmatch.support.text import listed

# Words that people add or leave out without meaning another GPU.
_FILLER = frozenset({"nvidia", "corporation", "geforce", "tesla", "gpu", "generation", "nvgpu"})
_MEMORY = re.compile(r"\b[0-9]+ ?gi?b?\b")


def find_gpu(text: str, matrix: Matrix) -> tuple[str, Capability]:
    """The name to show and the capability, for a name, `sm_86`, `8.6` or a cloud instance type."""
    text = text.strip()
    if re.fullmatch(r"(sm|compute)[_-]?[0-9.]+[af]?|[0-9]{1,2}\.[0-9]", text, re.IGNORECASE):
        with contextlib.suppress(ValueError):
            return Capability(text).sm, Capability(text)
    instance = text.lower().removeprefix("ml.")
    for row in matrix.rows(CloudInstanceRow):
        pattern = row.instance.lower()
        # Compiling every pattern would take longer than the rest of the search.
        alike = instance[:2] == pattern[:2] or "*" in pattern[:2]
        if (alike and fnmatchcase(instance, pattern)) or f"{instance}.*" == pattern:
            return row.gpu, row.cc
    rows = matching_gpus(text, matrix)
    if not rows:
        raise InputError(_unknown(text, matrix))
    if len({row.cc for row in rows}) > 1:
        choices = listed({row.cc: f"{row.name} ({row.cc.sm})" for row in rows[::-1]}.values(), "or")
        raise InputError(
            f"the GPU name {text!r} is ambiguous: it may be {choices}. "
            f"Give the full name or the capability, as in --gpu {rows[-1].cc.sm}"
        )
    return (rows[0].name if len(rows) == 1 else text.upper() if text.islower() else text), rows[
        0
    ].cc


def capability_of(name: str, pci_id: str | None, matrix: Matrix) -> Capability | None:
    """For a GPU that a machine reported. None unless the matrix leaves no doubt."""
    key = words_of(name)
    rows = matrix.rows(GpuRow)
    found = {row.cc for row in rows if pci_id in row.pci_ids} or {
        row.cc for row in rows if words_of(row.name) == key
    }
    if not found and only_platform(name, matrix):
        # A Jetson names only its chip.
        found = {row.cc for row in matching_gpus(name, matrix)}
    return found.pop() if len(found) == 1 else None


def only_platform(name: str, matrix: Matrix) -> str | None:
    """For a GPU that comes with its processor."""
    rows = matrix.rows(GpuPlatformRow)
    return next((row.platform for row in rows if fnmatchcase(name.lower(), row.gpu.lower())), None)


def name_of(pci_id: str, matrix: Matrix) -> str | None:
    return next((row.name for row in matrix.rows(GpuRow) if pci_id in row.pci_ids), None)


@cached_per_matrix(maxsize=256)
def matching_gpus(text: str, matrix: Matrix) -> list[GpuRow]:
    """The rows of that name; failing that, those whose names hold all its words."""
    rows = [(row, words_of(row.name)) for row in matrix.rows(GpuRow)]
    plain = re.sub(r"[^a-z0-9]+", " ", text.lower())
    without_form = re.sub(r"\b(sxm[0-9]?|pcie?|hbm[0-9]e?)\b", "", _MEMORY.sub("", plain))
    for words in (words_of(text), words_of(without_form)):
        if not words:
            continue
        joined = "".join(words)
        if exact := [row for row, own in rows if "".join(own) == joined]:
            return exact
        if partial := [row for row, own in rows if holds(own, words)]:
            # "1080" means the GTX 1080 before the GTX 1080 Ti.
            closest = [row for row in partial if "".join(words_of(row.name)).endswith(joined)]
            return closest if len({row.cc for row in partial}) == 1 and closest else partial
    return []


def words_of(name: str) -> list[str]:
    return [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in _FILLER]


def holds(own: list[str], words: list[str]) -> bool:
    """Whether each word is one of the name's, several run together, or `k40` for `k40m`."""
    runs = {"".join(own[i:j]) for i in range(len(own)) for j in range(i + 1, len(own) + 1)}
    models = {match[1] for word in own if (match := re.fullmatch(r"(k[0-9]{2})[a-z]+", word))}
    return all(word in runs or word in models for word in words)


def _unknown(text: str, matrix: Matrix) -> str:
    import difflib

    names = {"".join(words_of(row.name)): row.name for row in matrix.rows(GpuRow)}
    close = difflib.get_close_matches("".join(words_of(text))[:100], names, n=4, cutoff=0.5)
    suggestion = f" Did you mean {listed((names[key] for key in close), 'or')}?" if close else ""
    return (
        f"unknown GPU {text!r}.{suggestion} "
        "A compute capability works for any GPU, as in --gpu sm_86"
    )
