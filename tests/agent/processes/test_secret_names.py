"""Which names count as secret, in any position of a command line."""

import pytest

from gpuroom_agent.processes.redaction import redact_command

SECRET = "hunter2"
LAYOUTS = [
    ["--{name}", "{value}"],
    ["--{name}={value}"],
    ["{name}={value}"],
    ["--args=--{name} {value}"],
    ["--args=--{name}", "{value}"],
    ['["--{name}","{value}"]'],
    ["--args", "['serve', '--{name}', '{value}']"],
    ["args=[--{name},{value}]"],
    ["-c", 'launch --args "[\\"--{name}\\", \\"{value}\\"]"'],
    ["-c", "launch --args='--{name} {value}'"],
    ["-c", "serve --{name} \\\n    {value}"],
    ["-c", "{name}=\\\n{value} serve"],
    ['{{"{name}": "{value}"}}'],
]


def shown(name):
    return [redact_command(["sh", *(part.format(name=name, value=SECRET) for part in parts)]) for parts in LAYOUTS]


@pytest.mark.parametrize(
    "name",
    [
        *("api-key", "OPENAI_API_KEY_PROD", "secret-string", "token-value", "apiKeyTeamA", "HF_TOKEN_WRITE"),
        *("GITHUB_TOKEN_CI", "WANDB_KEY_PROD", "db_password_replica_2"),
    ],
)
def test_a_secret_is_hidden_in_every_layout(name):
    assert [line for line in shown(name) if SECRET in line] == []


@pytest.mark.parametrize(
    "name",
    [
        *("max-tokens", "tokenizer", "eos_token_id", "token-budget", "key-dim", "num_key_value_heads", "token-stride"),
        *("MAX_TOKEN_LEN", "hub_tokenizer", "secretary", "api-key-file", "password-stdin", "secret-name", "pass-at-k"),
    ],
)
def test_an_ordinary_value_stays_in_every_layout(name):
    assert [line for line in shown(name) if SECRET not in line] == []


@pytest.mark.parametrize("argument", ['["-u","me:{}"]', "--args=--user me:{}", "curl -u \\\n me:{}"])
def test_a_login_is_found_in_the_same_places(argument):
    assert SECRET not in redact_command(["sh", argument.format(SECRET)])
    assert "1000:1000" in redact_command(["sh", argument.format("").replace("me:", "1000:1000")])
