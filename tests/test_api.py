import gc
import weakref

import pytest

from envmatch import api
from tests.support.machines import machine


def test_describing_and_resolving():
    v100 = api.describe(api.Target(gpus=("V100",), driver="580", python_version="3.11"))

    (torch,) = api.resolve(["torch"], v100).plan.packages

    assert (torch.version, torch.index_url) == (
        "2.14.1+cu126",
        "https://download.pytorch.org/whl/cu126",
    )


def test_this_machine(simulate, environment, tmp_path):
    simulate("A100")
    api.save_snapshot(api.snapshot(environment.python), tmp_path / "s.json")

    assert api.doctor(api.load_snapshot(tmp_path / "s.json")).smoke == ()
    assert api.doctor(python=environment.python).smoke[0].status == "passed"
    assert api.smoke(environment.python).findings == ()


def test_bad_input_raises_one_exception():
    with pytest.raises(api.InputError, match="unknown GPU"):
        api.describe(api.Target(gpus=("Voodoo 2",)))


LOG = (
    "NVIDIA GeForce RTX 3090 with CUDA capability sm_86 is not compatible with the current "
    "PyTorch installation."
)
CALLS = {
    "describe": lambda matrix: api.describe(api.Target(gpus=("H100",)), matrix=matrix),
    "resolve": lambda matrix: api.resolve(["vllm", "cupy"], machine("9.0"), matrix=matrix),
    "refuse": lambda matrix: api.resolve(["torch>=2"], machine("3.5"), matrix=matrix),
    "doctor": lambda matrix: api.doctor(machine("7.0", packages=["torch==2.14.1"]), matrix=matrix),
    "explain": lambda matrix: api.explain(LOG, matrix=matrix),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_data_of_earlier_calls_does_not_pile_up(call):
    """Each call without `matrix=` loads the data anew, and a service makes thousands."""
    loaded = []
    for _ in range(6):
        matrix = api.load_matrix()
        call(matrix)
        loaded.append(weakref.ref(matrix))

    gc.collect()

    assert loaded[0]() is None
