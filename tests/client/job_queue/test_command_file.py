"""A file of commands, as people write and save it."""

import io

import pytest

from gpuroom.job_queue.command_file import MAX_COMMANDS, read_commands
from gpuroom_core.errors import GpuroomError

CLEAN = ["python a.py --lr 1 --seed 2", "python b.py 'é # x' && echo done"]


def read(content):
    return read_commands(io.BytesIO(content.encode() if isinstance(content, str) else content), "sweep.txt")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text",
    [
        "{0}\n{1}",
        "\ufeff#!/bin/bash\n\n  # a comment's end \\\n\t{0}  \n\n\n{1}\n\n",
        "{0} # it's the first \\\n{1} # the second\n",
        "{0} &\n{1}&\nwait\n",
        "python a.py \\\n--lr 1 \\  \n# --amp \\\n--seed 2\npython b.py 'é # x' &&\necho done",
        "{0} \\\n\n{1} \\",
        "{0} \\\n#  --amp\n{1}",
    ],
)
def test_every_way_to_write_it_gives_the_same_commands(text, line_end):
    assert read(text.format(*CLEAN).replace("\n", line_end)) == CLEAN


@pytest.mark.parametrize(
    "line",
    [
        "cd data && python a.py",
        "source venv/bin/activate; python a.py &> log",
        "for seed in 1 2; do python a.py $seed; done",
        "SEED=1 python a.py",
        "source train.sh 1",
        "cd data && python a.py && cd ..",
        "CUDA_VISIBLE_DEVICES= python plot.py",
        r"printf '%s\n' a\\",
        "docker run -e CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES image",
    ],
)
def test_a_whole_command_is_kept_as_it_is(line):
    assert read(f"{line}\ntrue\n") == [line, "true"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("true\n\npython a.py 'open\npython b.py 'open\n", r"line 3 \(python a.py 'open\): The shell cannot read it"),
        ("for seed in 1 2; do\n  python a.py\ndone\n", "line 1 .*let the loop print them"),
        ("python a.py\n  --lr 1\n", "line 2 .*end that line with a backslash"),
        ("cd data\npython a.py\n", "line 1 .*would not affect the others"),
        ("conda activate ml\npython a.py\n", "would not affect the others"),
        ("source .venv/bin/activate\npython a.py\n", "would not affect the others"),
        ("LR=1; export SEED=2\npython a.py\n", "would not affect the others"),
        *(
            (f"{line}\npython a.py\n", "would not affect the others")
            for line in (
                "source env.sh",
                'eval "$(conda shell.bash hook)"',
                "export A=$(pwd)/x",
                "ARGS=(1 2)",
                "mkdir -p out && cd out",
                "run() { python a.py; }",
            )
        ),
        ("CUDA_VISIBLE_DEVICES=$gpu python a.py\n", "gpuroom chooses the GPUs"),
        ("CUDA_VISIBLE_DEVICES=0 python a.py\n", "gpuroom chooses the GPUs"),
        ("gpuroom run --mem 1G -- python a.py\n", "give its flags to `gpuroom queue`"),
        ("# nothing\n\n", "has no command"),
        ("python a.py\n".encode("utf-16"), "is not UTF-8 text"),
        ("python a.py\n".encode("utf-16-le"), "is not UTF-8 text"),
        ("echo é\n".encode("latin-1"), "is not UTF-8 text"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, said):
    with pytest.raises(GpuroomError, match=said):
        read(text)


def test_the_limits():
    assert len(read("true\n" * MAX_COMMANDS)) == MAX_COMMANDS
    for text, said in (
        ("true\n" * (MAX_COMMANDS + 1), "more than 20,000 commands"),
        ("echo a \\\n" * 5000, "line 1 .*longer than the limit"),
        ("#" * 17 * 2**20, "larger than the limit"),
    ):
        with pytest.raises(GpuroomError, match=said):
            read(text)


def test_checking_a_line_does_not_run_it(tmp_path):
    read(f"touch {tmp_path}/a $(touch {tmp_path}/b)\n")
    assert list(tmp_path.iterdir()) == []
