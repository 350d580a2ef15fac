"""Writes docs/commands.md and docs/settings.md from the code. A test keeps them current."""

import ast
import inspect
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

from lrkit.cli.main import app
from lrkit.core.settings import Settings
from lrkit.experiment.config import Config
from lrkit.experiment.settings import TrainingSettings

Rows = list[list[str]]

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = "<!-- Written by `python utils/write_reference.py`. Edit the {}, not this page. -->"

COMMANDS_INTRODUCTION = """# Commands

    lrkit --help
    lrkit decode --help

Results go to standard output, and progress to standard error. The exit status is 0 for success, 1
for a failure and 2 for a wrong call. `lrkit --version` prints the version.
"""

SETTINGS_INTRODUCTION = """# Settings

    lrkit info tm_ctc --size small --set train.epochs=10     # prints every setting in force

A system is one YAML file, which can [build on another](adding_a_system.md). `--config` takes a
shipped name or a path, `--size small` applies the file's `small:` section, and `--set key=value`
changes one setting, with the value in YAML. An unknown key is an error that suggests the nearest
name.

The defaults below apply where a system's file says nothing. A part, such as an encoder, is chosen
by its `kind`, and giving it another `kind` starts from that kind's defaults.
"""


def table(headings: Sequence[str], rows: Rows) -> str:
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    lines = (headings, ["---"] * len(headings), *cells)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def prose(text: str | None) -> str:
    """Help text as Markdown, in which a bare <word> would be taken for a tag."""
    parts = re.split(r"(`[^`]*`)", inspect.cleandoc(text or "").replace("\\[", "["))
    return "".join(part if part.startswith("`") else part.replace("<", "&lt;") for part in parts)


def anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def link(text: str, heading: str) -> str:
    return f"[{text}](#{anchor(heading)})"


def leaves(command: Any, name: str) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield name, command
    for word, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from leaves(child, f"{name} {word}")


def argument_name(parameter: Any) -> str:
    name = (parameter.metavar or parameter.name).upper().strip("[].")
    return name + "..." * (parameter.nargs == -1)


def placeholder(option: Any) -> str:
    types = list(inside(option.type_descriptor.annotation))
    choices = [str(value) for t in types if get_origin(t) is Literal for value in get_args(t)]
    names = {Path: "PATH", int: "N", float: "X"}
    return option.metavar or "|".join(choices) or names.get(types[-1], "TEXT")


def parameter_row(parameter: Any) -> list[str]:
    if parameter.param_type_name == "argument":
        name = argument_name(parameter)
    else:
        name = " / ".join([*parameter.opts, *parameter.secondary_opts])
        if not parameter.is_flag:
            name += f" {placeholder(parameter)}" + "..." * parameter.multiple
    default = parameter.default
    if parameter.required:
        shown = "required"
    elif isinstance(parameter.show_default, str):
        shown = prose(parameter.show_default)
    elif default is None or default is False or default in ((), [], ""):
        shown = ""
    else:
        shown = "on" if default is True else f"`{default}`"
    return [f"`{name}`", shown, prose(parameter.help)]


def commands_page() -> str:
    panels: dict[str, list[tuple[str, Any]]] = {}
    for word, command in typer.main.get_command(app).commands.items():
        panels.setdefault(command.rich_help_panel, []).extend(leaves(command, f"lrkit {word}"))
    index = [
        [panel, ", ".join(link(name.removeprefix("lrkit "), name) for name, _ in commands)]
        for panel, commands in panels.items()
    ]
    blocks = [GENERATED.format("commands' help in lrkit/cli") + "\n", COMMANDS_INTRODUCTION]
    blocks.append(table(["Group", "Commands"], index))
    for name, command in (leaf for commands in panels.values() for leaf in commands):
        blocks += [f"## {name}\n", f"{prose(command.help)}\n"]
        if rows := [parameter_row(p) for p in command.params if not p.hidden]:
            blocks.append(table(["Argument or option", "Default", "Meaning"], rows))
    return "\n".join(blocks)


def field_docstrings(settings: type[Settings]) -> dict[str, str]:
    """The string that follows each field in the source, of this class or one that it extends."""
    found = {}
    for owner in reversed(settings.__mro__):
        if issubclass(owner, Settings):
            for field, after in pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
                match field, after:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = text
    return found


def inside(annotation: Any) -> Iterator[Any]:
    """An annotation, and all that it is composed of."""
    annotation = getattr(annotation, "__value__", annotation)
    yield annotation
    if get_origin(annotation) is not Literal:
        for argument in get_args(annotation):
            yield from inside(argument)


def sections_in(annotation: Any) -> list[type[Settings]]:
    return [a for a in inside(annotation) if isinstance(a, type) and issubclass(a, Settings)]


def as_yaml(value: Any) -> str:
    text = json.dumps(
        value, default=lambda part: part.model_dump(mode="json", exclude_defaults=True)
    )
    return f"`{text.replace('"', '')}`"


def section_titles() -> dict[type[Settings], str]:
    """Each class of settings in reading order, named by the first key at which it occurs."""
    titles: dict[type[Settings], str] = {}

    def visit(settings: type[Settings], key: str) -> None:
        if settings in titles:
            return
        kind = kind_of(settings)
        titles[settings] = f"`{key}`" + (f" of kind `{kind}`" if kind else "")
        for name, field in settings.model_fields.items():
            origins = {get_origin(a) for a in inside(field.annotation)}
            suffix = (
                ".NAME" if origins & {dict, Mapping} else "[]" if origins & {list, tuple} else ""
            )
            for section in sections_in(field.annotation):
                visit(section, f"{key}.{name}{suffix}".lstrip("."))

    visit(TrainingSettings, "TASK")
    trainer = dict(titles)
    visit(Config, "")
    own = {settings: title for settings, title in titles.items() if settings not in trainer}
    return own | trainer | {Config: "The top level"}


def kind_of(settings: type[Settings]) -> str | None:
    """The name of a part, which is its only possible `kind`."""
    field = settings.model_fields.get("kind")
    return field.default if field and len(get_args(field.annotation)) == 1 else None


def setting_rows(settings: type[Settings], titles: dict[type[Settings], str]) -> Rows:
    docstrings, rows = field_docstrings(settings), []
    for name, field in settings.model_fields.items():
        if name == "kind" and kind_of(settings):
            continue
        literals = (a for a in inside(field.annotation) if get_origin(a) is Literal)
        values = [as_yaml(value) for literal in literals for value in get_args(literal)]
        for section in sections_in(field.annotation):
            values.append(
                link(as_yaml(kind) if (kind := kind_of(section)) else "keys", titles[section])
            )
        if field.is_required():
            default = "required"
        elif isinstance(value := field.get_default(call_default_factory=True), Settings):
            default = as_yaml(kind) if (kind := kind_of(type(value))) else ""
        else:
            default = as_yaml(value)
        rows.append([f"`{name}`", default, ", ".join(values), prose(docstrings.get(name))])
    return rows


def settings_page() -> str:
    titles = section_titles()
    trainer_rows = setting_rows(TrainingSettings, titles)
    blocks = [GENERATED.format("settings' docstrings") + "\n", SETTINGS_INTRODUCTION]
    for settings, title in titles.items():
        rows = setting_rows(settings, titles)
        blocks.append(f"## {title}\n")
        if settings.__doc__:
            blocks.append(f"{prose(settings.__doc__)}\n")
        if settings is not TrainingSettings and issubclass(settings, TrainingSettings):
            rows = [row for row in rows if row not in trainer_rows]
            blocks.append(f"It has {link("the trainer's settings", 'TASK')}, and these:\n")
        blocks.append(table(["Key", "Default", "Values", "Meaning"], rows))
    return "\n".join(blocks)


PAGES = {"commands.md": commands_page, "settings.md": settings_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
