"""Generates docs/api/ from the docstrings. Run `python -m docs.api` after changing a public one.

Definitions are read from the source, because the docstrings of attributes and aliases exist nowhere else.
"""

import ast
import copy
import inspect
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import NamedTuple

from docstring_parser import DocstringStyle, parse

DIRECTORY = Path(__file__).with_suffix("")
SUBMODULES = "aio evals operations primitives protocols records stores temporal testing testing.server tools"
MODULES = ["harness", *(f"harness.{name}" for name in SUBMODULES.split())]
NOTICE = "<!-- Generated from the docstrings by `python -m docs.api`. Do not edit. -->"
WIDTH = 100

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Definition(NamedTuple):
    node: ast.stmt
    doc: str


def definitions(body: list[ast.stmt]) -> dict[str, Definition]:
    """The names that a block defines. Of a function's overloads, the implementation comes last and wins."""
    found = {}
    for node, following in zip(body, [*body[1:], None], strict=True):
        match node, following:
            case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef(), _:
                found[node.name] = Definition(node, ast.get_docstring(node) or "")
            case ast.AnnAssign(target) | ast.Assign([target]), ast.Expr(ast.Constant(str(doc))):
                found[ast.unparse(target)] = Definition(node, inspect.cleandoc(doc))
            case ast.AnnAssign(target) | ast.Assign([target]), _:
                found[ast.unparse(target)] = Definition(node, "")
    return found


@cache
def source(module: str) -> ast.Module:
    return ast.parse(inspect.getsource(import_module(module)))


def locate(module: str, name: str) -> Definition:
    """Follow a name's imports to its definition."""
    if found := definitions(source(module).body).get(name):
        return found
    for node in ast.walk(source(module)):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return locate(node.module, alias.name)
    raise LookupError(f"{module} neither defines nor imports {name}")


def wrapped(function: FunctionType) -> Definition:
    """A method that was made from another one, such as a host's `send` from a session's."""
    original = inspect.unwrap(function)
    owner, name = original.__qualname__.split(".")
    node, doc = copy.deepcopy(definitions(locate(original.__module__, owner).node.body)[name])
    known = inspect.signature(original).parameters
    added = [each for each in inspect.signature(function).parameters.values() if each.name not in known]
    node.args.args[1:1] = [ast.arg(each.name, ast.Name(each.annotation.__name__)) for each in added]
    return Definition(node, doc)


def members(cls: type) -> dict[str, Definition]:
    """A class's own and inherited members. An override without a docstring keeps the inherited one."""
    found: dict[str, Definition] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("harness"):
            for name, (node, doc) in definitions(locate(base.__module__, base.__name__).node.body).items():
                if isinstance(node, ast.Assign) and inspect.isfunction(vars(base).get(name)):
                    node, doc = wrapped(vars(base)[name])
                found[name] = Definition(node, doc or (found[name].doc if name in found else ""))
    return found


def exports(module: str) -> Iterator[tuple[str, Definition, dict[str, Definition]]]:
    """Each name in `__all__`, with its definition and, for a class, its members."""
    imported = import_module(module)
    for name in sorted(imported.__all__):
        if not inspect.ismodule(thing := getattr(imported, name)):
            found = locate(module, name)
            yield name, found, members(thing) if isinstance(found.node, ast.ClassDef) else {}


def is_public(member: str) -> bool:
    """The input methods are built on `submit`, which programs do not call."""
    return not member.startswith(("_", "test_")) and member != "submit"


def is_method(node: ast.stmt) -> bool:
    return isinstance(node, Function) and not any(
        ast.unparse(decorator).endswith("property") for decorator in node.decorator_list
    )


def undocumented() -> list[str]:
    """The exported names, methods and properties that lack a docstring."""
    missing = []
    for module in MODULES:
        for name, (_, doc), found in exports(module):
            docs = {name: doc} | {
                f"{name}.{member}": each.doc
                for member, each in found.items()
                if is_public(member) and isinstance(each.node, Function)
            }
            missing += [f"{module}.{each}" for each, text in docs.items() if not text]
    return missing


def parameters(node: Function) -> Iterator[str]:
    def spell(argument: ast.arg, default: ast.expr | None = None) -> str:
        return ast.unparse(argument) + (f" = {ast.unparse(default)}" if default else "")

    arguments = node.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    for argument, default in zip(positional, defaults, strict=True):
        if argument.arg not in ("self", "cls"):
            yield spell(argument, default)
            if [argument] == arguments.posonlyargs[-1:]:
                yield "/"
    if arguments.vararg or arguments.kwonlyargs:
        yield f"*{spell(arguments.vararg)}" if arguments.vararg else "*"
    yield from map(spell, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        yield f"**{spell(arguments.kwarg)}"


def signature(name: str, node: Function, *, constructor: bool = False) -> str:
    decorators = "".join(f"@{ast.unparse(each)}\n" for each in node.decorator_list)
    keyword = "class" if constructor else "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    returns = f" -> {ast.unparse(node.returns)}" if node.returns and not constructor else ""
    listed = ", ".join(parameters(node))
    if len(f"{keyword} {name}({listed}){returns}") > WIDTH:
        listed = "".join(f"\n    {each}," for each in parameters(node)) + "\n"
    return f"```text\n{decorators}{keyword} {name}({listed}){returns}\n```"


def item(term: str, text: str | None) -> str:
    return f"- `{term}`" + (f": {' '.join(text.split())}" if text else "")


def prose(doc: str) -> Iterator[str]:
    """A Google-style docstring as Markdown paragraphs."""
    parsed = parse(doc, DocstringStyle.GOOGLE)
    yield (parsed.description or "").strip()
    sections: dict[str, list[str]] = {}
    for meta in parsed.meta:
        kind, *rest = meta.args
        if kind in ("param", "attribute", "raises"):
            title = {"param": "Arguments", "attribute": "Attributes", "raises": "Raises"}[kind]
            sections.setdefault(title, []).append(item(rest[0], meta.description))
        else:
            sections.setdefault(kind.capitalize(), []).append(": ".join([*rest, meta.description or ""]))
    for title, lines in sections.items():
        yield from (f"**{title}**", "\n".join(lines))


def attribute(name: str, definition: Definition) -> str:
    node, doc = definition
    if isinstance(node, Function):
        return item(f"{name}: {ast.unparse(node.returns)}", doc)
    if isinstance(node, ast.AnnAssign) and isinstance(node.value, ast.Call):  # Such as attrs's field(...).
        return item(f"{name}: {ast.unparse(node.annotation)}", doc)
    return item(ast.unparse(node), doc)


def describe(name: str, definition: Definition, found: dict[str, Definition]) -> Iterator[str]:
    node, doc = definition
    yield f"## {name}"
    constructor = found.get("__init__")
    if isinstance(node, Function):
        yield signature(name, node)
    elif not isinstance(node, ast.ClassDef):
        yield f"```text\n{ast.unparse(node)}\n```"
    elif constructor and "Args:" in doc + constructor.doc:  # Otherwise users do not call it.
        yield signature(name, constructor.node, constructor=True)
        doc = f"{doc}\n\n{constructor.doc}"
    yield from prose(doc)
    public = {member: each for member, each in found.items() if is_public(member)}
    if fields := [attribute(member, each) for member, each in public.items() if not is_method(each.node)]:
        yield from ("**Fields**", "\n".join(fields))
    for member, each in public.items():
        if is_method(each.node):
            yield from (f"### {name}.{member}", signature(member, each.node), *prose(each.doc))


def pages() -> dict[str, str]:
    """The text of every page, by file name."""
    made, index = {}, []
    for module in MODULES:
        file, doc = f"{module.removeprefix('harness.')}.md", ast.get_docstring(source(module)) or ""
        made[file] = [f"# `{module}`", doc, *(text for each in exports(module) for text in describe(*each))]
        summary = " ".join(doc.partition("\n\n")[0].split())
        index.append(f"| [`{module}`]({file}) | {summary} |")
    made["README.md"] = [
        "# API reference",
        "The names on these pages are public. Everything else in the package is private.",
        "\n".join(["| Module | Contents |", "|---|---|", *index]),
    ]
    return {file: "\n\n".join(filter(None, [NOTICE, *blocks])) + "\n" for file, blocks in made.items()}


if __name__ == "__main__":
    made = pages()
    for stale in DIRECTORY.glob("*.md"):
        stale.unlink()
    DIRECTORY.mkdir(exist_ok=True)
    for file, text in made.items():
        (DIRECTORY / file).write_text(text, "utf-8")
