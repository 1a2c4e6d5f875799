"""A hash of the source of the user's own code, by which a job notices an edit."""

import ast
import functools
import inspect
import linecache
import sys
import sysconfig
import types
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import xxhash

_LIBRARIES = (*(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")), Path(__file__).parents[2])
_PLAIN = (type(None), int, float, complex, str, bytes, range, np.generic)
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

Piece = str | bytes


def fingerprint(code: object) -> str:
    """The same in every process, and whatever the comments, the formatting and the rest of the script are."""
    digest = xxhash.xxh3_64()
    for piece in _Walk().value(code):
        digest.update(piece.encode(errors="backslashreplace") + b"\0" if isinstance(piece, str) else piece)
    return digest.hexdigest()[:12]


def _is_library_file(file: str | None) -> bool:
    return not file or "-packages/" in file or any(map(Path(file).is_relative_to, _LIBRARIES))


def _is_library(module: str | None) -> bool:
    if module in (None, "__main__") or module not in sys.modules:
        return False
    return _is_library_file(getattr(sys.modules[module], "__file__", None))


def _is_constant(value: object) -> bool:
    return isinstance(value, _PLAIN) or (isinstance(value, tuple | frozenset) and all(map(_is_constant, value)))


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes(inner)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """A module's simple statements, with those under an `if` or a `with`, and without those of its definitions."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Assign | ast.AnnAssign | ast.AugAssign):
            yield child
        elif not isinstance(child, _Definition | ast.ClassDef | ast.expr):
            yield from _statements(child)


def _targets(assignment: ast.AST) -> list[ast.AST]:
    return list(assignment.targets) if isinstance(assignment, ast.Assign) else [vars(assignment)["target"]]


def _names_in(*nodes: ast.AST) -> list[str]:
    parts = [part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name | ast.Attribute)]
    return sorted({part.id if isinstance(part, ast.Name) else part.attr for part in parts})


class _Walk:
    """Gives whatever decides what a value does. Each object is walked once."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, object]] = {}
        self._followed: set[object] = set()
        self._trees: dict[str, ast.Module] = {}

    def value(self, value: Any) -> Iterator[Piece]:
        if isinstance(value, _PLAIN):
            yield repr(value)
            return
        if id(value) in self._seen:
            yield f"again {self._seen[id(value)][0]}"
            return
        if not isinstance(value, tuple | frozenset):
            self._seen[id(value)] = len(self._seen), value
        yield type(value).__name__
        if isinstance(value, functools.partial):
            yield from self.value((value.func, value.args, value.keywords))
        elif inspect.ismethod(value):
            yield from self.value((value.__func__, value.__self__))
        elif isinstance(value, staticmethod | classmethod | property | functools.cached_property):
            yield from self.value([getattr(value, name, None) for name in ("__func__", "fget", "func")])
        elif inspect.isfunction(value) and not _is_library_file(value.__code__.co_filename):
            yield from self._function(value)
        elif isinstance(value, type) and not _is_library(value.__module__):
            members = {n: own for n, own in vars(value).items() if inspect.isfunction(own) or n[:2] != "__"}
            kept = {n: own for n, own in members.items() if _is_constant(own) or hasattr(own, "__get__")}
            yield from self.value((value.__bases__, kept, self._class_source(value)))
        elif isinstance(value, list | tuple):
            yield str(len(value))
            yield from (piece for own in value for piece in self.value(own))
        elif isinstance(value, set | frozenset):
            yield from sorted(repr(list(_Walk().value(own))) for own in value)
        elif isinstance(value, Mapping):
            yield from self.value(tuple(value.items()))
        elif isinstance(value, np.ndarray):
            yield f"{value.dtype} {value.shape}"
            yield from self.value(value.tolist()) if value.dtype.hasobject else [value.tobytes()]
        elif isinstance(value, PurePath):
            yield value.name  # Its folder may be another for each job.
        elif isinstance(value, Namespace | types.SimpleNamespace) or not _is_library(type(value).__module__):
            yield from self.value((type(value), getattr(value, "__dict__", None)))
        elif callable(value) or inspect.ismodule(value):
            yield getattr(value, "__name__", "")
            yield from self.value(getattr(value, "__wrapped__", None) if callable(value) else None)

    def _is_new(self, *mark: object) -> bool:
        new = mark not in self._followed
        self._followed.add(mark)
        return new

    def _tree(self, file: str) -> ast.Module:
        """Empty where there is no source."""
        if file not in self._trees:
            self._trees[file] = ast.Module([], [])
            with suppress(SyntaxError):
                self._trees[file] = ast.parse("".join(linecache.getlines(file)))
        return self._trees[file]

    def _class_source(self, cls: type) -> list[str]:
        """Its own assignments, which show a list or a dict as it was written, whatever it holds by now."""
        files = (own.__code__.co_filename for own in vars(cls).values() if inspect.isfunction(own))
        tree = self._tree(next(files, None) or getattr(sys.modules.get(cls.__module__), "__file__", None) or "")
        nodes = (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.name == cls.__name__)
        return [ast.unparse(own) for node in nodes for own in _statements(node)]

    def _definition(self, code: types.CodeType) -> _Definition | None:
        """Of several lambdas on one line, the innermost that holds all its instructions."""
        spots = [(line, start, last, end) for line, last, start, end in code.co_positions() if end and start != end]

        def fits(node: _Definition) -> bool:
            first = min(own.lineno for own in (node, *getattr(node, "decorator_list", ())))
            start, stop = (first, 0 if first < node.lineno else node.col_offset), (node.end_lineno, node.end_col_offset)
            inside = all(start <= own[:2] and own[2:] <= stop for own in spots)
            return first == code.co_firstlineno and getattr(node, "name", "<lambda>") == code.co_name and inside

        nodes = [
            node for node in ast.walk(self._tree(code.co_filename)) if isinstance(node, _Definition) and fits(node)
        ]
        return nodes[-1] if nodes else None

    def _function(self, function: types.FunctionType) -> Iterator[Piece]:
        code = function.__code__
        if node := self._definition(code):
            if not isinstance(node, ast.Lambda) and ast.get_docstring(node) is not None:
                node.body = node.body[1:] or [ast.Pass()]
            yield ast.unparse(node)
            yield from self._imports(node)
        else:  # It was typed in, or made by `exec`.
            for own in _codes(code):
                yield from self.value((own.co_code, own.co_names, tuple(filter(_is_constant, own.co_consts))))
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                yield from self.value(cell.cell_contents)
        yield from self.value((function.__defaults__, function.__kwdefaults__))
        yield from self._globals(function.__globals__, sorted({name for own in _codes(code) for name in own.co_names}))

    def _imports(self, node: _Definition) -> Iterator[Piece]:
        """All the source of the user's own modules that it imports in its body."""
        names = [alias.name for own in ast.walk(node) if isinstance(own, ast.Import) for alias in own.names]
        names += [own.module for own in ast.walk(node) if isinstance(own, ast.ImportFrom) and own.module]
        for name in names:
            with suppress(ImportError, ValueError):
                top = find_spec(name.partition(".")[0])  # Finding a library's submodule would import the library.
                if top and top.has_location and not _is_library_file(top.origin) and (spec := find_spec(name)):
                    yield ast.unparse(self._tree(spec.origin or ""))

    def _globals(self, scope: Mapping[str, Any], names: list[str]) -> Iterator[Piece]:
        """A variable that calls may change counts by the statements that assign it."""
        tree = self._tree(scope.get("__file__") or "")
        rebound = {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
        for name in (name for name in names if name in scope and name[:2] != "__"):
            if inspect.ismodule(value := scope[name]):
                if not _is_library(value.__name__) and self._is_new(value.__name__, *names):
                    yield from self._globals(vars(value), names)
                continue
            assignments = [own for own in _statements(tree) if name in _names_in(*_targets(own))]
            is_code = inspect.isroutine(value) or isinstance(value, type)
            if name not in rebound and (is_code or _is_constant(value) or not assignments):
                yield from self.value(value)
            elif self._is_new(id(scope), name):
                yield from map(ast.unparse, assignments)
                # A job changes only its own copy of the script's variables.
                yield from self.value(value if scope.get("__name__") == "__main__" and name not in rebound else None)
                yield from self._globals(scope, _names_in(*assignments))
