"""Take secrets out of a command line before it leaves the node."""

import re
import shlex
from collections.abc import Iterator, Sequence

from gpuroom_core.text import printable
from gpuroom_core.wire.report import MAX_TEXT_CHARS

HIDDEN = "***"
_SCANNED_CHARS = 4 * MAX_TEXT_CHARS

# A name's last word decides if it is secret: `--hf-token` and `apiKey` are, `--max-tokens` and `--tokenizer` are not.
_LAST_WORD = (
    r"(?:token|secrets?|password|passwd|passphrase|credentials?|authorization|(?<!mon)(?<!don)(?<!tur)keys?"
    r"|(?:(?<![a-z])|(?-i:(?=[A-Z][a-z])))(?:pass|pwd|auth|pat|sig|signature|dsn|cookie|webhook|session))"
)
# "token" and "key" also occur in model options such as `--eos-token-id` and `--key-dim`. So they are secret only if one
# of these words follows.
_QUALIFIED = r"(?:token|(?<!mon)(?<!don)(?<!tur)key)[_-]?(?:value|string|str|prod|production|staging|dev|old|new)"
# These words always mean a secret, whatever follows. The exception is a last word such as "file" or "name", because
# then the value only says where the secret is.
_ALWAYS_SECRET = (
    r"(?:secret|password|passwd|passphrase|(?:api|access|private)[_-]?key"
    r"|(?:api|access|auth|bearer|refresh|hf|hub|gitlab)[_-]?token)"
    r"(?:[_-]|(?-i:(?=[A-Z][a-z])))[\w-]{1,40}(?<!file)(?<!path)(?<!dir)(?<!name)(?<!env)(?<!stdin)"
)
_NAME = rf"(?:{_LAST_WORD}|{_QUALIFIED}|{_ALWAYS_SECRET})(?:[_-]?\d)?"
# A flag, or the name of a setting such as `wandb.api_key`, whose value is the next argument.
_FLAG = re.compile(rf"(?:(?:[\w.-]+=)?-|[a-z][\w-]*[._])[\w.-]*?{_NAME}", re.IGNORECASE)
_ASSIGNMENT = re.compile(rf"([^\s=]*?{_NAME}=).+", re.IGNORECASE | re.DOTALL)
# What ends a list of secret values: a flag, a setting, a path or a script.
_END_OF_VALUES = re.compile(r"-.*|[\w.]+=.+|[./~].*|.*\.(?:py|sh|ya?ml|json)|python[\d.]*")
_QUOTED = r"""\\?"[^"]*"?|'[^']*'?"""
# Between a flag and its value, in a script or in a list such as `["--token", "a"]`.
_GAP = r"""(?:\\?["'])?[\s,]+"""
_SHELL_WORD = re.compile(r"""(?:\\.|'[^']*'|"[^"]*"|\S)+""")
# These find secrets inside one argument: a URL, some JSON, or the script of `sh -c`.
_EMBEDDED_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://[^\s/:@]*:)[^\s]+(?=@)",
        r"(://)[^\s/:@]{20,}(?=@)",
        r"(\b(?:bearer|basic)\s+)[^\s\"']+",
        rf"([?&][\w.-]{{0,60}}?{_NAME}=)[^\s&]+",
        rf"""({_NAME}\\?["']?\s*[=:]\s*)(?!(?:bearer|basic)\s|\*\*\*)(?:{_QUOTED}|\S+)""",
        rf"((?<![\w./-])--?[\w.-]{{0,60}}?{_NAME}{_GAP})(?!--)(?:{_QUOTED}|\S+)",
        rf"""((?<![\w./-])(?:-u|--user)(?:=|{_GAP})[^\s:,]+:)(?!\d+(?:[\s"']|$))\S+""",
        r"(hooks\.slack\.com/|/api/webhooks/)[^\s\"']+",
        r"()\b(?:(?:hf|gh[opsu]|github_pat|gpr)_|(?:sk|glpat|xox[abp])-)[\w-]{16,}",
        r"()\bAKIA[0-9A-Z]{16}\b",
    )
]


def redact_command(arguments: Sequence[str]) -> str:
    # A program that renames itself has its whole title as one argument, which needs no quotes.
    has_several = len(arguments) > 1
    shown = (shlex.quote(text) if has_several and (not text or " " in text) else text for text in _redacted(arguments))
    return printable(" ".join(shown), MAX_TEXT_CHARS)


def redact_shell_line(line: str) -> str:
    """Its words keep their own quotes."""
    words = _redacted(_SHELL_WORD.findall(line[:_SCANNED_CHARS]))
    # Some secrets span words. Without the space, a line that starts with `KEY=` would be taken for one secret value.
    return redact_command([f" {' '.join(words)}"]).lstrip()


def _redacted(arguments: Sequence[str]) -> Iterator[str]:
    """Stops when the text is longer than can be shown."""
    secrets_seen: int | None = None  # values hidden since a secret flag; None outside such a list
    length, previous = 0, ""
    for full_argument in arguments:
        argument = full_argument[:_SCANNED_CHARS].replace("\\\n", "")  # as a shell joins continued lines
        if secrets_seen is not None and (
            _END_OF_VALUES.fullmatch(argument) if secrets_seen else argument.startswith("--")
        ):
            secrets_seen = None
        if secrets_seen is not None:
            text, secrets_seen = HIDDEN, secrets_seen + 1
        elif previous in ("-u", "--user") and (login := re.fullmatch(r"([^\s:]+:)(?!\d+$).+", argument)):
            text = login[1] + HIDDEN
        elif "://" not in argument.partition("=")[0] and (assignment := _ASSIGNMENT.fullmatch(argument)):
            text = assignment[1] + HIDDEN
        else:
            text = argument
            for pattern in _EMBEDDED_SECRETS:
                text = pattern.sub(rf"\1{HIDDEN}", text)
        if len(argument) < 100 and _FLAG.fullmatch(argument):
            secrets_seen = 0
        previous = argument
        yield text
        length += len(text) + 1
        if length > MAX_TEXT_CHARS:
            return
