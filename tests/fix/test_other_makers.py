"""Projects for AMD's and Intel's GPUs and for Jetsons. The names of Triton are from uv's guide."""

from pathlib import Path

import pytest
import tomli

from envmatch import api
from tests.fix.test_edits import HEAD

PROJECT = {"pyproject.toml": f'{HEAD}dependencies = ["torch==2.8.0"]\n'}
ORIN = "Jetson Orin Nano"


def sources():
    document = tomli.loads(Path("pyproject.toml").read_text("utf-8"))["tool"]["uv"]
    urls = {index["name"]: index["url"] for index in document["index"]}
    return {name: urls[source["index"]] for name, source in document["sources"].items()}


@pytest.mark.parametrize(
    ("gpu", "index", "triton"),
    [("MI300X", "/rocm6.4", "pytorch-triton-rocm"), ("Arc B580", "/xpu", "pytorch-triton-xpu")],
)
def test_triton_comes_from_the_same_index(fix, gpu, index, triton):
    report = fix(PROJECT, gpu)

    assert sources().keys() == {"torch", triton}
    assert all(url.endswith(index) for url in sources().values())
    assert any("Everyone who installs" in note for note in report.plan.notes)
    assert fix({}, gpu).edits == ()


def test_triton_is_added_where_only_torch_had_the_index(fix):
    text = PROJECT["pyproject.toml"] + (
        '[[tool.uv.index]]\nname = "amd"\nurl = "MIRROR/rocm6.4"\nexplicit = true\n'
        '[tool.uv.sources]\ntorch = { index = "amd" }\n'
    )

    assert fix({"pyproject.toml": text}, "MI300X").changed
    assert sources()["pytorch-triton-rocm"] == sources()["torch"]
    assert fix({}, "MI300X").edits == ()


def test_the_old_builds_triton_goes(fix):
    text = "--extra-index-url MIRROR/rocm6.2\ntorch==2.5.1+rocm6.2\npytorch-triton-rocm==3.1.0\n"

    assert fix({"requirements.txt": text}, "T4").changed
    assert "rocm" not in Path("requirements.txt").read_text("utf-8")


def test_a_project_that_suits_the_gpu_is_left_alone(fix):
    text = "--index-url MIRROR/rocm6.2\ntorch==2.5.1\n"

    report = fix({"requirements.txt": text}, "MI300X")

    assert (report.sound, report.edits) == (True, ())


def test_each_maker_gets_an_extra(fix):
    report = fix(PROJECT, "MI300X", "T4")

    assert {sync.machines: sync.command[-1] for sync in report.syncs} == {
        ("Instinct MI300X",): "--extra=rocm6-4",
        ("Tesla T4",): "--extra=cu128",
    }


def test_one_file_cannot_serve_two_makers(fix):
    report = fix({"requirements.txt": "torch==2.8.0\n"}, "MI300X", "T4")

    assert (report.changed, report.findings[-1].code) == (False, "no-shared-build")


@pytest.mark.parametrize("gpus", [(ORIN,), (ORIN, "T4")])
def test_a_jetson_gets_its_jetpacks_index(fix, matrix, gpus):
    fix(PROJECT, "T4")

    assert api.fix(".", api.Target(gpus=gpus), matrix=matrix).changed
    assert "/jp6/cu126" in sources()["torch"]


def test_a_requirements_file_cannot_name_the_jetsons_build(fix, matrix):
    fix({"requirements.txt": "torch==2.8.0\n"}, "T4")

    report = api.fix(".", api.Target(gpus=(ORIN,), python_version="3.10"), matrix=matrix)

    assert report.edits == () and "version is the same" in report.findings[-1].summary
