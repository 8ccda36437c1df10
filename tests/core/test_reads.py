"""The values of reads."""

import ast
import gc

from modelmake.core.inputs.syntax import syntax_hash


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
