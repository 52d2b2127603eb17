"""ROCm, XPU and Jetson builds. PyTorch's index has torch 2.5.1 for ROCm 6.1 and 6.2 only."""

import pytest

ROCM = "--index-url INDEX/rocm6.2\ntorch==2.5.1\n"
POOLED = "--extra-index-url INDEX/rocm6.2\ntorch==2.5.1+rocm6.2\n"
JETSON = "http://127.0.0.1:9/jp6/cu126/+simple"
ORIN = "Jetson Orin Nano"

# A requirements file, the GPU, the Python, and what is found.
REQUIREMENTS = {
    "rocm-works": (ROCM + "torchvision==0.20.1", "MI300X", "3.12", []),
    "rocm-without-a-target": (ROCM + "torchvision\ntorchaudio", None, None, []),
    "xpu-works": ("-i INDEX/xpu\ntorch==2.8.0\ntorchvision", "Arc B580", "3.12", []),
    "not-on-that-index": (ROCM.replace("6.2", "6.4"), None, None, ["error no-wheel"]),
    "not-for-that-python": (ROCM, None, "3.14", ["error no-wheel"]),
    "another-companion": (
        ROCM.replace("6.2", "6.1") + "torchvision==0.19.1",
        None,
        None,
        ["error companion-mismatch"],
    ),
    "no-code": (ROCM, "gfx1201", "3.12", ["error arch-not-in-build"]),
    "an-override-may-help": (ROCM, "gfx1031", "3.12", ["warning arch-not-in-build"]),
    "cuda-on-amd": ("torch==2.5.1", "MI300X", "3.12", ["error other-makers-build"]),
    "rocm-on-nvidia": (ROCM, "T4", "3.12", ["error other-makers-build"]),
    "rocm-on-intel": (ROCM, "Arc B580", "3.12", ["error other-makers-build"]),
    "cpu-on-amd": ("-i INDEX/cpu\ntorch==2.5.1", "MI300X", "3.12", ["error cpu-only-build"]),
    "beside-cupy": (POOLED + "cupy-cuda12x", None, None, ["warning other-makers-build"]),
    "cupy-on-amd": (POOLED + "cupy-cuda12x", "MI300X", "3.12", ["error other-makers-build"]),
    "beside-what-compiles": (POOLED + "flash-attn\ndeepspeed\nbitsandbytes", "MI300X", "3.12", []),
    "no-index": ("torch==2.5.1+rocm6.2", "MI300X", "3.12", ["warning index-missing"]),
    "unlisted-variant": ("-i INDEX/rocm9.9\ntorch", "MI300X", "3.12", ["unknown outside-matrix"]),
    "unlisted-release": ("-i INDEX/xpu\ntorch==2.5.1", None, None, ["unknown no-wheel"]),
    "amds-own-index": (
        "-f http://127.0.0.1:9/rocm/manylinux/\ntorch==2.5.1",
        "MI300X",
        "3.12",
        ["unknown outside-matrix"],
    ),
    "jetson-works": (f"-i {JETSON}\ntorch==2.8.0\ntorchvision==0.23.0", ORIN, "3.10", []),
    "jetson-unseen": (f"-i {JETSON}\ntorch==2.7.0", ORIN, "3.10", ["unknown no-wheel"]),
    "jetson-no-target": (f"-i {JETSON}\ntorch==2.8.0", None, None, ["unknown no-wheel"]),
    "jetson-companion": (
        f"-i {JETSON}\ntorch==2.9.1\ntorchvision==0.23.0",
        ORIN,
        "3.10",
        ["error companion-mismatch"],
    ),
    "orins-on-thor": (f"-i {JETSON}\ntorch==2.8.0", "Thor", "3.10", ["error arch-not-in-build"]),
    "pypi-on-orin": ("torch==2.8.0", ORIN, "3.10", ["error cpu-only-build"]),
    "pypi-beats-jetsons": (
        f"--extra-index-url {JETSON}\ntorch==2.8.0",
        ORIN,
        "3.10",
        ["error cpu-only-build", "warning wrong-build"],
    ),
    "apple": ("torch==2.8.0\ntorchvision", "Apple M3", "3.12", []),
}


def found(report):
    return [f"{finding.severity} {finding.code}" for finding in report.findings]


@pytest.mark.parametrize(
    ("text", "gpu", "python", "expected"), REQUIREMENTS.values(), ids=REQUIREMENTS
)
def test_requirements(checked, text, gpu, python, expected):
    assert found(checked({"requirements.txt": text}, gpu, python_version=python)) == expected


@pytest.mark.parametrize("gpu", ["T4", "MI300X"])
def test_a_file_for_each_maker_is_no_fault(checked, gpu):
    files = {"requirements.txt": "torch==2.5.1", "requirements-rocm.txt": ROCM}

    assert found(checked(files, gpu)) == []


def test_a_declared_gpu_needs_a_build_of_its_maker(checked):
    declared = '[tool.envmatch]\ngpus = ["T4", "MI300X"]'
    files = {"pyproject.toml": declared, "requirements.txt": "torch==2.5.1"}

    assert found(checked(files)) == ["warning other-makers-build"]
    assert found(checked({"requirements-rocm.txt": ROCM})) == []


def test_a_companion_needs_a_source_too(checked):
    text = """
        [project]
        dependencies = ["torch==2.5.1", "torchvision==0.20.1"]
        [tool.uv]
        sources.torch = { index = "amd" }
        index = [{ name = "amd", url = "INDEX/rocm6.2", explicit = true }]
    """

    report = checked({"pyproject.toml": text})

    assert found(report) == ["error companion-mismatch", "warning index-missing"]


TRITON = "pytorch-triton-rocm"
SOURCE = f'sources.{TRITON} = {{ index = "amd" }}'
# Further dependencies, further sources, whether the index is explicit, and whether uv can lock.
TRITON_SOURCES = {
    "left-out": ("", "", "true", False),
    "listed-without-a-source": (f'"{TRITON}"', "", "true", False),
    "a-source-alone": ("", SOURCE, "true", False),
    "listed-with-its-source": (f'"{TRITON}"', SOURCE, "true", True),
    "the-index-serves-all": ("", "", "false", True),
}


def rocm_project(dependencies, sources, explicit):
    return f"""
        [project]
        name = "demo"
        version = "1"
        requires-python = ">=3.11"
        dependencies = ["torch==2.9.1", {dependencies}]
        [tool.uv]
        sources.torch = {{ index = "amd" }}
        {sources}
        index = [{{ name = "amd", url = "INDEX/rocm6.4", explicit = {explicit} }}]
    """


@pytest.mark.parametrize("case", TRITON_SOURCES.values(), ids=TRITON_SOURCES)
def test_so_does_its_triton(checked, case):
    *parts, locks = case

    report = checked({"pyproject.toml": rocm_project(*parts)})

    assert found(report) == ([] if locks else ["warning index-missing"])


@pytest.mark.parametrize(("python", "expected"), [("3.12", []), ("3.14", ["error no-wheel"])])
def test_a_dockerfile(checked, python, expected):
    text = f"FROM python:{python}-slim\nRUN pip install torch==2.5.1 --index-url INDEX/rocm6.2"

    assert found(checked({"Dockerfile": text}, "MI300X")) == expected


INSTALL = "pip install torch==${{ matrix.torch }} -i INDEX/${{ matrix.cuda }}"
JOBS = {
    "by-its-steps": ("cuda: [cu124, rocm6.2]", INSTALL, None, []),
    "a-missing-build": ("cuda: [rocm6.4]", INSTALL, None, ["error no-wheel"]),
    "by-its-values": ("cuda: [rocm6.4]", "./install.sh", None, ["error no-wheel"]),
    "a-toolkit-names-no-build": ("rocm: ['6.4']", "./install.sh", None, []),
    "nor-does-a-gpu": ("gpu: [MI300X]", "./install.sh", None, []),
    "its-own-gpu": ("cuda: [cu124], gpu: [MI300X]", INSTALL, None, ["error other-makers-build"]),
    "a-named-gpu-is-for-its-makers-jobs": ("cuda: [cu124, rocm6.2]", INSTALL, "T4", []),
}


@pytest.mark.parametrize(("values", "step", "gpu", "expected"), JOBS.values(), ids=JOBS)
def test_jobs(checked, values, step, gpu, expected):
    text = f"""
        on: push
        jobs:
          test:
            runs-on: ubuntu-latest
            strategy:
              matrix: {{torch: ["2.5.1"], {values}}}
            steps:
              - run: {step}
    """

    assert found(checked({".github/workflows/ci.yml": text}, gpu)) == expected
