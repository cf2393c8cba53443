"""Divide a shell command into what names its program and what only gives values.

Commands that differ only in their values are one family, such as the runs of a sweep.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_QUOTED = r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*\""""
# The last choice takes a quote that is not closed, with all that follows it.
_TOKEN = re.compile(rf"""[0-9]?[<>]+&?|&>+|[;&|]+|[()]|(?:[^\s'"\\;&|()<>]|{_QUOTED})+|\S.*""", re.DOTALL)
_SEPARATOR = re.compile(r"[;&|]+|[()]")
_OPTION = re.compile(r"--?[A-Za-z][\w.-]*|[0-9]?[<>]+&?|&>+")
# `--lr=0.1`, `-b32`, `lr=0.1` as Hydra takes it, and `SEED=1` before a program.
_NAME_AND_VALUE = re.compile(r"""(-[A-Za-z])[0-9.]+|['"]?([-+~]{0,2}[A-Za-z_][\w./@-]*)=.*""", re.DOTALL)
_SCRIPT = re.compile(r""".+\.(?:py|sh|bash|ipynb|jl|lua|R)['"]?""")
_OUTPUT_REDIRECTION = re.compile(r"[0-9]?>+&?|&>+")
_WORTH_CUTTING_CHARS = 12
_CODE_OPTIONS = ("-m", "-c")


class Argument(NamedTuple):
    name: str  # what all commands of the family have here; empty for a value that has no option
    text: str  # as it was written
    is_program: bool = False


def without_comment(line: str) -> str:
    start = next((token.start() for token in _TOKEN.finditer(line) if token[0].startswith("#")), len(line))
    return line[:start]


def simple_commands(line: str) -> Iterator[list[str]]:
    """The words of each part of a pipeline or a list, with their quotes."""
    words: list[str] = []
    for token in [*_TOKEN.findall(line), ";"]:
        if not _SEPARATOR.fullmatch(token):
            words.append(token)
        elif words:
            yield words
            words = []


def family_of(line: str) -> str:
    """Equal for commands with the same programs and the same options, in any order, wherever their output goes."""
    commands = (_without_output_files(words) for words in simple_commands(line))
    found = [argument for words in commands if words and words[0] != "tee" for argument in _arguments(words)]
    options = {each.name for each in found if each.name and not each.is_program}
    return "\0".join([*(each.name for each in found if each.is_program), *sorted(options)])


def shorten_to_differences(lines: Sequence[str]) -> list[str]:
    """For commands of one family: the script's name, and the arguments that not all of them have."""
    parsed = [arguments_of(line) for line in lines]
    counts = Counter(text for found in parsed for text in {each.text for each in found})
    common_chars = sum(len(text) for text, count in counts.items() if count == len(lines))
    if common_chars < _WORTH_CUTTING_CHARS or all(count == len(lines) for count in counts.values()):
        return list(lines)
    programs = [each.text for each in parsed[0] if each.is_program]
    scripts_and_modules = (text for text in programs if _SCRIPT.fullmatch(text) or f"-m {text}" in lines[0])
    name = next(scripts_and_modules, programs[0] if programs else "")
    return [
        " ".join([name.rpartition("/")[2], "…", *(each.text for each in found if counts[each.text] < len(lines))])
        for found in parsed
    ]


def arguments_of(line: str) -> list[Argument]:
    return [argument for words in simple_commands(line) for argument in _arguments(words)]


def _without_output_files(words: list[str]) -> list[str]:
    operators = {position for position, word in enumerate(words) if _OUTPUT_REDIRECTION.fullmatch(word)}
    return [word for position, word in enumerate(words) if not operators & {position, position - 1}]


def _arguments(words: list[str]) -> list[Argument]:
    found: list[Argument] = []
    program_words = _find_program_words(words)
    takes_value = False
    for position, word in enumerate(words):
        named = _NAME_AND_VALUE.fullmatch(word)
        if position in program_words:
            found.append(Argument(word, word, is_program=True))
        elif named or _OPTION.fullmatch(word):
            found.append(Argument((named[1] or named[2]) if named else word, word))
        elif takes_value:
            found[-1] = Argument(found[-1].name, f"{found[-1].text} {word}")
            continue
        else:
            found.append(Argument("", word))
        takes_value = not named and position not in program_words and bool(found[-1].name)
    return found


def _find_program_words(words: list[str]) -> set[int]:
    """The positions of the program, of its script, module or code, and of a subcommand such as `make train`."""
    first = next((position for position, word in enumerate(words) if not _NAME_AND_VALUE.fullmatch(word)), len(words))
    found, has_script = {first}, False
    for position in range(first, len(words)):
        word, previous = words[position], words[position - 1] if position > first else ""
        is_value = _NAME_AND_VALUE.fullmatch(word) or (has_script and _OPTION.fullmatch(previous))
        if _SCRIPT.fullmatch(word) and not is_value:
            found, has_script = found | {position}, True
        elif previous in _CODE_OPTIONS and not has_script and not words[first].startswith("./"):
            found.add(position)
    following = words[first + 1] if first + 1 < len(words) and len(found) == 1 and not has_script else "-"
    if re.fullmatch(r"""[A-Za-z~/'"$][^=]*|\.[./][^=]*""", following) and not words[first].startswith("./"):
        found.add(first + 1)
    return found
