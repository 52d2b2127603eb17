"""The ways in which programs state which packages are installed, for the families in the data."""

import re

from msgspec import Struct

from envmatch.explain.statements import CUDA, CUDA_NUMBER, VERSION, Statements, stated_by
from envmatch.matrix import Matrix
from envmatch.matrix.caching import cached_per_matrix
from envmatch.signatures.patterns import any_of

# This source quotes `__version__`, which says nothing about the installer.
FROM_THE_MODULE = "the text"
_NAME_AND_VERSION = r"WORD[\w-]{0,40}(?:\W|\\t){1,300}\d{1,3}\.\d"
_IS = r"(?: ?[:=]| is|-{2,40})? ?['\"(]?"


class PackageStatements(Struct, frozen=True):
    name: str
    """A pattern that matches, as the group `package`, each name that a rule may ask about."""
    versions: Statements
    python: Statements
    """Paths that show which Python holds a framework."""
    cuda: dict[str, Statements]
    targets: dict[str, Statements]
    traits: dict[str, Statements]
    """These three are by family, from the `[log]` of its file."""

    @property
    def all(self) -> Statements:
        own = (*self.cuda.values(), *self.targets.values())
        return (*self.versions, *self.python, *(each for statements in own for each in statements))

    @property
    def flags(self) -> Statements:
        return tuple(each for statements in self.traits.values() for each in statements)


@cached_per_matrix(maxsize=1)
def package_statements(matrix: Matrix) -> PackageStatements:
    families, limited = matrix.families, sorted(matrix.limited_packages)
    known = {name for family in families for name in (family.name, *matrix.distributions(family))}
    wheels = matrix.library_family.name
    name = rf"(?P<package>{any_of([*known, *limited])}|{wheels}[_-][\w-]{{2,30}}?[_-]cu\d\d)"
    of_conda = [family.conda.names[0] for family in families if family.conda]
    modules = [*(family.folder for family in families), *of_conda, *limited]
    module = rf"(?P<package>{any_of(modules)})"
    words = tuple({re.split("[^a-z]", each)[0] for each in (*known, *limited, *of_conda, wheels)})
    versions = (
        # pip list, pip freeze, uv, conda list, and those as collect_env prints them.
        *stated_by(
            "a package list",
            r"^(?<!requirement\n)(?<!for\n)(?<!ing\n)"
            r"(?:\[pip3?\] |\[conda\] |\+ |- (?=\S{4,40}=\d))?"
            rf"{name}(?:===?|=|[ ]){VERSION}"
            r"(?:[ =](?P<build>\w{0,30}_\w[\w.]{0,40})|[ ](?:/|[a-z]:\\)"
            r"|(?=[\n\v])|(?<=\+cu\d{3}) )",
            one_of=words,
            sign=_NAME_AND_VERSION,
        ),
        *stated_by(
            "conda list",
            rf"^(?:\[conda\] |- )?(?P<package>{any_of(of_conda)})[ =]{VERSION}[ =]"
            r"(?P<build>(?:py3|cuda|cpu|gpu)[\w.]{1,60})",
            one_of=tuple(of_conda),
        ),
        *stated_by("pip show", rf"name: {name} version: {VERSION}"),
        *stated_by(
            "pip's log",
            rf"already satisfied: {name}(?:[=<>~!]\S{{1,40}})? in [^\n]{{1,400}}?\({VERSION}\)",
        ),
        *stated_by(
            FROM_THE_MODULE,
            rf"\b{module} version\b{_IS}{VERSION}",
            rf"\b{module}_version\b{_IS}{VERSION}",
            one_of=words,
        ),
        *stated_by(
            FROM_THE_MODULE,
            rf"^{module}: ?{VERSION}(?=[\n\v])",
            rf"python-3\.[\d.]{{1,8}} {module}-{VERSION}",
            one_of=words,
            sign=_NAME_AND_VERSION,
        ),
        *stated_by(
            FROM_THE_MODULE,
            rf"{module}\._{{0,2}}version_{{0,2}}\)?[:=]? (?:= |out\[\d+\]: )?['\"]?{VERSION}",
            one_of=("version",),
        ),
        *stated_by(
            FROM_THE_MODULE,
            rf"your installed {module}=={VERSION} does not include",
            rf"cannot be run in {module} {VERSION} as it may",
            rf"{module} \S{{1,40}} with cuda \S{{1,8}} \(you have {VERSION}",
            rf"but you have {name} {VERSION} which is incompatible",
        ),
        *stated_by(
            FROM_THE_MODULE,
            rf"-packages[/\\]{name}-{VERSION}(?:\.dist-info|-py3)",
            one_of=words,
        ),
        *stated_by(
            FROM_THE_MODULE,
            rf"(?:using|with|have|installed) {module}(?:==| )"
            r"(?P<version>\d\.[\d.]{3,8}\+(?:cu\d{2,3}|cpu))\b(?! with cuda)",
            one_of=("cu", "cpu"),
        ),
    )
    folders = any_of(family.folder for family in families)
    python = stated_by(
        "a path", rf"/python(?P<python>3\.\d{{1,2}}t?)/\w{{4}}-packages/(?:{folders})"
    )
    return PackageStatements(
        name,
        versions,
        python,
        {f.name: stated_by(str(f), *map(_filled, f.log.build_cuda)) for f in families},
        {f.name: stated_by(str(f), *f.log.targets) for f in families},
        {
            f.name: (
                *stated_by("cpu-build", *f.log.cpu_build),
                *stated_by("rocm-build", *f.log.rocm_build),
            )
            for f in families
        },
    )


def _filled(pattern: str) -> str:
    return pattern.replace("{cuda}", CUDA).replace("{cuda_number}", CUDA_NUMBER)
