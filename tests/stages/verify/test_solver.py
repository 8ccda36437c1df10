"""The solver agrees with trying every size."""

from itertools import product

import pytest
import sympy

from modelmake.stages.torch.signature import Dynamic
from modelmake.stages.torch.tracing.guards import Guard, breaking_point

B, N = sympy.symbols("b n", integer=True, nonnegative=True)
CONDITIONS = [
    B > N,
    N > 20,
    sympy.Eq(B, N),
    sympy.Eq(B * N, 391),
    sympy.Eq(N % 7, B),
    sympy.floor(N / B) >= 9,
    sympy.Abs(B - 2 * N) <= 3,
    sympy.Or(B**2 < N, sympy.Min(B, N) > 27),
    sympy.Eq(sympy.sign(B - 29), 1),
]
RANGES = dict.fromkeys("bn", Dynamic(low=1, high=30))


@pytest.mark.parametrize("wanted", CONDITIONS, ids=str)
def test_a_point_is_found_if_and_only_if_there_is_one(wanted):
    points = [{"b": b, "n": n} for b, n in product(range(1, 31), repeat=2)]
    guard = Guard(~wanted, None, is_branch=True)
    breaking = [point for point in points if not guard.holds(point)]
    for condition in CONDITIONS:
        earlier = Guard(condition, None, is_branch=True)
        solutions = list(filter(earlier.holds, breaking))
        assert breaking_point(guard, {"b": 2, "n": 8}, [earlier], RANGES) in (solutions or [None])


@pytest.mark.parametrize(("is_branch", "limit"), [(False, 4096), (True, 500_000)])
def test_a_far_size_is_found_where_intervals_prove_nothing(is_branch, limit):
    guard = Guard(sympy.Eq(sympy.Min(N, limit), N), None, is_branch)
    assert breaking_point(guard, {"n": 8}, [], {"n": Dynamic()}) == {"n": limit + 1}
