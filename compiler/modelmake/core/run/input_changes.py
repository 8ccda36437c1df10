"""Detects inputs and reads that changed while an action ran. Its result is then thrown away."""

from functools import partial
from typing import NamedTuple

from modelmake.core.base.stamps import is_same_stamp
from modelmake.core.graph.action import Action
from modelmake.core.inputs.keys import InputValues
from modelmake.core.inputs.reads import parse_read
from modelmake.core.inputs.reads.code import PythonRead, module_reads
from modelmake.core.inputs.reads.files import FileRead
from modelmake.core.inputs.resolver import InputResolver
from modelmake.core.store.records import ReadSet
from modelmake.core.tracking.reported_reads import ReportedReads


class AfterRun(NamedTuple):
    """An action's inputs and reads, observed after it has ended."""

    changed: list[str]
    """The names of what changed while it ran."""
    read_set: ReadSet
    """Its reads, with the values to record."""
    observed: ReadSet
    """The present values of its reads, less those of what it wrote itself."""


def changed_inputs(action: Action, inputs: InputValues, now: InputResolver) -> list[str]:
    """The names of the declared inputs that no longer have the values in `inputs`."""
    current = now.inputs(action)
    compared = {where: value for where, value in (current | inputs).items() if value.kind != "pin"}
    return [v.name or where for where, v in compared.items() if current.get(where) != inputs.get(where)]


def after_run(
    action: Action, inputs: InputValues, before: InputResolver, reported: ReportedReads
) -> AfterRun:
    """Look at everything again when an action has ended. `before` resolved `inputs` as it started."""
    now = before.renewed()
    changed, stamps = changed_inputs(action, inputs, now), now.snapshot.stamps
    # A file that was changed and changed back has the same hash, but not the same stamp.
    is_same = partial(is_same_stamp, touched=reported.touched)
    changed += [name for name, old in before.snapshot.stamps.items() if not is_same(old, stamps.get(name))]
    if now.snapshot.packages.folders != before.snapshot.packages.folders:
        changed.append("the set of installed packages")

    # A stage's contract stands for the libraries that it uses too, so a download outlives a new numpy.
    uses_packages = action.args.contract is None or reported.ran_user_code
    imported = module_reads(reported.modules if uses_packages else (), now.snapshot)
    reads = {PythonRead.of(), *reported.values, *imported}
    read_set = now.read_set(action, dict.fromkeys(sorted(reads), ""))
    for read in map(parse_read, read_set):
        seen, stamp = reported.values.get(read), stamps.get(read.name)
        if read in reported.self_changed and seen is not None:
            # Who wrote the file cannot be told, nor what the action read after that. So no build may hit it.
            is_unsure = isinstance(read, FileRead) and read_set[read] != seen
            read_set[read] = "written meanwhile" if is_unsure else seen
        elif seen not in (None, read_set[read]) or not is_same(reported.stamps.get(read, stamp), stamp):
            changed.append(read.name)
    steady = read_set.keys() - reported.self_changed
    return AfterRun(changed, read_set, {r: value for r, value in now.snapshot.values.items() if r in steady})
