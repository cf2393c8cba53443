"""Describe what other programs rely on as sets of lines, so that a test can check that none of them has gone."""

import re

import click
import msgspec

_PROSE = ("description", "title", "summary", "version")


def type_schemas(**types):
    """The JSON schemas of msgspec types, without their prose."""
    roots, definitions = msgspec.json.schema_components(
        list(types.values()), ref_template="#/components/schemas/{name}"
    )
    return without_prose({"types": dict(zip(types, roots, strict=True)), "components": {"schemas": definitions}})


def without_prose(node):
    if isinstance(node, list):
        return [without_prose(item) for item in node]
    if not isinstance(node, dict):
        return node
    # A field can be called "summary" too, but then its value is a schema and not a text.
    return {key: without_prose(value) for key, value in node.items() if not (key in _PROSE and isinstance(value, str))}


def schema_lines(document, section):
    """One line for each fact under `document[section]`. References are followed, so class names do not matter."""

    def lines(node, path):
        if isinstance(node, list):
            for position, item in enumerate(node):
                yield from lines(item, f"{path}[{item.get('name', position) if isinstance(item, dict) else position}]")
        elif not isinstance(node, dict):
            yield f"{path} = {node}"
        else:
            for key, value in node.items():
                if key == "$ref":
                    yield from lines(document["components"]["schemas"][value.rpartition("/")[2]], path)
                elif key == "anyOf":
                    yield from (line for choice in value for line in lines(choice, path))
                elif key in ("enum", "required") and isinstance(value, list):
                    yield from (f"{path} {key} {item}" for item in value)
                elif key == "properties":
                    yield from (line for name, field in value.items() for line in lines(field, f"{path}.{name}"))
                elif (key, value) != ("additionalProperties", False):  # Accepting more fields breaks nobody.
                    yield from lines(value, f"{path}/{key}")

    return set(lines(without_prose(document[section]), ""))


def all_help(command, parent=None):
    """The --help text of a command and of all its subcommands."""
    context = click.Context(command, parent, command.name, terminal_width=120, **command.context_settings)
    text = f"{command.get_help(context)}\n\n"
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        text += all_help(command.get_command(context, name), context)
    return text


def help_lines(text):
    """Each command's usage line, its flags and their defaults. The explanations may be reworded."""
    for page in re.split(r"^(?=Usage: )", text, flags=re.MULTILINE)[1:]:
        usage = page.splitlines()[0]
        yield usage
        options = page.partition("\nOptions:\n")[2].partition("\n\n")[0]
        for option in re.split(r"^  (?=-)", options, flags=re.MULTILINE)[1:]:
            flag = re.split(r"  |\n", option)[0]
            flag, _, choices = flag.partition(" [") if "|" in flag else (flag, "", "")
            yield f"{usage}: {flag}"
            yield from (f"{usage}: {flag} accepts {choice}" for choice in re.findall(r"[^|\]]+", choices))
            yield from (f"{usage}: {flag} {note}" for note in re.findall(r"\[(?:required|default: \S+?)\]", option))


def metric_lines(scrape):
    """Each metric's type and the names of its labels."""
    for line in scrape.splitlines():
        if line.startswith("# TYPE"):
            yield line.removeprefix("# TYPE ")
        elif line and not line.startswith("#"):
            name = re.match(r"\w+", line)[0]
            yield from (f"{name} label {label}" for label in re.findall(r'[{,](\w+)="', line))
