"""The check for circles of imports finds those that it is there for."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/imports.py"
ONE_WAY = {
    "lib.rs": "mod high;\nmod low;\npub use high::Thing;\n",
    "high/mod.rs": "mod inner;\npub use inner::Thing;\n",
    "high/inner.rs": "use crate::low::Part;\npub struct Thing(Part);\n",
    "low.rs": "pub struct Part;\n",
}


@pytest.mark.parametrize(
    ("added", "is_circle"),
    [
        ("use crate::high::Thing;", True),
        ("use super::{high::{self, Thing}};", True),
        ("use crate::Thing;", True),
        ("fn take(_: crate::high::Thing) {}", True),
        ("// use crate::high::Thing;", False),
        ("#[cfg(test)]\nmod tests {\n    use crate::high::Thing;\n}", False),
    ],
)
def test_an_import_back_is_found(tmp_path: Path, added: str, is_circle: bool) -> None:
    (tmp_path / "high").mkdir()
    for name, code in (ONE_WAY | {"low.rs": ONE_WAY["low.rs"] + added}).items():
        (tmp_path / name).write_text(code)
    done = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True)
    assert (done.returncode, "is on a circle" in done.stderr) == (is_circle, is_circle)
