"""A build's result in the forms that CI systems show: JUnit XML, and a Markdown summary for GitHub."""

import re
from html import escape
from pathlib import Path
from xml.etree import ElementTree

from modelmake.cli import terminal
from modelmake.cli.display import checked, counted, measured
from modelmake.core.base.text import printable
from modelmake.core.base.units import spell_size
from modelmake.core.graph.results import BuildResult, TargetResult
from modelmake.workspace.projects import project_of

# GitHub drops a step's whole summary if it is over 1 MiB.
_MOST_ROWS = 200
_MOST_ERRORS = 20
_MOST_WARNINGS = 50
_LONGEST_TEXT = 4000
_LONGEST_WARNING = 1000
_ORDER = ("failed", "skipped", "stale", "built", "restored", "fresh")


def write_junit(result: BuildResult, path: Path) -> None:
    """A test case for each target, and one more for an error that stopped the whole build."""
    suite = ElementTree.Element("testsuite", name="modelmake")
    for target in result.targets.values():
        group = f"modelmake/{project_of(target.name)}".removesuffix("/.").replace("/", ".")
        case = _element(suite, "testcase", name=target.name, classname=group, time=f"{target.seconds:.3f}")
        if figures := {gate["name"]: gate["value"] for gate in target.gates if gate["value"] is not None}:
            properties = _element(case, "properties")
            for name, value in figures.items():
                _element(properties, "property", name=name, value=str(value))
        if target.error:
            _element(case, "failure", target.error, message=target.error.partition("\n")[0])
        elif target.status in ("skipped", "stale"):
            _element(case, "skipped", message=target.reason or "not tried after a failure")
        else:
            said = "; ".join(filter(None, [target.status, target.reason, checked(target)]))
            _element(case, "system-out", "\n".join([said, *(gate["summary"] for gate in target.gates)]))
        if target.warnings:
            _element(case, "system-err", "\n".join(terminal.labelled("warning", w) for w in target.warnings))
    if result.error:
        case = _element(suite, "testcase", name="(the build)", classname="modelmake", time="0.000")
        _element(case, "error", result.error, message=result.error.partition("\n")[0])
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    totals = {name: str(len(list(suite.iter(tag)))) for name, tag in tags.items()}
    suite.attrib.update(totals, time=f"{sum(target.seconds for target in result.targets.values()):.3f}")
    document = ElementTree.Element("testsuites", suite.attrib)
    document.append(suite)
    ElementTree.indent(document)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(ElementTree.tostring(document, "utf-8", xml_declaration=True) + b"\n")


def append_summary(result: BuildResult, path: Path) -> None:
    targets = sorted(result.targets.values(), key=lambda target: _ORDER.index(target.status))
    tally = counted(targets)
    if warnings := result.warnings:
        tally += f"; {len(warnings)} warning{'s' if len(warnings) > 1 else ''}"
    lines = ["", f"### modelmake: {'passed' if result.ok else 'failed'} ({tally})", ""]
    if targets:
        is_gated = any(target.gates for target in targets)
        lines += [
            "| target | status | why | time | size | verification |" + " metrics |" * is_gated,
            "|---|---|---|--:|--:|---|" + "---|" * is_gated,
        ]
        lines += [*(_row(target, is_gated) for target in targets[:_MOST_ROWS]), ""]
    if len(targets) > _MOST_ROWS:
        lines += [f"And {len(targets) - _MOST_ROWS} more targets.", ""]
    if warnings:
        lines += [*(f"- warning: {_cell(text, _LONGEST_WARNING)}" for text in warnings[:_MOST_WARNINGS]), ""]
    if len(warnings) > _MOST_WARNINGS:
        lines += [f"And {len(warnings) - _MOST_WARNINGS} more warnings.", ""]
    errors = [error for error in (result.error, *(target.error for target in targets)) if error]
    for error in errors[:_MOST_ERRORS]:
        text = printable(error[:_LONGEST_TEXT])
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        lines += [fence, text, fence, ""]
    with open(path, "a", encoding="utf-8") as file:
        file.write("\n".join(lines))


def _element(parent: ElementTree.Element, tag: str, text: str = "", **attributes: str) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag, {name: _xml(value) for name, value in attributes.items()})
    element.text = _xml(text) or None
    return element


def _xml(text: str) -> str:
    """ElementTree writes the characters that XML forbids, and then no reader takes the file."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))


def _row(target: TargetResult, is_gated: bool) -> str:
    seconds = f"{target.seconds:.1f} s" if target.seconds else ""
    size = spell_size(target.size) if target.size else ""
    words = [_cell(target.reason or ""), seconds, size, _cell(checked(target))]
    if is_gated:
        words.append(_cell(measured(target.gates)))
    return "| " + " | ".join([f"`{target.name}`".replace("|", r"\|"), target.status, *words]) + " |"


def _cell(text: str, longest: int = 300) -> str:
    plain = escape(printable(text[:longest]).replace("\n", " "), quote=False)
    return re.sub(r"[\\|`*_~\[\]$]", r"\\\g<0>", plain)
