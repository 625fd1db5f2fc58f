"""What is shipped has none of SEAL's code for loading objects, nor its decryption.

Later releases of SEAL mend faults in its loading code, and it warns against its noise budget on a
peer's ciphertext. The wheel has no symbols, so such code is also known by its error messages.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from pgpsi import _native

UNWANTED_SYMBOLS = (
    r"seal::(Serialization::Load|Decryptor::|[\w:<>, ]+::(unsafe_)?load(_members)?\()"
)
# Every object is loaded through the function that has the first two. The last is of decryption.
UNWANTED_MESSAGES = [
    b"loaded SEALHeader is invalid",
    b"incompatible version",
    b"ciphertext data is invalid",
    b"encrypted is empty",
]


def built(name: str) -> Path:
    return Path(os.environ["PSI_COMMAND"]).parent / name


def symbols(file: Path) -> str:
    return subprocess.check_output(["nm", "--demangle", "--defined-only", file], text=True)


def test_seals_own_library_has_all_that_is_looked_for() -> None:
    archive = max(built("build").glob("pgpsi-core-*/out/libseal.a"), key=os.path.getmtime)
    content, found = archive.read_bytes(), re.findall(UNWANTED_SYMBOLS, symbols(archive))
    assert [message for message in UNWANTED_MESSAGES if message not in content] == []
    names = {name for name, *_ in found}
    assert {"Serialization::Load", "Decryptor::", "Ciphertext::load_members("} <= names


@pytest.mark.parametrize("name", ["libpg_psi.so", "pgpsi"])
def test_no_function_of_it_is_linked(name: str) -> None:
    linked = symbols(built(name))
    assert "seal::KeyGenerator::" in linked
    assert re.findall(UNWANTED_SYMBOLS, linked) == []


@pytest.mark.parametrize("name", ["libpg_psi.so", "pgpsi", "the wheel"])
def test_no_message_of_it_is_linked(name: str) -> None:
    content = (Path(_native.__file__) if name == "the wheel" else built(name)).read_bytes()
    is_seal_there = b"encryption parameters are not set correctly" in content
    assert is_seal_there
    assert [message for message in UNWANTED_MESSAGES if message in content] == []


def test_the_wheel_needs_no_libpq_of_its_own() -> None:
    needed = subprocess.check_output(["readelf", "--dynamic", _native.__file__], text=True)
    assert "libc.so" in needed
    assert "libpq" not in needed


def test_the_wheel_exports_nothing_that_could_be_taken_for_libpq() -> None:
    dynamic = subprocess.check_output(["nm", "--dynamic", _native.__file__], text=True)
    assert "PyInit_" in dynamic
    assert re.findall(r"\bPQ\w+", dynamic) == []
