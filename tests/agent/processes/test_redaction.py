import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuroom_agent.processes.redaction import redact_command, redact_shell_line
from gpuroom_core.wire.report import MAX_TEXT_CHARS

SECRET = "s3cr3tvalue9876543210abc"


@pytest.mark.parametrize(
    "arguments",
    [
        ["--api-key", SECRET],
        [f"--api_key={SECRET}"],
        ["--wandbApiKey", SECRET],
        ["--password", f"two words {SECRET}"],
        [f"HF_TOKEN={SECRET}"],
        [f"AWS_SECRET_ACCESS_KEY={SECRET}"],
        [f"+logger.token={SECRET}"],
        [f"postgresql://trainer:{SECRET}@db/runs"],
        [f"--uri=https://trainer:a@b/{SECRET}@host/x"],
        [f"https://{SECRET}@git.example.org/repo"],
        [f"https://example.org/data?part=1&token={SECRET}&x=2"],
        ["-H", f"Authorization: Bearer {SECRET}"],
        ["--config", f'{{"lr": 1, "api_key": "{SECRET}"}}'],
        ["-c", f"export HF_TOKEN='{SECRET}'; python train.py --token {SECRET}"],
        ["--api-keys", "first", SECRET],
        ["--wandbkey", SECRET],
        [f"--dbPass={SECRET}"],
        [f"HF_TOKEN_2={SECRET}"],
        ["-u", f"trainer:{SECRET}"],
        ["wandb.api_key", SECRET],
        ["-c", f'serve --config "{{\\"api_key\\": \\"{SECRET}\\"}}"'],
        ["-c", f"serve --password ab&{SECRET} --api-key a,{SECRET}; curl -u trainer:{SECRET}"],
        [f"hf_{SECRET}"],
        [f"https://hooks.slack.com/services/T0/B0/{SECRET}"],
    ],
)
def test_secrets_are_redacted(arguments):
    shown = redact_command(["python", *arguments])
    assert SECRET not in shown
    assert "***" in shown


def test_a_renamed_process_has_its_title_redacted_too():
    assert redact_command([f"worker --api-key {SECRET} --rank 1"]) == "worker --api-key *** --rank 1"


def test_ordinary_training_flags_stay():
    line = "python train.py --max-tokens 512 --tokenizer gpt2 --keyframes 3 --monkey 1 lr=3e-4 --url http://host:80/a"
    assert redact_command(line.split()) == line
    assert (
        redact_command(["launch", "--token", "a", "train.py", "-u", "1000:1000"])
        == "launch --token *** train.py -u 1000:1000"
    )


@given(st.lists(st.text(st.characters(exclude_categories=[])), max_size=8), st.integers(1, 3000))
def test_any_command_line_becomes_bounded_plain_text(arguments, repeats):
    shown = redact_command([argument[:3] * repeats for argument in arguments] + arguments)
    assert shown.isprintable()
    assert len(shown) <= MAX_TEXT_CHARS


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("API_KEY='a b' python  train.py --name 'c d'", "API_KEY=*** python train.py --name 'c d'"),
        (
            "python train.py wandb.api_key a --keys b c --lr 1",
            "python train.py wandb.api_key *** --keys *** *** --lr 1",
        ),
        ("curl -H Bearer abc | sh", "curl -H Bearer *** | sh"),
    ],
)
def test_a_shell_line_hides_what_its_arguments_would(line, shown):
    assert redact_shell_line(line) == shown
