"""Draws mutants: those of cosmic-ray's operators, and the deletion of a statement, which it lacks."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from random import Random

from attrs import frozen
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from cosmic_ray.operators.provider import OperatorProvider
from parso.tree import NodeOrLeaf

OPERATORS = [kind() for name in OperatorProvider() if not (kind := OperatorProvider()[name]).arguments()]
NEVER_RAISED = "FloatingPointError"
"""Stands in for cosmic-ray's own exception, which the mutated module does not import."""

Position = tuple[int, int]
Change = Callable[[], str]


@frozen
class Mutant:
    """Whole lines of a file, from `line`, and their replacement."""

    path: str
    line: int
    before: list[str]
    after: list[str]

    def find(self, source: str) -> int | None:
        """Return the line at which `before` now starts, since the file may have been edited."""
        lines = source.split("\n")
        starts = [at + 1 for at in range(len(lines)) if lines[at : at + len(self.before)] == self.before]
        return min(starts, key=lambda start: abs(start - self.line), default=None)

    def apply(self, source: str, line: int) -> str:
        lines = source.split("\n")
        lines[line - 1 : line - 1 + len(self.before)] = self.after
        return "\n".join(lines)

    def __str__(self) -> str:
        before, after = (" ".join(map(str.strip, lines)) for lines in (self.before, self.after))
        return f"{self.path}:{self.line}\n    - {before}\n    + {after}"


def draw(root: Path, paths: list[str], seed: int) -> Iterator[Mutant]:
    """Yield one mutant for each place in the files, in a seeded order.

    Places weigh the same. Otherwise the eleven replacements of each `+`, most of which raise at once, would
    fill the sample.
    """
    random = Random(seed)
    sources = {path: (root / path).read_text() for path in paths}
    places = [(path, changes) for path in paths for changes in _places(sources[path])]
    random.shuffle(places)
    for path, changes in places:
        mutated = random.choice(changes)().replace("CosmicRayTestingException", NEVER_RAISED)
        try:
            compile(mutated, path, "exec")
        except SyntaxError:
            continue
        if mutated != sources[path]:
            yield _difference(path, sources[path].split("\n"), mutated.split("\n"))


def _places(source: str) -> list[list[Change]]:
    tree, nodes = ast.parse(source), [node for node in ast_nodes(get_ast(source)) if not _inert(node)]
    places: dict[tuple[Position, Position], list[Change]] = defaultdict(list)
    for operator in OPERATORS:
        spans = (span for node in nodes for span in operator.mutation_positions(node))
        for occurrence, span in enumerate(spans):
            places[span].append(partial(mutate_code, source, operator, occurrence))
    for node in filter(_has_effect, ast.walk(tree)):
        places[_span(node)].append(partial(_delete, source, node))
    types = [_span(node) for node in _types(tree)]
    return [places[span] for span in sorted(places) if not any(a <= span[0] < b for a, b in types)]


def _inert(node: NodeOrLeaf) -> bool:
    """Whether no operator changes this node. Each of some 200 operators is asked about every other node."""
    punctuation = node.type == "operator" and node.value in "()[]{},.:="
    return punctuation or node.type in ("name", "newline", "string", "trailer", "atom_expr", "simple_stmt")


def _has_effect(node: ast.AST) -> bool:
    """Whether this is a statement that can go without leaving a name undefined."""
    match node:
        case ast.Expr(ast.Constant()):
            return False
        case ast.Assign([target]):
            return any(isinstance(each, ast.Attribute | ast.Subscript) for each in ast.walk(target))
    return isinstance(node, ast.Expr | ast.AugAssign | ast.Delete | ast.Raise)


def _types(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield the code that only a type checker reads."""
    for node in ast.walk(tree):
        yield from filter(None, (getattr(node, field, None) for field in ("annotation", "returns")))
        match node:
            case ast.If(ast.Name("TYPE_CHECKING")) | ast.Expr(ast.Call(ast.Name("assert_never"))):
                yield node


def _span(node: ast.AST) -> tuple[Position, Position]:
    return (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)


def _delete(source: str, node: ast.AST) -> str:
    lines = source.split("\n")
    lines[node.lineno - 1 : node.end_lineno] = [lines[node.lineno - 1][: node.col_offset] + "pass"]
    return "\n".join(lines)


def _difference(path: str, before: list[str], after: list[str]) -> Mutant:
    start = next(at for at, (old, new) in enumerate(zip(before, after, strict=False)) if old != new)
    before, after = before[start:], after[start:]
    while len(before) > 1 and after and before[-1] == after[-1]:
        del before[-1], after[-1]
    return Mutant(path, start + 1, before, after)
