"""The probe changes nothing in a PyTorch job. One script has all the situations, because PyTorch is slow to start."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from gpuroom_core.units import MIB
from support.fakecuda import enable_cuda
from support.fakenvml import Gpu
from support.lab import Lab
from support.probed import finish, probe_problems, run_job

pytestmark = pytest.mark.xdist_group("pytorch")

SCRIPT = Path(__file__).with_name("probe_jobs") / "harmless.py"


@pytest.fixture(scope="module")
def runs(tmp_path_factory, library_folder, torch_python):
    """The script's results without the probe and with it, and the probe's own failures."""
    with closing(Lab(tmp_path_factory.mktemp("harmless"), library_folder)) as lab:
        enable_cuda(lab.driver)
        lab.env |= lab.driver.env
        lab.driver.set([Gpu(24576), Gpu(8192)])
        for result in (
            finish(lab.spawn(*torch_python, SCRIPT, "plain.json")),
            run_job(lab, *torch_python, SCRIPT, "probed.json"),
        ):
            assert result.returncode == 0, result.stdout
            assert "gpuroom_probe" not in result.stdout
        plain, probed = (json.loads((lab.folder / name).read_text()) for name in ("plain.json", "probed.json"))
        return plain, probed, probe_problems(lab)


@pytest.fixture
def probed(runs):
    return runs[1]


def sizes_mib(result):
    """By name. cuBLAS keeps a workspace that has none."""
    return {each["name"]: each["size_bytes"] // MIB for each in result["oom"]["holders"] if each["name"]}


def test_the_job_sees_the_same_with_the_probe_as_without_it(runs):
    plain, probed, problems = runs

    assert {name: each["seen"] for name, each in probed.items()} == {name: each["seen"] for name, each in plain.items()}
    assert [name for name, each in probed.items() if not each["oom"]] == ["before_cuda"]
    assert problems == []


def test_a_job_can_fork_and_choose_its_gpu_after_importing_pytorch(probed):
    assert probed["before_cuda"]["seen"] == [False, 0, 8192]
    assert probed["statistics"]["oom"]["visible_as"] == "1"


def test_the_statistics_and_the_threads_are_the_jobs_own(probed):
    assert probed["statistics"]["seen"] == [[0, 0, 1], ["MainThread"]]


def test_tensors_that_it_has_found_are_freed_at_once(probed):
    assert sizes_mib(probed["freed"]) == {"local": 128, "generator.batch": 64, "cell": 32}
    assert probed["freed"]["seen"] == [[True, True, True], 0, False, True]


def test_it_finds_tensors_in_hostile_objects_without_running_their_code(probed):
    assert probed["hostile_objects"]["seen"] == []
    assert sizes_mib(probed["hostile_objects"]) == {"plain.tensor": 16, "slotted.tensor": 18, "items": 20}
    assert probed["hostile_tensors"]["seen"] == [[], True, True]
    assert sizes_mib(probed["hostile_tensors"]) == {"subclass": 16, "wrapper.inner": 32}


def test_it_runs_no_hook_and_leaves_finalizers_to_the_jobs_thread(probed):
    assert probed["hooks_and_checkpoints"]["seen"] == []
    assert probed["finalizers"]["seen"] == [True, 100]


def test_no_key_and_no_value_gets_into_a_record(probed):
    record = json.dumps(probed["private_data"]["oom"]["holders"])

    assert sizes_mib(probed["private_data"]) == {"fields": 32, "by_name": 16}
    assert [secret for secret in ("secret", "31337313", "42424242") if secret in record] == []


def test_views_and_tied_weights_count_once(probed):
    assert sizes_mib(probed["shared_storage"]) == {"whole": 64, "model": 16}


def test_a_deep_graph_and_millions_of_objects_do_not_hide_the_holder(probed):
    assert probed["deep_graph"]["oom"]["holders"][0]["name"] == "total"
    assert sizes_mib(probed["millions_of_objects"]) == {"trainer.state.history": 160}
