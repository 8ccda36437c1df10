"""Branch coverage: which branches of a model's If nodes have been compared, and cases for the others."""

from collections.abc import Iterator
from itertools import chain, islice

from modelmake.runtime.errors import ModelError
from modelmake.stages.verify.branch_cases import BranchCases
from modelmake.stages.verify.cases import Case, Cases
from modelmake.stages.verify.interface import Interface
from modelmake.stages.verify.onnx_branches import Branch, Branches
from modelmake.stages.verify.sizes import spelled

_MOST_CASES = 4


class Coverage:
    """The branches that the cases of one check have taken, and those whose values were compared."""

    def __init__(self, branches: Branches, cases: Cases, interface: Interface) -> None:
        self._branches = branches
        self._search = BranchCases(branches, cases, interface)
        self._taken: dict[Branch, Case] = {}
        """For each branch, the first case that took it."""
        self._compared: set[Branch] = set()
        self._fault: ModelError | None = None

    def note(self, case: Case, *, is_compared: bool) -> None:
        """Record the branches that `case` takes. `is_compared` says that its values were judged."""
        if len(self._compared) == len(self._branches.all):
            return
        taken = self._taken_by(case)
        self._search.check_conditions(case, taken)
        for branch in taken:
            self._taken.setdefault(branch, case)
        if is_compared:
            self._compared |= taken

    def reaching(self, base: Case) -> Iterator[Case]:
        """Cases for the branches that none has taken. Call `note` on each before asking for the next."""
        for branch in self._branches.all:
            if branch in self._taken or (branch.parent and branch.parent not in self._taken):
                continue
            start = self._taken[branch.parent] if branch.parent else base
            for case in islice(self._search.taking(branch, start), _MOST_CASES):
                yield case
                if branch in self._taken:
                    break

    def uncompared(self) -> list[Branch]:
        """The branches that were taken, but only by cases whose values were not judged."""
        return [b for b in self._branches.all if b in self._taken and b not in self._compared]

    def made_from(self, samples: list[Case], branch: Branch) -> list[Case]:
        """Cases that take `branch`, at most one made from each of `samples`."""
        found: list[Case] = []
        for start in self.made_from(samples, branch.parent) if branch.parent else samples:
            cases = chain([start], islice(self._search.taking(branch, start), _MOST_CASES))
            found += islice((case for case in cases if branch in self._taken_by(case)), 1)
        return found

    def mark_compared(self, branch: Branch) -> None:
        self._compared.add(branch)

    def doubts(self) -> Iterator[str]:
        """The reason for each branch that was not compared, with its remedy."""
        for branch in self._branches.all:
            if branch in self._compared or (branch.parent and branch.parent not in self._compared):
                continue
            if branch in self._taken or branch not in self._search.ruled_out:
                yield self._reason(branch)

    def _reason(self, branch: Branch) -> str:
        if self._fault and branch not in self._taken:
            return f"it is not known whether a case took {branch.label}: {str(self._fault).splitlines()[0]}"
        if branch.inputs:
            inputs = " and ".join(f'"{name}"' for name in sorted(branch.inputs))
            return f"no case compared {branch.label}; give `samples` whose {inputs} take it"
        remedy = "give `samples` of a size that takes it, or rule it out with `ranges`"
        if branch in self._taken:
            return f"no sample took {branch.label}, as {spelled(self._taken[branch].sizes)} does; {remedy}"
        if branch in self._search.obstacles:
            return f"{branch.label} {self._search.obstacles[branch]}; {remedy}"
        return f"no size was found that takes {branch.label}; {remedy}"

    def _taken_by(self, case: Case) -> set[Branch]:
        try:
            return self._branches.taken(case.feeds)
        except ModelError as error:
            self._fault = self._fault or error
            return set()
