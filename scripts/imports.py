"""Fails if imports go round in a circle through a folder of Rust source. Run by `make lint`.

Within each folder, it takes the files and the subfolders as the nodes of a graph, with an edge
for each import. Files of one folder may import each other, but no subfolder may be on a circle.
Test code is left out, since a test may well use what is built on the code that it tests.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

CRATES = ["src", "driver/src", "client/src", "cli/src", "python/src", "extension/src"]
TEST_FILES = re.compile(r"(\w+_)?tests|testing|fuzzing")
ROOT_FILES = {"mod", "lib", "main"}

# A module, by its names from the crate's root down.
Module = tuple[str, ...]
# For each node, the nodes that it imports, each with one file that does so.
Graph = dict[str, dict[str, Path]]


def code_of(file: Path) -> str:
    """Without its comments and its tests."""
    code = file.read_text().split("#[cfg(test)]\nmod tests {")[0]
    code = re.sub(r"#\[cfg\((any\()?test\b.*\n[^;{]*use [^;]*;", "", code)
    return re.sub(r"//.*", "", code)


def expand(tree: str) -> Iterator[list[str]]:
    """Each path in the likes of `a::{b, c::{d, e}}`."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        items = [group[1] + item.strip() for item in group[2].split(",") if item.strip()]
        tree = tree[: group.start()] + ",".join(items) + tree[group.end() :]
    for path in tree.split(","):
        yield [name for name in path.split(" as ")[0].strip().split("::") if name != "self"]


def absolute(path: list[str], module: Module) -> Module:
    if path[:1] == ["crate"]:
        return tuple(path[1:])
    while path[:1] == ["super"]:
        path, module = path[1:], module[:-1]
    return (*module, *path)


class Crate:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: dict[Module, Path] = {}
        for file in sorted(root.rglob("*.rs")):
            names = file.relative_to(root).with_suffix("").parts
            if not any(TEST_FILES.fullmatch(name) for name in names):
                self.files[names[:-1] if names[-1] in ROOT_FILES else names] = file
        self.folders = {module[:-1] for module in self.files if module}
        # What a folder's own file imports, others can import from the folder.
        self.passed_on = {
            (*folder, path[-1]): path for folder in self.folders for path in self.imports(folder)
        }

    def imports(self, module: Module) -> Iterator[Module]:
        code = code_of(self.files[module])
        trees = re.findall(r"\buse ([^;]*);", code)
        trees += re.findall(r"\b(?:crate|super)(?:::\w+)+", re.sub(r"\buse [^;]*;", "", code))
        for path in (absolute(path, module) for tree in trees for path in expand(tree)):
            # Another crate's path reads as if it were below this module.
            if path[: len(module)] != module or path[: len(module) + 1] in self.files:
                yield path

    def home(self, path: Module) -> Module:
        """The module that defines what the path names."""
        while path not in self.files:
            is_passed_on = self.passed_on.get(path, path) != path
            path = self.passed_on[path] if is_passed_on else path[:-1]
        return path

    def graph(self, folder: Module) -> Graph:
        """The folder's own file is no node, as it has to declare all the others."""
        depth = len(folder)
        inside = {module for module in self.files if module[:depth] == folder and module != folder}
        edges: Graph = defaultdict(dict)
        for module in sorted(inside):
            for target in inside.intersection(map(self.home, self.imports(module))):
                if target[depth] != module[depth]:
                    edges[module[depth]].setdefault(target[depth], self.files[module])
        return edges

    def circles(self) -> Iterator[str]:
        for folder in sorted(self.folders - {()}):
            if files := circle_through(folder[-1], self.graph(folder[:-1])):
                yield f"{self.root.joinpath(*folder)} is on a circle: {' -> '.join(files)} ->"


def circle_through(start: str, graph: Graph) -> list[str]:
    """The files whose imports make a shortest circle, or none."""
    routes: list[tuple[str, list[str]]] = [(start, [])]
    seen = set()
    for node, route in routes:
        for target, file in graph[node].items():
            if target == start:
                return [*route, str(file)]
            if target not in seen:
                seen.add(target)
                routes.append((target, [*route, str(file)]))
    return []


def main() -> int:
    roots = [Path(root) for root in sys.argv[1:] or CRATES]
    circles = [circle for root in roots for circle in Crate(root).circles()]
    for circle in circles:
        print(circle, file=sys.stderr)
    return 1 if circles else 0


if __name__ == "__main__":
    sys.exit(main())
