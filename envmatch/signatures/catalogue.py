"""Loading data/signatures and data/codes.toml."""

import re
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
import tomli
from msgspec import Struct
from msgspec.structs import replace

from envmatch.matrix import Matrix
from envmatch.matrix.caching import cached_per_matrix
from envmatch.matrix.rows import CudaErrorRow
from envmatch.matrix.store import FAMILIES, bundled_folder
from envmatch.model.findings import Fix, Severity
from envmatch.signatures.advice import Advice
from envmatch.signatures.names import Change, Names
from envmatch.signatures.patterns import Pattern, any_of
from envmatch.support.errors import InputError
from envmatch.support.text import listed

# A cause settles the matter. A notice is a cause that programs often survive. A symptom has
# several possible causes.
Strength = Literal["cause", "notice", "symptom"]
STRENGTHS: tuple[Strength, ...] = ("cause", "notice", "symptom")
_ANY_PACKAGE = "<known>"


class Code(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a finding code means."""

    code: str
    meaning: str
    fixes: tuple[Fix, ...] = ()


class Meaning(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a message means."""

    code: str
    summary: str
    """`{name}` stands for a group of the pattern or of a clue, or is `{owner}` or `{caller}`."""
    when: tuple[str, ...] = ()
    """Clues that must all be in the text; after `not `, that must be absent."""
    owners: tuple[str, ...] = ()
    """The families, one of which must own the event. `*` is any but the default one."""
    strength: Strength = "cause"
    severity: Severity = "error"
    causes: tuple[str, ...] = ()
    """Where the message leaves several open: the likeliest first."""
    decide: Advice | None = None
    """The one command that tells those apart."""
    fixes: tuple[Advice, ...] = ()
    """By default, those of the code."""
    packages: tuple[str, ...] = ()
    """Requirements for which the chooser is asked, as the message shows them to be unmet."""
    examples: tuple[str, ...] = ()


class Signature(Meaning, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    source: str
    patterns: tuple[str, ...] = ()
    cuda_errors: tuple[int, ...] = ()
    """Rows of the matrix, whose names and texts are patterns too."""
    follows: tuple[str, ...] = ()
    """The codes or signatures that this is a consequence of. `*` is any error."""
    harmless: bool = False
    """A warning that quotes an error. Other signatures do not count where they overlap it."""
    general: bool = False
    """Knows only the kind of a message, and so yields to any known message as severe."""
    last_resort: bool = False
    """Of a general signature: it yields to the other general ones too."""
    variants: tuple[Meaning, ...] = ()
    """Readings that the rest of the text can select. The first that applies is taken."""
    family: str = ""
    """The family whose own message it is, by the name of its file."""


class Remedy(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What cures a kind of fault in one family, whichever shared message shows it."""

    cures: tuple[str, ...]
    """Codes, or the ids of signatures."""
    fixes: tuple[Advice, ...]
    source: str
    example: str
    when: tuple[str, ...] = ()
    anywhere: bool = False
    """Whether any frame of the family is enough, and not only the innermost."""


class Catalogue(Struct, frozen=True):
    signatures: tuple[tuple[Signature, tuple[Pattern, ...]], ...]
    clues: dict[str, tuple[Pattern, ...]]
    names: Names
    remedies: dict[str, tuple[Remedy, ...]]
    """By family."""


class _File(Struct, forbid_unknown_fields=True):
    modules: tuple[str, ...] = ()
    """Beside a family's own folder, the modules whose faults are its faults."""
    neighbours: tuple[str, ...] = ()
    """Packages of no family that messages often name."""
    distributions: dict[str, str] = {}
    system_packages: dict[str, str] = {}
    change: tuple[Change, ...] = ()
    signature: tuple[Signature, ...] = ()
    remedy: tuple[Remedy, ...] = ()
    clues: dict[str, tuple[str, ...]] = {}


@cached_per_matrix(maxsize=1)
def load_catalogue(matrix: Matrix) -> Catalogue:
    signatures: list[Signature] = []
    clues: dict[str, tuple[Pattern, ...]] = {}
    remedies: dict[str, tuple[Remedy, ...]] = {}
    owners = {family.folder: family.name for family in reversed(matrix.families)}
    known = {family.name for family in matrix.families}
    distributions: dict[str, str] = {}
    system_packages: dict[str, str] = {}
    changes: list[Change] = []
    for path in sorted(bundled_folder().glob("signatures/**/*.toml")):
        file = msgspec.convert(_read(path), _File)
        family = path.stem if path.parent.name == FAMILIES else ""
        signatures += (replace(signature, family=family) for signature in file.signature)
        clues |= {name: tuple(map(Pattern, own)) for name, own in file.clues.items()}
        owners |= dict.fromkeys(file.modules, family)
        remedies |= {family: file.remedy} if file.remedy else {}
        known |= {*file.neighbours, *file.distributions}
        distributions |= file.distributions
        system_packages |= file.system_packages
        changes += file.change
    group = rf"(?P<module>{any_of({*known, *owners})})"
    patterned = tuple((s, _patterns(s, matrix)) for s in (_naming(s, group) for s in signatures))
    names = Names(owners, distributions, tuple(changes), system_packages)
    return Catalogue(patterned, clues, names, remedies)


@cache
def load_codes() -> dict[str, Code]:
    tables = _read(bundled_folder() / "codes.toml")
    return {code: msgspec.convert({"code": code, **table}, Code) for code, table in tables.items()}


def find_code(text: str) -> Code:
    codes = load_codes()
    if code := codes.get(text.strip().lower().replace("_", "-")):
        return code
    import difflib

    close = difflib.get_close_matches(text[:100], codes)
    hint = f"did you mean {listed(close, 'or')}?" if close else f"the codes are {listed(codes)}"
    raise InputError(f"unknown finding code {text!r}; {hint}")


def _read(path: Path) -> dict[str, Any]:
    tables: dict[str, Any] = tomli.loads(path.read_text(encoding="utf-8"))
    return tables


def _naming(signature: Signature, group: str) -> Signature:
    """Write out `<known>`, which matches any known package as the group `module`."""
    if not any(_ANY_PACKAGE in source for source in signature.patterns):
        return signature
    patterns = tuple(source.replace(_ANY_PACKAGE, group) for source in signature.patterns)
    return replace(signature, patterns=patterns)


def _patterns(signature: Signature, matrix: Matrix) -> tuple[Pattern, ...]:
    rows = [row for number in signature.cuda_errors if (row := matrix.find(CudaErrorRow, number))]
    literal = [text.lower().rstrip(".") for row in rows for text in (row.text, row.name)]
    escaped = [re.sub(r"[^\w /-]", r"\\\g<0>", text) for text in literal]
    # Before CUDA 10.1 the runtime used the lower numbers for other errors.
    numbers = "|".join(str(row.number) for row in rows if row.number >= 100)
    by_number = [rf"cuda (?:runtime )?error:? \(?(?:{numbers})\b"] if numbers else []
    sources = (*signature.patterns, *escaped, *by_number)
    # Each place of a harmless message is needed, to excuse what it quotes.
    alike = not signature.harmless
    return tuple(Pattern(source, of_events=True, repeats_alike=alike) for source in sources)
