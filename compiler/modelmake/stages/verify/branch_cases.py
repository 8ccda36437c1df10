"""Makes up cases that take a given branch of an If, by changing the values or the sizes of another case."""

import math
from collections.abc import Iterator
from itertools import chain, combinations, islice, product

import numpy as np

from modelmake.runtime.errors import ModelError
from modelmake.runtime.tensors import Array, is_float
from modelmake.stages.verify import formulas
from modelmake.stages.verify.cases import Case, Cases
from modelmake.stages.verify.cost import Cost
from modelmake.stages.verify.formulas import Formula, call
from modelmake.stages.verify.interface import Interface
from modelmake.stages.verify.onnx_branches import Branch, Branches
from modelmake.stages.verify.sizes import MULTIPLES, Dimensions, Sizes, spelled
from modelmake.stages.verify.solver import holds, solve

_MOST_TRIES = 200
_LARGEST_MODERATE = 1 << 16
_SIZES_TO_TRY = (*range(17), *(1 << exponent for exponent in range(5, 21)))


class BranchCases:
    """Searches for inputs that take a branch, and notes why there are none for some."""

    def __init__(self, branches: Branches, cases: Cases, interface: Interface) -> None:
        self._branches = branches
        self._cases = cases
        self._interface = interface
        self._dimensions = Dimensions(interface)
        self._cost = Cost(interface)
        self._conditions = branches.size_conditions(self._dimensions.formulas())
        self.ruled_out: set[Branch] = set()
        """The branches that no sizes within the ranges take."""
        self.obstacles: dict[Branch, str] = {}
        """Why the sizes that take a branch were not run."""

    def check_conditions(self, case: Case, taken: set[Branch]) -> None:
        """Drop each formula that a real run contradicts. A model's declared shapes may be wrong."""
        for branch in taken & self._conditions.keys():
            if holds(self._conditions[branch], case.sizes) is False:
                self._conditions = {}
                self.ruled_out.clear()
                return

    def taking(self, branch: Branch, base: Case) -> Iterator[Case]:
        """Cases that take `branch`, or on which the model fails though its source does not."""
        conditions = [self._conditions[outer] for outer in branch.nesting if outer in self._conditions]
        if solve(conditions, self._dimensions.ranges(), base.sizes).is_impossible:
            self.ruled_out.add(branch)
            return
        if branch in self._conditions:
            yield from self._by_solving(branch, conditions, base)
        if branch.inputs:
            yield from self._by_values(branch, base)
        elif branch not in self.obstacles:
            yield from self._by_trying_sizes(branch, base)

    def _tried(self, branch: Branch, base: Case, feeds: dict[str, Array]) -> Iterator[Case]:
        try:
            if branch not in self._branches.taken(feeds):
                return
        except ModelError as error:
            # The fault may lie in the very branch. If the source accepts these inputs, they are compared.
            print(f"Could not tell which branches a run takes: {error}")
        if case := self._cases.altered(base, feeds):
            yield case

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
            yield from self._tried(branch, base, base.feeds | change)

    def _altered(self, name: str, array: Array, branch: Branch) -> Iterator[Array]:
        """Copies of `array`, moved to, above and below each constant. Values that still vary come first."""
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

    def _by_solving(self, branch: Branch, conditions: list[Formula], base: Case) -> Iterator[Case]:
        for sizes in self._solutions(conditions, base):
            feeds = self._cases.feeds_at(sizes, base)
            why = "which is too costly to run" if feeds is None else "at which no case could be run"
            self.obstacles.setdefault(branch, f"needs a size such as {spelled(sizes)}, {why}")
            if feeds is not None:
                yield from self._tried(branch, base, feeds)

    def _solutions(self, conditions: list[Formula], base: Case) -> Iterator[Sizes]:
        """The cheapest sizes; then multiples, for a source that refuses those."""
        found: list[Sizes] = []
        names = sorted({name for condition in conditions for name in formulas.names_in(condition)})
        groups = [[name] for name in names if name in base.sizes]
        if len(groups) > 1:
            groups.append([name for (name,) in groups])
        for step, group in [(1, []), *product(MULTIPLES[1:], groups)]:
            multiples = [call(formulas.equal, call(formulas.remainder, name, step), 0) for name in group]
            sizes = solve([*conditions, *multiples], self._dimensions.ranges(), base.sizes).sizes
            if sizes is None and not found:
                return
            if sizes is not None and sizes not in found:
                found.append(sizes)
                yield sizes

    def _by_trying_sizes(self, branch: Branch, base: Case) -> Iterator[Case]:
        """Search for sizes that take a branch whose condition has no formula.

        Small ranges are tried in full, which can rule the branch out.
        """
        ranges = self._dimensions.ranges()
        is_small = math.prod(high - low + 1 for low, high in ranges.values()) <= _MOST_TRIES
        if is_small:
            every = product(*(range(low, high + 1) for low, high in ranges.values()))
            candidates = (dict(zip(ranges, sizes, strict=True)) for sizes in every)
        else:
            candidates = (sizes for sizes in islice(self._guesses(branch, base), _MOST_TRIES))
        is_ruled_out = is_small and not any(outer.inputs for outer in branch.nesting)
        for sizes in candidates:
            if (feeds := self._cases.feeds_at(sizes, base)) is None:
                is_ruled_out = False
                continue
            for case in self._tried(branch, base, feeds):
                is_ruled_out = False
                yield case
        if is_ruled_out:
            self.ruled_out.add(branch)

    def _guesses(self, branch: Branch, base: Case) -> Iterator[Sizes]:
        """Each dimension at the condition's constants, at small sizes and at powers of 2; then pairs."""
        near = list(dict.fromkeys(int(n) + step for n in branch.constants if n > 1 for step in (0, 1, -1)))
        at_constants = (base.sizes | {name: size} for name in base.sizes for size in near)
        at_others = (base.sizes | {name: size} for size in _SIZES_TO_TRY for name in base.sizes)
        in_pairs = (
            base.sizes | dict(zip(names, sizes, strict=True))
            for names in combinations(base.sizes, 2)
            for sizes in product(near, repeat=2)
        )
        return chain(at_constants, filter(self._cost.is_cheap, at_others), in_pairs)
