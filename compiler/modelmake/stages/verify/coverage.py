"""Follows which branches of a model the cases have taken, and looks for inputs that take the others."""

from collections.abc import Iterator
from itertools import combinations, islice, product

import numpy as np

from modelmake.runtime.model import Array, is_float
from modelmake.stages.verify.cases import Case, Cases
from modelmake.stages.verify.onnx_branches import Branch, Branches
from modelmake.stages.verify.subject import Interface

_MOST_TRIES = 200
# An exporter compares a size or a rank with a small number where it could not infer it.
_SMALL_SIZE = 8
_LARGEST_MODERATE = 1 << 16


class Coverage:
    def __init__(self, branches: Branches, cases: Cases, interface: Interface) -> None:
        self._branches = branches
        self._cases = cases
        self._interface = interface
        self._taken: dict[Branch, Case] = {}
        """For each branch, a case that took it."""
        self._compared: set[Branch] = set()

    def note(self, case: Case, *, is_compared: bool) -> None:
        """Take note of a case that has run. A branch on sizes alone needs no values to be compared."""
        if len(self._compared) < len(self._branches.all):
            for branch in self._branches.taken(case.feeds):
                self._taken.setdefault(branch, case)
                if is_compared or not branch.inputs:
                    self._compared.add(branch)

    def reaching(self, base: Case) -> Iterator[Case]:
        """Cases that take the branches which none has yet. Each is to be noted before the next is made."""
        for branch in self._branches.all:
            if branch not in self._compared and (branch.parent is None or branch.parent in self._taken):
                start = self._taken[branch.parent] if branch.parent else base
                cases = self._by_values(branch, start) if branch.inputs else self._by_sizes(branch, start)
                yield from islice(cases, 1)

    def doubts(self) -> Iterator[str]:
        for branch in self._branches.all:
            if branch in self._compared or (branch.parent and branch.parent not in self._compared):
                continue
            if branch.inputs:
                inputs = " and ".join(f'"{name}"' for name in sorted(branch.inputs))
                yield f"no case compared {branch.label}; give `samples` whose {inputs} take it"
            elif max(branch.constants, default=0) > _SMALL_SIZE and self._has_unbounded_size():
                yield f"no size took {branch.label}; give `samples` of a size that does, or `ranges`"

    def _has_unbounded_size(self) -> bool:
        """If not, the upper bounds have run, and a branch that they did not take is out of range."""
        declared = self._interface.dimensions
        return any(name not in declared or declared[name].high is None for name in self._cases.sizes)

    def _by_values(self, branch: Branch, base: Case) -> Iterator[Case]:
        choices = {
            name: list(self._altered(name, base.feeds[name], branch)) for name in sorted(branch.inputs)
        }
        groups = (names for count in (1, 2, 3) for names in combinations(choices, count))
        changes = (
            dict(zip(names, arrays, strict=True))
            for names in groups
            for arrays in product(*(choices[name] for name in names))
        )
        for change in islice(changes, _MOST_TRIES):
            feeds = base.feeds | change
            if branch in self._branches.taken(feeds) and (case := self._cases.altered(base, feeds)):
                yield case

    def _altered(self, name: str, array: Array, branch: Branch) -> Iterator[Array]:
        """`array` moved to, above and below each constant. Values that still vary come first."""
        if array.dtype == bool:
            yield from (np.full_like(array, flag) for flag in (True, False))
        if array.dtype.kind not in "iu" and not is_float(array.dtype):
            return
        values = array.astype(np.float64)
        is_moderate = name in self._interface.moderate_inputs
        for number in dict.fromkeys([*branch.constants, 0]):
            if is_moderate and abs(number) > _LARGEST_MODERATE:
                continue
            beyond = np.abs(values) + 1 + abs(number) / 100
            near = [number + beyond, number - beyond] if is_float(array.dtype) else []
            steps = [np.full(array.shape, number + step, np.float64) for step in (0, 1, -1)]
            # A condition on a sum or a norm is met by smaller or larger values.
            scaled = [values * factor for factor in (1e-4, 1e4) if near and not is_moderate]
            for other in (*near, *steps, *scaled):
                with np.errstate(invalid="ignore", over="ignore"):
                    yield np.asarray(other).astype(array.dtype)

    def _by_sizes(self, branch: Branch, base: Case) -> Iterator[Case]:
        near = dict.fromkeys(int(n) + step for n in branch.constants if n > 1 for step in (0, 1, -1))
        groups = (names for count in (1, 2) for names in combinations(base.sizes, count))
        changes = (
            dict(zip(names, sizes, strict=True))
            for names in groups
            for sizes in product(near, repeat=len(names))
        )
        for change in islice(changes, _MOST_TRIES):
            feeds = self._cases.feeds_at(base.sizes | change, base)
            if feeds and branch in self._branches.taken(feeds) and (case := self._cases.altered(base, feeds)):
                yield case
