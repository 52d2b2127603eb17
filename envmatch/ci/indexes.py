"""Which indexes an installer consults for a package."""

import re
from collections.abc import Iterable

from envmatch.matrix import Matrix
from envmatch.model.build import PYPI
from envmatch.model.markers import applies
from envmatch.model.requirements import parse_requirement
from envmatch.model.snapshot import Snapshot
from envmatch.projects.installs import UNKNOWN, Install
from envmatch.resolve.indexes import EVERY, Indexes, jetson_index
from envmatch.support.text import without_credentials

_VARIANT = re.compile(
    r".*/(?:whl|pytorch[\w-]*)/(cpu|xpu|cu[0-9]{2,3}|rocm[0-9]+(?:\.[0-9]+)*)"
    r"(?:/torch(?:_stable\.html)?|/simple)?/?"
)
_ALL_VARIANTS = re.compile(r".*pytorch\.org/whl(?:/torch(?:_stable\.html)?)?/?")
_PYPI_OR_MIRROR = re.compile(r"https?://(?:[^/]*@)?(?:pypi\.|mirrors?\.|.*/pypi/).*simple/?")


def index_named(url: str | None) -> str | None:
    if url and (own := jetson_index(url)):
        return own
    if url is None or _PYPI_OR_MIRROR.fullmatch(url):
        return PYPI
    if UNKNOWN in url:
        return None
    if match := _VARIANT.fullmatch(url):
        return match[1]
    return EVERY if _ALL_VARIANTS.fullmatch(url) else None


def is_a_variant_index(url: str | None) -> bool:
    return index_named(url) not in (None, PYPI, EVERY)


def indexes_for(name: str, install: Install, snapshot: Snapshot, matrix: Matrix) -> Indexes:
    return _of(index_urls(name, install, snapshot, matrix))


def index_urls(name: str, install: Install, snapshot: Snapshot, matrix: Matrix) -> list[str | None]:
    """Return the addresses that are consulted for a package. None is PyPI."""
    family = matrix.family_of(name)
    has_variants = family is not None and family.variant_index
    for source in install.sources:
        marked = parse_requirement(f"{name}; {source.marker}") if source.marker else None
        if source.name == name and (marked is None or applies(marked, snapshot)):
            return [source.url]
    if install.torch_backend and has_variants:
        return [f"/whl/{install.torch_backend}"]
    wanted = install.wanted
    urls = [*wanted.extra_index_urls, wanted.index_url]
    if install.first_index:
        # PyTorch's indexes have only some of the families.
        having = (
            number
            for number, index in enumerate(map(index_named, urls), start=1)
            if index == PYPI or (index and has_variants)
        )
        urls = urls[: next(having, None)]
    return [*urls, *(link for link in wanted.find_links if not is_a_page_for(name, link))]


def out_of_reach(
    name: str, needs: Iterable[str], install: Install, snapshot: Snapshot, matrix: Matrix
) -> list[str]:
    """Return those of a package's `needs` that are not sought on the index named for it."""
    if install.no_deps or all(source.name != name for source in install.sources):
        return []
    own = {*indexes_for(name, install, snapshot, matrix).variants, EVERY}
    sought = {need: indexes_for(need, install, snapshot, matrix) for need in needs}
    return [need for need, on in sought.items() if not on.others and own.isdisjoint(on.known)]


def is_a_page_for(name: str, url: str) -> bool:
    """Return whether a page holds the extensions for one build of a package, and not that build."""
    return re.search(rf"/{re.escape(name)}-[0-9][^/]*\.html$", url) is not None


def _of(urls: list[str | None]) -> Indexes:
    names = {url: index_named(url) for url in urls}
    return Indexes(
        tuple(dict.fromkeys(name for name in names.values() if name)),
        tuple(without_credentials(url) for url, name in names.items() if url and not name),
    )
