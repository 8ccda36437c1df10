"""The stages of a cheap model that has a check, for the property test."""

import subprocess

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle

RULE = """
from modelmake.core.graph.action import Action, Extracted, StageArgs
from modelmake.rules.base.rule import Artifact, Rule, RuleOptions

def checked(name, source):
    rule = Rule(checked, name, {}, RuleOptions)

    def action(kind, **args):
        rule.actions.append(Action(kind, f"tests.core.checked:{kind}", StageArgs(**args), name, kind))
        return rule.actions[-1]

    def plan():
        files = action("copy", number=Extracted(rule.artifact(source).files, "n"))["files"]
        report = action("check", number=Extracted(files, "n"))["report"]
        return Artifact(files, {"full": report, "quick": report}, is_model=True)

    return rule.declare(plan)
"""


def copy(job, args):
    return {"files": Bundle({"n": job.store.put_file(args.number)})}


def check(job, args):
    """Refuses the number that a subprocess reads from a file."""
    if args.number.read_text() == subprocess.getoutput("cat forbidden"):
        raise StageError("the number is forbidden")
    return {"report": Bundle(data={"level": "full", "status": "passed", "summary": "allowed"})}
