"""Configs as people save them give the same value as a clean one, or an error that names the cause."""

import pytest

from modelmake.core.base.errors import UsageError
from modelmake.core.inputs.config.load import load_config

VALUE = {"layers": {"b": 2, "a": 1}, "name": "café", "rate": 0.001}
CLEAN = {
    "yaml": "rate: 1e-3\nname: café\nlayers:\n  b: 2\n  a: 1\n",
    "json": '{"rate": 1e-3,\n"name": "café",\n"layers": {"b": 2, "a": 1}}\n',
    "toml": 'rate = 1e-3\nname = "café"\n[layers]\nb = 2\na = 1\n',
}
SAVED = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "tabs": lambda text: text.replace(": ", ":\t").replace(" = ", "\t=\t").replace("\n", "\t\n\t\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


def load(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path, name)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("suffix", ["yaml", "yml", "YAML", "json", "JSON", "toml"])
def test_every_spelling_gives_the_same_value_in_the_same_order(tmp_path, suffix, saved):
    text = CLEAN[suffix.lower().replace("yml", "yaml")]
    assert repr(load(tmp_path, f"net.{suffix}", SAVED[saved](text))) == repr(VALUE)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("1E5", 1e5),
        ("-2.5e3", -2500.0),
        ("-.5", -0.5),
        ("'1e-3'", "1e-3"),
        ("1e", "1e"),
        ("12", 12),
    ],
)
def test_yaml_numbers(tmp_path, text, value):
    assert repr(load(tmp_path, "n.yaml", f"x: {text}")["x"]) == repr(value)


@pytest.mark.parametrize(
    ("name", "text"), [("n.yaml", ""), ("n.yaml", "# only this\n"), ("n.json", "\n"), ("n.toml", "")]
)
def test_an_empty_config_has_no_settings(tmp_path, name, text):
    assert load(tmp_path, name, text) == {}


def test_a_yaml_merge_may_override(tmp_path):
    text = "base: &base {a: 1, b: 2}\nmid: &mid {<<: *base, b: 3}\nnet: {<<: *mid, a: 4}"
    assert load(tmp_path, "n.yaml", text)["net"] == {"a": 4, "b": 3}


LAUGHS = "a0: &a0 [1, 2]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("n.yaml", "a: 1\nb:\n  c: 1\n  c: 2", 'line 4 has the duplicate key "c"'),
        ("n.json", '{"a": 1, "a": 2}', 'the duplicate key "a"'),
        ("n.toml", "a = 1\na = 2\n", 'line 2 has the duplicate key "a"'),
        ("n.yaml", "<<<<<<< HEAD\r\na: 1\r\n=======\r\na: 2\r\n>>>>>>> b\r\n", "line 1 is a merge conflict"),
        ("n.json", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        ("n.yaml", "a:\n\tb: 1", "Indent it with spaces"),
        ("n.json", '{"a": "caf\xe9"}'.encode("latin-1"), "Save the file as UTF-8"),
        ("n.toml", 'a = "caf\xe9"'.encode("latin-1"), "Save the file as UTF-8"),
        ("n.yaml", "a: [1,\nb: }", "line 2 is not valid YAML"),
        ("n.yaml", "a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("n.yaml", "a: 1\n---\nb: 2", "single document"),
        ("n.json", '{"a": 1,\n}', "is not valid JSON"),
        ("n.yaml", "a: {1: x, 01: y}", 'duplicate key "01"'),
        ("n.yaml", "a:\n\xa0\xa0b: 2", "line 2 is indented with no-break spaces"),
        ("n.yaml", "a: !!bool x", "does not fit its tag"),
        ("n.yaml", "a: !!timestamp x", "does not fit its tag"),
        ("n.yaml", "- 1", "must map names to values"),
        ("n.yaml", "on: 1", "put it in quotes"),
        ("n.yaml", "a: caf\xe9".encode("latin-1"), "Save the file as UTF-8"),
        ("n.ini", "a = 1", "must end in one of .yaml"),
        ("n.yaml", "a: &a [*a]", "100 levels"),
        pytest.param("n.yaml", "a: " + "[" * 100_000, "100 levels", id="deep yaml"),
        pytest.param("n.json", '{"a":' + "[" * 100_000, "100 levels", id="very deep json"),
        pytest.param("n.json", '{"a":' + "[" * 101 + "]" * 101 + "}", "100 levels", id="deep json"),
        pytest.param("n.yaml", LAUGHS, "1,000,000 values", id="aliases"),
        pytest.param("n.json", '{"a": [' + "0," * 1_000_000 + "0]}", "1,000,000 values", id="values"),
        pytest.param("n.yaml", "#" * (17 << 20), "16 MiB", id="size"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(tmp_path, name, content, words):
    with pytest.raises(UsageError) as caught:
        load(tmp_path, name, content)
    assert str(caught.value).startswith(f"{name}: ")
    assert words in str(caught.value)


@pytest.mark.parametrize("between", ["\t", " \t# why", "\t\n\t# why\n\t"])
def test_a_tab_may_start_a_comment_or_an_empty_line_and_stays_in_a_block(tmp_path, between):
    (path := tmp_path / "n.yaml").write_text(f"a: 'x'\n{between}\nb: 1\n{between}\nc: |\n  p\n  \t# q\n")
    assert load_config(path, "n.yaml") == {"a": "x", "b": 1, "c": "p\n\t# q\n"}


def test_a_tab_is_found_after_a_line_break_that_only_yaml_counts(tmp_path):
    (path := tmp_path / "n.yaml").write_text('a: "x\u2028y"\n\t# c\nb: 1\n', encoding="utf-8")
    assert load_config(path, "n.yaml") == {"a": "x\u2028y", "b": 1}
