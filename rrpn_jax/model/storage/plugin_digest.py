"""A digest of a plugin's code, so that a stored result can be matched to the code behind it."""

import ast
import contextlib
import importlib.util
import linecache
import sys
from collections.abc import Iterator
from pathlib import Path

from rrpn_jax.files import digest_values


def digest_plugin(filename: str, package: str | None) -> str:
    """Covers `filename` and its transitive imports, but no comments, formatting or paths.

    Imports of this package, and of installed libraries other than `package`, are excluded.
    """
    sources: dict[str, str] = {}
    pending = [(filename, package or "")]
    while pending:
        path, parent = pending.pop()
        if path not in sources:
            tree = ast.parse(_read_source(path))
            sources[path] = ast.unparse(tree)
            for name in _list_imports(tree, parent):
                pending += _find_module(name, (package or "").partition(".")[0])
    return digest_values(sources.values())


def _read_source(filename: str) -> bytes | str:
    # A notebook cell exists only in linecache, which in turn can hold an outdated copy of a file.
    path = Path(filename)
    return path.read_bytes() if path.is_file() else "".join(linecache.getlines(filename))


def _list_imports(tree: ast.AST, package: str) -> Iterator[str]:
    """The absolute name of everything that may be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _find_module(name: str, plugin_package: str) -> Iterator[tuple[str, str]]:
    """The file and the package of `name` and of each of its parents, unless it is a library."""
    parts = name.split(".")
    if parts[0] in ("rrpn_jax", *sys.stdlib_module_names):
        return
    # find_spec raises if a parent is not a package, as in `from module import CONSTANT`.
    with contextlib.suppress(ImportError, ValueError):
        for length in range(1, len(parts) + 1):
            if not (spec := importlib.util.find_spec(".".join(parts[:length]))):
                return
            location = spec.origin or next(iter(spec.submodule_search_locations or []), "")
            installed = {"site-packages", "dist-packages"} & set(Path(location).parts)
            if installed and parts[0] != plugin_package:
                return
            if location.endswith(".py"):
                yield location, spec.parent or ""
