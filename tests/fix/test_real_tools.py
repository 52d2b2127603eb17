"""After `fix`, each tool's own sync takes the planned build, and takes it again.

The wheels are small stand-ins on loopback. PyPI's torch 2.9.1 has no code for a P100; +cu126 has.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.ci.test_other_makers import TRITON_SOURCES, rocm_project
from tests.support import real
from tests.support.index import LINUX

pytestmark = pytest.mark.real

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
HEAD = f'[project]\nname = "demo"\nversion = "1"\nrequires-python = "=={PYTHON}.*"\n'
UV = HEAD + "dependencies = [{}]\n"
POETRY_SOURCE = '\n[[tool.poetry.source]]\nname = "own"\nurl = "PYPI"\npriority = "primary"\n'
NO_PACKAGE = "\n[tool.poetry]\npackage-mode = false\n"
PIXI = f"""[workspace]
channels = ["conda-forge"]
platforms = ["linux-64"]

[dependencies]
python = "{PYTHON}.*"

[pypi-options]
index-url = "PYPI"

[pypi-dependencies]
torch = "==2.9.1"
helper = "*"
"""
PROJECTS = {
    "uv": ("uv", UV.format('"torch==2.9.1", "helper"')),
    "uv-open-range": ("uv", UV.format('"torch>=2.4", "helper"')),
    "uv-through-another": ("uv", UV.format('"trainer", "helper"')),
    "poetry": (
        "poetry",
        f'{NO_PACKAGE}\n[tool.poetry.dependencies]\npython = "~{PYTHON}"\ntorch = "^2.4"\n'
        f'helper = "*"\n{POETRY_SOURCE}',
    ),
    "poetry-standard": (
        "poetry",
        UV.format('"torch==2.9.1", "helper"') + NO_PACKAGE + POETRY_SOURCE,
    ),
    "poetry-through-another": (
        "poetry",
        UV.format('"trainer", "helper"') + NO_PACKAGE + POETRY_SOURCE,
    ),
    "pdm": ("pdm", UV.format('"torch==2.9.1", "helper"') + "\n[tool.pdm]\ndistribution = false\n"),
    "pixi": ("pixi", PIXI),
}


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


@pytest.fixture(scope="session")
def programs():
    """Folders that hold uv, Poetry, PDM and pixi."""
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    pixi = real.CACHE / "pixi"
    if not (pixi / "bin/pixi").exists():
        run("micromamba", "create", "-qy", "-p", str(pixi), "-c", "conda-forge", "pixi")
    own = (real.cached_environment(PYTHON, name) for name in ("poetry", "pdm[locked]"))
    return [Path(sys.executable).parent, *(Path(python).parent for python in own), pixi / "bin"]


@pytest.fixture
def served(programs, index, tmp_path, monkeypatch):
    # Under /pypi/, envmatch takes it for a mirror of PyPI.
    (index.root / "pypi").mkdir(parents=True)
    (index.root / "pypi/simple").symlink_to(index.folder())
    index.pypi = f"{index.url}/pypi/simple"
    for tag in (LINUX, "py3-none-macosx_11_0_arm64", "py3-none-win_amd64"):
        index.add_torch("2.9.1", "12.8", tag=tag)
    index.add_torch("2.9.1+cu126", "12.6", "cu126")
    index.add("trainer", "1.0", requires=["torch>=2.1"])
    index.add("helper", "1.0")
    variables = {
        "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
        "UV_DEFAULT_INDEX": index.pypi,
        "PDM_PYPI_URL": index.pypi,
        "PDM_CHECK_UPDATE": "0",
        "PDM_CACHE_DIR": str(tmp_path / "pdm"),
        "POETRY_CACHE_DIR": str(tmp_path / "poetry"),
        "POETRY_VIRTUALENVS_IN_PROJECT": "1",
        "POETRY_KEYRING_ENABLED": "0",
        "PIXI_CACHE_DIR": str(real.CACHE / "pixi-cache"),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("UV_NO_CONFIG")
    (tmp_path / "project/.git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    return index


def write_project(tool, text, index):
    if tool == "pixi":
        # Otherwise pixi asks its makers' server which conda package is which on PyPI.
        Path("names.json").write_text("{}")
        text = text.replace(
            "platforms", 'conda-pypi-map = { conda-forge = "names.json" }\nplatforms'
        )
    Path("pixi.toml" if tool == "pixi" else "pyproject.toml").write_text(
        text.replace("PYPI", index.pypi)
    )


def installed(name):
    found = [*Path().glob(f".*/**/python3.??/site-packages/{name}-*.dist-info")]
    return [path.name.removesuffix(".dist-info").partition("-")[2] for path in found]


def fix(cli, index, *gpus):
    target = [word for gpu in gpus for word in ("--gpu", gpu)]
    return cli("fix", "--yes", "--json", *target, "--torch-index-url", index.pytorch)


@pytest.mark.parametrize(("tool", "text"), PROJECTS.values(), ids=PROJECTS)
def test_the_tools_own_sync_takes_the_planned_build_twice(cli, served, tool, text):
    write_project(tool, text, served)
    run(tool, "sync" if tool == "uv" else "install")
    assert installed("torch") == ["2.9.1"]
    served.add("helper", "2.0")

    result = fix(cli, served, "P100")

    assert (result.status, result.json["relocked"]) == (0, True), result.err
    for _ in range(2):
        run(*result.json["syncs"][0]["command"])
        assert (installed("torch"), installed("helper")) == (["2.9.1+cu126"], ["1.0"])
    assert tool == "pixi" or "torch-2.9.1-py3-none-macosx" in Path(f"{tool}.lock").read_text()
    again = fix(cli, served, "P100")
    assert (again.status, again.json["edits"]) == (0, [])


@pytest.mark.parametrize(("tool", "text"), PROJECTS.values(), ids=PROJECTS)
def test_a_rocm_build_brings_what_only_its_index_has(cli, served, tool, text):
    write_project(tool, text, served)
    run(tool, "lock")
    add_rocm_build(served)

    result = fix(cli, served, "MI300X")

    assert (result.status, result.json["relocked"]) == (0, True), result.out
    for _ in range(2):
        run(*result.json["syncs"][0]["command"])
        assert installed("torch") + installed("pytorch_triton_rocm") == ["2.9.1+rocm6.4", "3.5.1"]
    assert fix(cli, served, "MI300X").json["edits"] == []


@pytest.mark.parametrize("case", TRITON_SOURCES.values(), ids=TRITON_SOURCES)
def test_uv_locks_only_where_triton_has_a_source(served, case):
    *parts, locks = case
    add_rocm_build(served)
    Path("pyproject.toml").write_text(rocm_project(*parts).replace("INDEX", served.pytorch))

    assert (subprocess.run(["uv", "lock"]).returncode == 0) == locks


WITHOUT_TRITON = {
    "uv": rocm_project("", "", "true"),
    "poetry": UV.format('"torch==2.9.1"')
    + NO_PACKAGE
    + 'dependencies.torch = { source = "amd" }\n'
    + POETRY_SOURCE
    + '\n[[tool.poetry.source]]\nname = "amd"\nurl = "INDEX/rocm6.4"\npriority = "explicit"\n',
    "pixi": PIXI.replace('"==2.9.1"', '{ version = "==2.9.1", index = "INDEX/rocm6.4" }'),
}


@pytest.mark.parametrize(("tool", "text"), WITHOUT_TRITON.items(), ids=WITHOUT_TRITON)
def test_a_rocm_build_that_lacks_its_triton_is_found_and_mended(cli, served, tool, text):
    write_project(tool, text.replace("INDEX", served.pytorch), served)
    add_rocm_build(served)
    assert subprocess.run([tool, "lock"]).returncode != 0
    assert "index-missing" in cli("check").out

    result = fix(cli, served, "MI300X")

    assert result.status == 0, result.err
    run(*result.json["syncs"][0]["command"])
    assert installed("torch") + installed("pytorch_triton_rocm") == ["2.9.1+rocm6.4", "3.5.1"]
    assert "index-missing" not in cli("check").out


def add_rocm_build(index):
    needs = (
        "pytorch-triton-rocm==3.5.1; platform_system == 'Linux' and platform_machine == 'x86_64'"
    )
    index.add("torch", "2.9.1+rocm6.4", "rocm6.4", tag=LINUX, requires=[needs])
    index.add("pytorch-triton-rocm", "3.5.1", "rocm6.4", tag=LINUX)


def test_each_maker_gets_its_build_from_its_extra(cli, served):
    write_project(*PROJECTS["uv"], served)
    run("uv", "lock")
    add_rocm_build(served)

    taken = {}
    for sync in fix(cli, served, "MI300X", "T4").json["syncs"]:
        run(*sync["command"])
        taken[sync["machines"][0]] = installed("torch") + installed("pytorch_triton_rocm")

    assert taken == {"Instinct MI300X": ["2.9.1+rocm6.4", "3.5.1"], "Tesla T4": ["2.9.1"]}


def test_each_class_of_machine_gets_its_build_from_its_extra(cli, served):
    write_project(*PROJECTS["uv"], served)
    run("uv", "lock")

    syncs = fix(cli, served, "P100", "RTX 5090").json["syncs"]

    taken = {}
    for sync in syncs * 2:
        run(*sync["command"])
        taken.setdefault(*sync["machines"], []).extend(installed("torch"))
    assert taken == {"P100": ["2.9.1+cu126"] * 2, "GeForce RTX 5090": ["2.9.1"] * 2}
    assert fix(cli, served, "P100", "RTX 5090").json["edits"] == []


WIDE = HEAD.replace(f"=={PYTHON}.*", ">=3.8,<3.13") + 'dependencies = ["torch==2.1.0"]\n'
VISION = '\n[project.optional-dependencies]\nvision = ["torchvision==0.16.0"]\n'
MOVING = {
    "uv": ("uv", WIDE + VISION),
    "poetry-standard": ("poetry", WIDE + VISION + NO_PACKAGE + POETRY_SOURCE),
    "poetry": (
        "poetry",
        f'{NO_PACKAGE}\n[tool.poetry.dependencies]\npython = ">=3.8,<3.13"\ntorch = "2.1.0"\n'
        f'\n[tool.poetry.group.vision.dependencies]\ntorchvision = "0.16.0"\n{POETRY_SOURCE}',
    ),
}


@pytest.mark.parametrize(("tool", "text"), MOVING.values(), ids=MOVING)
def test_a_release_moves_with_its_companion_and_spares_an_old_python(cli, served, tool, text):
    for torch, vision, python in (("2.1.0", "0.16.0", "3.8"), ("2.7.1", "0.22.1", "3.9")):
        for variant, tag in ((None, ""), ("cu128", "+cu128"))[: 1 + (torch == "2.7.1")]:
            own = {"tag": LINUX, "requires_python": f">={python}"}
            served.add("torch", torch + tag, variant, **own)
            served.add("torchvision", vision + tag, variant, requires=[f"torch=={torch}"], **own)
    write_project(tool, text, served)
    run(tool, "lock")

    result = fix(cli, served, "RTX 5090")

    assert (result.status, result.json["relocked"]) == (0, True), result.err
    for _ in range(2):
        run(*result.json["syncs"][0]["command"], "--all-extras")
        assert installed("torch") + installed("torchvision") == ["2.7.1+cu128", "0.22.1+cu128"]
    assert "torch-2.1.0-" in Path(f"{tool}.lock").read_text("utf-8")
    assert fix(cli, served, "RTX 5090").json["edits"] == []


def test_pip_replaces_the_installed_build(cli, served):
    Path("requirements.txt").write_text("torch==2.9.1\n")
    run(sys.executable, "-m", "venv", ".venv")
    install = (".venv/bin/python", "-m", "pip", "install", "-r", "requirements.txt")
    run(*install)

    fix(cli, served, "P100")

    for _ in range(2):
        run(*install)
        assert installed("torch") == ["2.9.1+cu126"]


def test_poetrys_own_environment_is_recognised(served, monkeypatch):
    from envmatch.projects.managers import manager_of

    monkeypatch.delenv("POETRY_VIRTUALENVS_IN_PROJECT")
    write_project(*PROJECTS["poetry"], served)
    run("poetry", "install")

    manager = manager_of(run("poetry", "env", "info", "--path").strip(), Path.cwd())

    assert manager.tool.program == "poetry"


def test_micromamba_solves_to_the_planned_build(cli, programs, tmp_path, monkeypatch):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "13.0")
    file = tmp_path / "environment.yml"
    file.write_text("channels: [conda-forge]\ndependencies: [python=3.11, pytorch-cpu=2.5.1]\n")

    planned = cli("fix", file, "--yes", "--json", "--gpu", "H100").json["plan"]["packages"][0]

    for _ in range(2):
        command = ("micromamba", "create", "--dry-run", "--json", "-y", "-p", tmp_path / "env")
        linked = json.loads(run(*command, "-f", file))["actions"]["LINK"]
        build = next(each for each in linked if each["name"] == "pytorch")
        assert (build["version"], build["build"][:7]) == ("2.5.1", "cuda126")
    assert (planned["version"], planned["variant"]) == ("2.5.1", "cu126")


def test_pixi_locks_the_planned_conda_build(cli, programs, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{programs[-1]}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PIXI_CACHE_DIR", str(real.CACHE / "pixi-cache"))
    monkeypatch.chdir(tmp_path)
    conda_only = PIXI.partition("[dependencies]")[0]
    Path("pixi.toml").write_text(
        f'{conda_only}[dependencies]\npython = "3.11.*"\npytorch = "2.5.1.*"\n'
    )
    run("pixi", "lock")
    assert "/pytorch-2.5.1-cpu" in Path("pixi.lock").read_text()

    result = cli("fix", "--yes", "--gpu", "H100")

    assert result.status == 0, result.out
    run("pixi", "lock", "--check")
    assert "/pytorch-2.5.1-cuda126" in Path("pixi.lock").read_text()
