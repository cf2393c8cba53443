"""Which commands are one sweep, and what the list shows of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuroom_core.command_lines import family_of, shorten_to_differences, without_comment


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("python train.py --lr 0.1 --seed 1", "python  train.py --seed=2 --lr 1e-3"),
        ("python train.py model=a +trainer.lr=0.1", "python train.py model=b +trainer.lr=0.2"),
        ("SEED=1 python -u train.py -b32 a.yaml", "SEED=2 python -u train.py -b64 b.yaml"),
        ("python train.py --shift -1 > logs/a.txt 2>&1", "python train.py --shift 2 > logs/b.txt 2>&1"),
        ("python train.py --lr 1", "python train.py --lr 2 | tee log"),
        ("python train.py --lr 1", "python train.py --lr 2 2>&1 | tee -a logs/b.txt"),
        ("make train", "make train >> log 2> errors"),
        ("python train.py --layers 1 2", "python train.py --layers 1 2 3"),
        ("python train.py --name 'a; b'", 'python train.py --name "c && d"'),
        ("python train.py --config a.py", "python train.py --config b.py"),
        ("python train.py -c a.yaml -m resnet", "python train.py -c b.yaml -m vit"),
        ("./train resnet -c a", "./train vit -c b"),
        ("torchrun --nproc-per-node 2 train.py 1", "torchrun --nproc-per-node 2 train.py 2"),
    ],
)
def test_commands_that_differ_only_in_values_are_one_family(one, other):
    assert family_of(one) == family_of(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("python train.py --lr 1", "python eval.py --lr 1"),
        ("python -u train.py", "python -u eval.py"),
        ("python train.py --lr 1", "python train.py --lr 1 --amp"),
        ("python -m small.train", "python -m large.train"),
        ("python -c 'small()'", "python -c 'large()'"),
        ("accelerate launch a.py", "accelerate launch b.py"),
        ("make train", "make evaluate"),
        ("python a.py | tee log", "python a.py | tee log | python b.py"),
        ("cd small && python train.py", "cd large && python train.py"),
        ("python a.py && python b.py", "python b.py && python a.py"),
    ],
)
def test_other_programs_or_options_are_another_family(one, other):
    assert family_of(one) != family_of(other)


def test_the_short_form_keeps_the_script_and_what_differs():
    lines = [f"python src/train.py --data imagenet --lr {lr} seed={seed}" for lr, seed in ((1, 1), (2, 1), (2, 2))]
    assert shorten_to_differences(lines) == [
        "train.py … --lr 1 seed=1",
        "train.py … --lr 2 seed=1",
        "train.py … --lr 2 seed=2",
    ]
    assert shorten_to_differences(lines[:1] * 2) == lines[:1] * 2


@pytest.mark.parametrize("line", ["echo a#b", "echo '# a' \" # b\"", r"echo \# ${#name}", "echo 'open # quote"])
def test_a_hash_inside_a_word_is_no_comment(line):
    assert without_comment(line) == line
    assert without_comment(f"true # {line}") == "true "


@given(st.lists(st.text(" \t\n'\"\\#;&|<>()=-./abc1py", max_size=30), min_size=1, max_size=3))
def test_any_text_can_be_compared(lines):
    assert [family_of(line) for line in lines] == [family_of(f"  {line}") for line in lines]
    assert len(shorten_to_differences(lines)) == len(lines)
