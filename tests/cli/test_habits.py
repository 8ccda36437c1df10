"""What people expect of any good command."""

import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import click
import pytest

from modelmake.cli import program
from modelmake.workspace import settings
from tests.cli.commands import every_command
from tests.cli.terminals import on_terminal, plain
from tests.projects import PROGRAMS, REPOSITORY
from tests.workspace.members import make_monorepo

COMMANDS = dict(every_command())
COLOUR = re.compile(r"\x1b\[(\d+;)*(3|4|9)\d[;m]")


@pytest.fixture
def project(project):
    return make_monorepo(project)


def test_every_help_has_an_example_that_the_command_accepts():
    for name, command in COMMANDS.items():
        assert "Example: " in command.get_help(click.Context(command)), name
        words = shlex.split(re.search(r"compile ([^|&)]*)", command.epilog)[1])
        assert " ".join(words).startswith(name)
        found = program
        while isinstance(found, click.Group):
            found = found.get_command(click.Context(found), words.pop(0))
        found.make_context(name, words)


def test_every_command_is_described_in_one_whole_line():
    for command in COMMANDS.values():
        assert not command.get_short_help_str(62).endswith("...") or command is program, command.name


def test_the_manual_has_every_command_option_setting_and_variable():
    manual = (REPOSITORY / "docs/commands.md").read_text()
    sources = "".join(path.read_text() for path in (REPOSITORY / "compiler").rglob("*.py"))
    names = {*settings._DEFAULTS, *re.findall(r"MODELMAKE_[A-Z_]+", sources)} - {"MODELMAKE_OFFLINE"}
    assert [name for name in names if f"`{name}`" not in manual] == []
    for name, command in COMMANDS.items():
        assert f"`{name}" in manual
        for option in (p for p in command.params if isinstance(p, click.Option)):
            assert any(re.search(rf"[`\[ ]{flag}\b", manual) for flag in option.opts), (name, option.opts)


def test_it_has_three_names_and_one_version(project):
    expected = f"modelmake, version {version('modelmake')}\n"
    assert project.compile("--version").stdout == expected
    assert project.compile("--version", program="modelmake").stdout == expected
    assert project.compile("-m", "modelmake", "--version", program=sys.executable).stdout == expected


def test_a_result_is_the_same_to_python_m(project):
    project.compile("-m", "modelmake", "build", "all", program=sys.executable)
    assert project.compile_json("all").statuses["all"] == "fresh"


@pytest.mark.parametrize("argument", ["--help", "list"])
def test_looking_around_imports_no_framework(project, argument):
    project.rules("""
        net = export("net", model="steps/copying.py:copy", inputs={"x": "float32[batch,3]"})
        engine("fast", quantize("small", optimize("lean", convert("old", merge("both", [net, net])))))
        tflite("mobile", net, shapes={"batch": 1})
    """)
    lines = project.compile(argument, PYTHONPROFILEIMPORTTIME="1").stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported
    assert imported.isdisjoint({"numpy", "onnx", "onnxruntime", "tensorflow", "torch", "transformers"})


def completed(project, *lines):
    """What bash offers at the end of each line."""
    script = ['eval "$(compile completion bash)"']
    for line in lines:
        words = shlex.split(line + "''")
        script += [
            f"COMPREPLY=() COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}",
            f'_{words[0]}_completion {words[0]}; echo "${{COMPREPLY[*]}}"',
        ]
    environment = project.environment()
    environment["PATH"] = f"{PROGRAMS}:{environment['PATH']}"
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)], cwd=project.root, env=environment, capture_output=True, text=True
    )
    assert done.stderr == ""
    return dict(zip(lines, done.stdout.splitlines(), strict=True))


@pytest.mark.slow
def test_bash_completes_target_names_even_beside_a_broken_project(project):
    project.write("services/broken/rules/main.py", "print('noise'); 1 / 0")
    offers = {
        "compile build ": "all services/speech/net services/vision/net",
        "modelmake log services/v": "services/vision/net",
        "compile -C services/vision show n": "net",
        "compile -C services/vision explain //a": "//all",
        "compile rep": "report",
        "compile -C / build ": "",
    }
    assert completed(project, *offers) == offers


def test_every_argument_that_takes_a_target_completes_it(project):
    context = click.Context(program)
    context.params["folder"] = project.root
    for name, command in COMMANDS.items():
        for argument in (p for p in command.params if p.name in ("target", "targets")):
            assert [item.value for item in argument.shell_complete(context, "al")] == ["all"], name


def test_no_color(project):
    assert COLOUR.search(on_terminal(project, "build", "all"))
    assert not COLOUR.search(on_terminal(project, "build", "all", "--force", NO_COLOR="1"))


@pytest.mark.parametrize("command", ["build", "list"])
def test_a_narrow_terminal_gets_whole_names_on_lines_that_fit(project, command):
    lines = re.split("[\r\n]", plain(on_terminal(project, command, COLUMNS="36")))
    assert max(map(len, lines)) <= 36
    assert any(re.match(r"services/speech/net +(built|custom)", line) for line in lines)


@pytest.mark.parametrize(("columns", "is_table"), [(120, True), (80, False), (40, False)])
def test_the_closing_table_breaks_no_name_inside_a_word(project, columns, is_table):
    name, data = "efficientnet-b0-width-1.25-int8-for-phones", "data/a-folder-with-a-long-name/text"
    project.write(data, "1")
    project.rules(f'custom("{name}", "steps/copying.py:copy", inputs={{"source": "{data[:-5]}"}})')
    project.build(name)
    project.write(data, "2")
    shown = plain(on_terminal(project, "build", name, COLUMNS=str(columns)))
    closing = shown[shown.rindex(name) :]
    assert closing.split()[:2] == [name, "built"]
    assert data in closing.split() or f"{data};" in closing.split()
    assert ("worst error" in shown) == is_table
    assert max(len(line) for line in re.split("[\r\n]", closing) if line != name) <= columns
