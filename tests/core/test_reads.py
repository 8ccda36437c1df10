"""The kinds of read, and their values."""

import ast
import gc

import pytest

from modelmake.core.inputs.changed_paths import ChangedPaths
from modelmake.core.inputs.reads import Read, parse_read
from modelmake.core.inputs.reads.base import KINDS
from modelmake.core.inputs.syntax import syntax_hash

# For each kind as it is stored: whether a new file a/b.py affects it, and whether a remote may name it.
STORED = {
    "exists:a/b.py": (True, True),
    "size:a/b.py": (True, True),
    "link:a/b.py": (True, True),
    "listing:a": (True, True),
    "build-listing:a": (True, True),
    "modules:a": (True, True),
    "file:a/b.py": (True, True),
    "module:a/b.py": (True, True),
    "config:a/b.py": (True, False),
    "matches:a/*.py": (True, False),
    'twin:["file:/elsewhere/b.py", "a/b.py"]': (True, True),
    'leftover:["file:a/b.py", "0123"]': (True, True),
    'rest-listing:["listing:a", ["tool"]]': (True, True),
    'import:["b", ["a"]]': (True, True),
    "package:torch": (False, True),
    "python:": (False, True),
    "modelmake:": (False, True),
    "loose:b": (False, True),
    'metadata:["torch", "METADATA"]': (False, True),
    "entry-points:console_scripts": (False, True),
    "package-list:": (False, True),
    "tracker:": (False, True),
    "env:HOME": (False, True),
    "environment:": (False, True),
    "machine:gpu": (False, False),
    "pin:hf://a/b": (False, False),
    'member:["weights", "bias"]': (False, True),
}


def test_every_kind_of_read_is_listed_here():
    own = {kind for kind, cls in KINDS.items() if cls.__module__.startswith("modelmake.core.")}
    assert own == {text.partition(":")[0] for text in STORED}


@pytest.mark.parametrize("text", STORED)
def test_a_read_knows_what_affects_it_and_whether_it_is_harmless(tmp_path, text):
    read = parse_read(text)
    assert read == text and type(read) is not Read
    is_affected = any(read.affected_by(ChangedPaths(tmp_path, [f"{tmp_path}/a/b.py"])))
    assert (is_affected, read.is_harmless(str(tmp_path))) == STORED[text]
    assert not any(read.affected_by(ChangedPaths(tmp_path, [f"{tmp_path}/other/c.txt"])))


def test_a_kind_from_a_later_release_is_affected_by_anything_and_refused_from_a_remote(tmp_path):
    read = parse_read("socket:x")
    assert any(read.affected_by(ChangedPaths(tmp_path, [f"{tmp_path}/other/c.txt"])))
    assert not read.is_harmless(str(tmp_path))


def test_a_module_is_hashed_even_if_other_code_is_parsed_meanwhile():
    """A collection in the middle of a parse is where another thread gets its turn."""
    source = b"x = [(1, 2)]\n" * 2000
    expected, interruptions = syntax_hash(source), [None] * 2

    def interrupt(*_):
        if interruptions:
            interruptions.pop()
            ast.parse("y = 1")

    gc.collect()
    gc.callbacks.append(interrupt)
    try:
        assert syntax_hash(source) == expected
    finally:
        gc.callbacks.remove(interrupt)
