"""What the user's own code reaches: its source, by which a job notices an edit, and its variables."""

import ast
import functools
import inspect
import linecache
import re
import sys
import sysconfig
import types
from argparse import Namespace
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import xxhash

_LIBRARIES = (*(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")), Path(__file__).parents[2])
_PLAIN = (type(None), int, float, complex, str, bytes, range, np.generic)
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

Piece = str | bytes


class Reached(NamedTuple):
    fingerprint: str
    """The same in every process, and whatever the comments, the formatting and the rest of the script are."""
    variables: list[tuple[object, str, object]]
    """The owner, name and value of each plain variable in an imported module or its classes."""
    files: dict[tuple[str, int], str]
    """By each function's name and first line."""


def reached_by(code: object) -> Reached:
    first, digest = _Walk(), xxhash.xxh3_64()
    deque(first.value(code), 0)  # It learns which attributes are named anywhere.
    for piece in _Walk(first.names).value(code):
        digest.update(piece.encode(errors="backslashreplace") + b"\0" if isinstance(piece, str) else piece)
    return Reached(digest.hexdigest()[:12], first.variables, first.files)


def _is_plain(value: object, depth: int = 8) -> bool:
    """Whether it is data, or code that a worker can import, and so holds nothing like a model or a file."""
    if isinstance(value, (*_PLAIN, np.ndarray, PurePath, re.Pattern, type)) or inspect.isroutine(value):
        return True
    if isinstance(value, Namespace | types.SimpleNamespace) or not _is_library(type(value).__module__):
        value = getattr(value, "__dict__", None)
    parts = [*value, *value.values()] if isinstance(value, dict) else value
    return (
        depth > 0
        and isinstance(parts, list | tuple | set | frozenset)
        and all(_is_plain(own, depth - 1) for own in parts)
    )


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

    def __init__(self, attributes: Collection[str] | None = None) -> None:
        """Of a namespace, such as a script's arguments, only these `attributes` count."""
        self._attributes = None if attributes is None or {"vars", "getattr"} & {*attributes} else attributes
        self.names: set[str] = set()
        self.variables: list[tuple[object, str, object]] = []
        self.files: dict[tuple[str, int], str] = {}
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
            plain = {n: own for n, own in members.items() if n[0] != "_" and n not in kept and _is_plain(own)}
            if value.__module__ != "__main__" and not issubclass(value, Enum):
                self.variables += [(value, n, own) for n, own in (kept | plain).items() if not hasattr(own, "__get__")]
            yield from self.value((value.__bases__, kept, plain, self._class_source(value)))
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
        elif isinstance(value, re.Pattern):
            yield from self.value((value.pattern, value.flags))
        elif isinstance(value, Namespace | types.SimpleNamespace):
            yield from self.value({n: own for n, own in vars(value).items() if n in (self._attributes or [n])})
        elif not _is_library(type(value).__module__):
            yield from self.value((type(value), getattr(value, "__dict__", None)))
        elif callable(value) or inspect.ismodule(value):
            yield getattr(value, "__name__", "")
            yield from self.value(getattr(value, "__wrapped__", None) if callable(value) else None)
            yield from self.value(
                getattr(value, "registry", None) if inspect.isfunction(value) else None
            )  # singledispatch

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
        self.files |= {(own.co_name, own.co_firstlineno): own.co_filename for own in _codes(code)}
        self.names.update(names := sorted({name for own in _codes(code) for name in own.co_names}))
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
        yield from self._globals(function.__globals__, names)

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
        """Data counts by its value. Anything else, such as a model, counts by the statements that assign it."""
        tree, module = self._tree(scope.get("__file__") or ""), scope.get("__name__") or "__main__"
        for name in (name for name in names if name in scope and name[:2] != "__"):
            if inspect.ismodule(value := scope[name]):
                if not _is_library(value.__name__) and self._is_new(value.__name__, *names):
                    yield from self._globals(vars(value), sorted(vars(value)) if "getattr" in names else names)
            elif inspect.isroutine(value) or isinstance(value, type):
                yield from self.value(value)
            elif self._is_new(id(scope), name):
                assignments = [own for own in _statements(tree) if name in _names_in(*_targets(own))]
                if (plain := _is_plain(value)) and module != "__main__" and module in sys.modules:
                    self.variables.append((sys.modules[module], name, value))
                if plain and value is not None:
                    yield from self.value((name, value))
                else:  # What is None may be opened by the first call.
                    yield from map(ast.unparse, assignments)
                    yield from self.value(value if module == "__main__" or not assignments else None)
                    yield from self._globals(scope, _names_in(*assignments))
