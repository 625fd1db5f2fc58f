"""Lists the third-party code that the extension, the command and the wheel contain.

    licences.py write               rewrites THIRD-PARTY.md
    licences.py check               fails if THIRD-PARTY.md is out of date
    licences.py notices PACKAGE...  prints the licence texts to ship with these Cargo packages

Each fails if a part can be had under none of the permissive licences named here.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
LIST = PROJECT / "THIRD-PARTY.md"
OURS = ("pg_psi", "pgpsi", "pgpsi-cli", "pgpsi-core", "pgpsi-driver", "pgpsi-python")
TARGETS = ("x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu")
PERMISSIVE = {
    *("0BSD", "Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "BSD-3-Clause-Clear", "BSL-1.0"),
    *("CC0-1.0", "ISC", "MIT", "MIT-0", "Unicode-3.0", "Unlicense", "Zlib"),
}
PREFACE = """\
# Third-party licences

This is the code of others that is compiled into the extension, the command or the wheel. None
of it is copyleft. `tfhe-ntt`'s licence, BSD-3-Clause-Clear, expressly grants no patent rights.
The `.deb` carries the licences' texts in its `copyright` file, and the wheel in its `NOTICE`.

Besides these, each build has Rust's standard library (MIT OR Apache-2.0) and uses the system's
C and C++ run-time libraries. The extension and the command use the system's libpq (PostgreSQL
License). The Python package imports psycopg (LGPL-3.0), which is installed apart from it.
So are PySpark and PyArrow (both Apache-2.0), which only `pgpsi.spark` imports.

`make licences` writes this file, and `make lint` fails if it is out of date.

| part | licence |
|---|---|
"""


@dataclass(frozen=True, order=True)
class Part:
    name: str
    licence: str
    texts: tuple[str, ...]


def is_permissive(expression: str) -> bool:
    """Whether an SPDX expression can be met by permissive licences alone."""
    if inner := re.search(r"\(([^()]*)\)", expression):
        verdict = "MIT" if is_permissive(inner[1]) else "other"
        return is_permissive(expression.replace(inner[0], verdict))
    return any(
        all(term.partition(" WITH ")[0].strip() in PERMISSIVE for term in choice.split(" AND "))
        for choice in expression.split(" OR ")
    )


def cargo(*arguments: str) -> str:
    command = [os.environ.get("CARGO", "cargo"), *arguments, "--locked", "--quiet"]
    return subprocess.check_output(command, cwd=PROJECT, text=True)


def texts_in(folder: Path) -> tuple[str, ...]:
    names = re.compile("licen[cs]e|copying|copyright|notice|unlicense", re.IGNORECASE)
    files = [path for path in sorted(folder.iterdir()) if names.match(path.name) and path.is_file()]
    return tuple(path.read_text(errors="replace").strip() for path in files)


def parts(packages: Iterable[str]) -> Iterator[Part]:
    """Build scripts and procedural macros are left out: they run only while compiling."""
    tree = cargo(
        *("tree", "--edges=normal,no-proc-macro", "--prefix=none", "--format={p}"),
        *(f"--target={target}" for target in TARGETS),
        *(f"--package={package}" for package in packages),
        "--all-features",
    )
    linked = set(re.findall(r"^(\S+) v(\S+)", tree, re.MULTILINE))
    for crate in json.loads(cargo("metadata", "--format-version=1", "--all-features"))["packages"]:
        name, folder = crate["name"], Path(crate["manifest_path"]).parent
        if (name, crate["version"]) in linked and name not in OURS:
            licence = (crate["license"] or "unknown").replace(" / ", "/").replace("/", " OR ")
            holders = ", ".join(crate["authors"]) or f"the authors of {name}"
            yield Part(name, licence, texts_in(folder) or (f"Copyright {holders}; {licence}.",))
        # Libraries and data that come inside a crate.
        if name == "sealy":
            yield Part(
                "Microsoft SEAL 4.0.0, in Sunscreen's fork", "MIT", texts_in(folder / "SEAL")
            )
        elif name == "phonenumber":
            yield Part("libphonenumber's metadata", "Apache-2.0", texts_in(folder))
        elif name == "libsodium-sys-stable":
            with tarfile.open(folder / "LATEST.tar.gz") as archive:
                file = archive.extractfile("libsodium-stable/LICENSE")
                assert file is not None
                yield Part("libsodium", "ISC", (file.read().decode().strip(),))


def listing(found: Iterable[Part]) -> str:
    rows = {f"| {part.name} | {part.licence} |\n" for part in found}
    return PREFACE + "".join(sorted(rows, key=str.casefold))


def notices(found: Iterable[Part]) -> str:
    users: dict[str, set[str]] = {}
    for part in sorted(found):
        for text in part.texts:
            users.setdefault(text, set()).add(part.name)
    return "".join(
        f"\n{'=' * 79}\n{', '.join(sorted(names))}\n\n{text}\n" for text, names in users.items()
    )


def main(arguments: list[str]) -> str | None:
    """Returns what is wrong."""
    if arguments not in (["write"], ["check"]) and arguments[:1] != ["notices"]:
        return __doc__
    found = list(parts(arguments[1:] or OURS))
    if refused := [part for part in found if not is_permissive(part.licence)]:
        return "not permissive: " + ", ".join(f"{part.name} ({part.licence})" for part in refused)
    if arguments[0] == "notices":
        sys.stdout.buffer.write(notices(found).encode())
    elif arguments[0] == "write":
        LIST.write_text(listing(found))
    elif LIST.read_text() != listing(found):
        return f"{LIST.name} is out of date: run make licences"
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
