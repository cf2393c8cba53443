import pytest

from gpuroom_agent.processes.redaction import redact_command
from gpuroom_core.short_commands import short_command
from gpuroom_core.wire.report import Identity

CONDA = "/home/ana/miniconda3/envs/speech/bin/python3.11"
PACKAGES = "/home/ana/.venv/lib/python3.11/site-packages"
CONNECTION = "/home/ana/.local/share/jupyter/runtime/kernel-3f2a9c1e-77b0-4c1d-9d55-0a1b2c3d4e5f.json"
SPAWN = "from multiprocessing.spawn import spawn_main; spawn_main(tracker_fd=5, pipe_handle=7)"


def shortened(arguments, **identity):
    """The line is made as the agent makes it."""
    words = arguments.split() if isinstance(arguments, str) else arguments
    return short_command(Identity(1, command=redact_command(words), **identity))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (f"{CONDA} /home/ana/asr/train.py --data /data/set", "train.py --data /data/set"),
        (".venv/bin/python -u -O ./train.py -m large -c a.yaml", "train.py -m large -c a.yaml"),
        ("python -W ignore -X faulthandler -Xdev -uB train.py", "train.py"),
        ("python3.13t -- train.py", "train.py"),
        (["/opt/my env/bin/python", "/home/ana/my work/fit it.py", "--name", "a b"], "fit it.py --name 'a b'"),
        ("python ana's/train.py --note it's", "train.py --note it's"),
        ("python -m asr.train lr=0.1", "asr.train lr=0.1"),
        ("python -um asr.train", "asr.train"),
        ("python -masr.train", "asr.train"),
        ("python /home/ana/asr/__main__.py fit", "asr fit"),
        (f"{CONDA} /home/ana/.venv/bin/vllm serve org/model", "vllm serve org/model"),
        ([CONDA, "-u", "-c", "import a; a.run('x')"], """python3.11 -c 'import a; a.run('"'"'x'"'"')'"""),
        ([CONDA, "-c", SPAWN, "--multiprocessing-fork"], "multiprocessing worker"),
        ("python -m joblib.externals.loky.backend.popen_loky_posix --pipe 9", "joblib worker"),
        (f"{CONDA} /env/bin/torchrun --nproc_per_node 8 src/train.py --lr 1", "train.py --lr 1"),
        ("python -m torch.distributed.run --standalone -m asr.train --lr 1", "asr.train --lr 1"),
        ("python /env/bin/accelerate launch --config_file a.yaml train.py", "train.py"),
        ("python /env/bin/deepspeed --num_gpus=8 train.py --deepspeed a.json", "train.py --deepspeed a.json"),
        ("python /env/bin/accelerate env", "accelerate env"),
        (f"python {PACKAGES}/debugpy --connect 127.0.0.1:5678 /home/ana/train.py", "train.py"),
        (f"python -u {PACKAGES}/ray/_private/workers/default_worker.py --node-manager-port=1", "Ray worker"),
        ("python default_worker.py --shard 3", "default_worker.py --shard 3"),
        (["ray::Trainer/3.train"], "ray::Trainer/3.train"),
        (["VLLM::Worker_TP0"], "VLLM::Worker_TP0"),
        (["worker 3 of 8 on /data"], "worker 3 of 8 on /data"),
        ("/usr/local/bin/llama-server -m /models/a.gguf", "llama-server -m /models/a.gguf"),
        (f"{CONDA} -i", "python3.11 -i"),
        (f"{CONDA} -", "python3.11 -"),
        (CONDA, "python3.11"),
        ("/", "/"),
        (f"{CONDA} -Xfrozen_modules=off -m ipykernel_launcher -f {CONNECTION}", "Jupyter kernel 3f2a9c1e"),
        ("python -m ipykernel_launcher -f /tmp/tmpx1.json", "Jupyter kernel"),
        ("python fit.py --config conf/kernel-size3.json", "fit.py --config conf/kernel-size3.json"),
    ],
)
def test_the_script_comes_first(arguments, expected):
    assert shortened(arguments) == expected


@pytest.mark.parametrize("kernel", [f"{CONDA} -m ipykernel_launcher -f", "/opt/julia/bin/julia -i /ijulia/kernel.jl"])
def test_a_kernel_is_called_by_its_notebook(kernel):
    assert shortened(f"{kernel} {CONNECTION}", notebook="plots.ipynb") == "plots.ipynb"


def test_a_launchers_rank_argument_is_left_out_only_if_the_rank_is_known_without_it():
    line = f"{CONDA} -u train.py --local_rank=3 --lr 1"
    assert (shortened(line, local_rank=3), shortened(line)) == ("train.py --lr 1", "train.py --local_rank=3 --lr 1")


def test_a_hidden_command_stays_unknown():
    assert short_command(Identity(1, name="python", notebook="plots.ipynb")) is None
