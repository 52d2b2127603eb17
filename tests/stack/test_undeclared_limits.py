"""Releases that break beside the newest NumPy, protobuf or setuptools, and do not say so.

Each pair was installed and run, apart from CTranslate2's, which was read in its Windows wheels.
"""

import pytest
from packaging.requirements import Requirement

from envmatch import api
from envmatch.checks.environment.pins import pins_are_met
from envmatch.model.requirements import merged
from envmatch.resolve.request import Request
from envmatch.resolve.resolver import resolve
from tests.support import real
from tests.support.machines import machine

# The release, the newest version seen to work beside it, and one seen to fail.
PAIRS = [
    ("tensorflow==2.4.4", "protobuf==3.20.3", "protobuf==5.29.6"),
    ("tensorflow==2.9.0", "protobuf==3.20.3", "protobuf==4.21.1"),
    ("tensorflow==2.2.0", "numpy==1.23.5", "numpy==1.24.4"),
    ("tensorflow==2.7.0", "numpy==1.26.4", "numpy==2.0.2"),
    ("tensorflow==2.10.1", "numpy==1.26.4", "numpy==2.2.6"),
    ("tensorflow==2.14.0", "numpy==1.26.4", "numpy==2.4.6"),
    ("tensorflow==2.20.0", "numpy==2.5.5", "numpy==2.6.0"),
    ("tensorflow==2.22.1", "numpy==2.5.5", "numpy==2.6.0"),
    ("jax==0.4.25", "numpy==1.26.4", "numpy==2.6.0"),
    ("onnxruntime-gpu==1.18.0", "numpy==1.26.4", "numpy==2.6.0"),
    ("faiss-gpu==1.7.2", "numpy==1.26.4", "numpy==2.2.6"),
    ("cupy-cuda102==9.1.0", "numpy==1.23.5", "numpy==1.26.4"),
]
# With the newest Python that each has a wheel for, which gets the newest of the others.
PLANNED = {
    "tensorflow==2.2.0": ("3.8", "10.1"),
    "tensorflow==2.8.0": ("3.10", "11.2"),
    "tensorflow==2.10.1": ("3.10", "11.2"),
    "tensorflow==2.14.0": ("3.11", "11.8"),
    "tensorflow": ("3.13", "12.8"),
    "jax==0.4.25": ("3.12", "12.8"),
    "onnxruntime-gpu==1.17.1": ("3.12", "11.8"),
    "faiss-gpu==1.7.2": ("3.10", "11.8"),
}


def blamed(matrix, *packages, **options):
    findings = pins_are_met(machine("7.0", packages=packages, **options), matrix)
    return [(finding.severity, *finding.packages) for finding in findings]


def plan_for(matrix, requirement, **options):
    request = Request(requirements=(requirement,))
    return resolve(request, machine("7.0", **options), matrix).plan


@pytest.mark.parametrize(("release", "works", "fails"), PAIRS)
def test_only_the_failing_pair_is_an_error(matrix, release, works, fails):
    assert blamed(matrix, release, works) == []
    assert blamed(matrix, release, fails) == [("error", Requirement(fails).name)]


@pytest.mark.parametrize("release", ["jax==0.4.26", "onnxruntime-gpu==1.19.0", "faiss-gpu==1.14.3"])
def test_the_next_release_takes_the_newest_numpy(matrix, release):
    assert blamed(matrix, release, "numpy==2.6.0") == []


@pytest.mark.parametrize(
    ("platform", "release", "expected"),
    [
        ("windows", "4.6.1", [("error", "setuptools")]),
        ("windows", "4.6.2", []),
        ("linux-x86_64", "4.6.1", []),
    ],
)
def test_ctranslate2_imports_pkg_resources_on_windows(matrix, platform, release, expected):
    packages = (f"ctranslate2=={release}", "setuptools==84.2.1")

    assert blamed(matrix, *packages, platform=platform) == expected


def test_the_last_tensorflow_for_a_gpu_on_windows_comes_with_numpy_1(matrix):
    options = {"platform": "windows", "python": "3.10.11", "nvcc": "11.2"}

    assert plan_for(matrix, "tensorflow==2.10.1", **options).pins == ("numpy<2",)


@pytest.mark.parametrize(("name", "version"), [("setuptools", "69.5.1"), ("protobuf", "3.20.3")])
def test_a_package_with_a_pin_may_still_need_the_index(matrix, name, version):
    """torch 2.14.1 requires setuptools>=77.0.3, which only its metadata says."""
    request = Request(requirements=("torch==2.14.1", f"{name}=={version}"))

    assert resolve(request, machine("8.0"), matrix).plan.unchecked == (name,)


def test_only_the_lowest_ceiling_is_written():
    needs = map(Requirement, ["numpy<2", "numpy>=1.17,<1.24", "pillow<9"])

    assert merged(needs) == ("numpy<1.24,>=1.17", "pillow<9")


@pytest.mark.real
@pytest.mark.parametrize("requirement", PLANNED)
def test_a_plan_runs_on_the_cpu_beside_what_pip_picks_today(matrix, tmp_path, requirement):
    version, toolkit = PLANNED[requirement]
    plan = plan_for(matrix, requirement, python=f"{version}.0", nvcc=toolkit)
    # NVIDIA's libraries are large, and the CPU does without them.
    wanted = [f"{package.name}=={package.version}" for package in plan.packages]
    wanted += [pin.replace("jax", "jaxlib") for pin in wanted if pin.startswith("jax==")]
    wanted += [pin for pin in plan.pins if not pin.startswith("nvidia-")]
    python = real.new_environment(tmp_path, version, *wanted)

    report = api.smoke(python, cpu=True, layers=[Requirement(requirement).name], timeout=300)

    assert [(result.status, result.failure) for result in report.smoke] == [("passed", None)]
