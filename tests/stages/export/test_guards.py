"""A branch on sizes that the trace froze is found, wherever in the ranges it lies."""

import pytest

BRANCHES = {
    "nested": ("b > 8 and n > 512", "b=9, n=513"),
    "both": ("all([b > 8, n > 512])", "b=9, n=513"),
    "product": ("b * n > 65536", ""),
    "far": ("n > 10000", "n=10001"),
    "window": ("3 * n > 30000 and n < 10005", "n=10001"),
    "equal": ("b * 7 == 700", "b=100"),
    "remainder": ("n % 37 == 36", "n=36"),
    "above": ("b > n and n > 100", "b=102, n=101"),
    "square": ("b == n and n > 100", "b=101, n=101"),
    "ratio": ("b > 50 * n and n > 20", "b=1051, n=21"),
    "factors": ("b * n == 7007 and b > 5", "b=77, n=91"),
    "single-long": ("b == 1 and n > 5000", "b=1, n=5001"),
    "single-exact": ("b == 1 and n == 128", "b=1, n=128"),
    "single-window": ("b < 2 and 100 < n < 120", "b=1, n=101"),
    "single-column": ("n == 1 and b == 77", "b=77, n=1"),
}
MODEL = """
    import torch

    class Net(torch.nn.Module):
        def __init__(self, condition):
            super().__init__()
            self.condition = condition

        def forward(self, x):
            return x * 2 if {}[self.condition](*x.shape) else x + 1

    class Bounded(torch.nn.Module):
        def forward(self, x):
            if x.shape[1] > 10_000_000:
                raise ValueError("too long")
            return x + 1

    class Sum(torch.nn.Module):
        def forward(self, x):
            return x.sum(1)
"""


@pytest.mark.slow
def test_frozen_branches_fail_and_one_too_costly_to_run_is_inconclusive(project):
    conditions = {name: text for name, (text, _) in BRANCHES.items()} | {"huge": "n > 3_000_000_000"}
    table = ", ".join(f'"{name}": lambda b, n: {text}' for name, text in conditions.items())
    project.write("models.py", MODEL.replace("{}", f"{{{table}}}"))
    project.rules(f"""
        x = {{"x": "float32[b,n]"}}
        for name in {list(conditions)}:
            export(name, model="models.py:Net", config={{"condition": name}}, inputs=x)
        short = {{"n": (1, 10000)}}
        export("in-range", model="models.py:Net", config={{"condition": "far"}}, inputs=x, ranges=short)
        export("bounded", model="models.py:Bounded", inputs=x)
        export("half", model="models.py:Sum", inputs={{"x": "float16[b,n]"}})
    """)
    targets = project.attempt(keep_going=True).targets
    for name, (_, size) in BRANCHES.items():
        assert f"the check made up the size {size}" in targets[name]["error"]
    assert [targets[name]["verification"]["status"] for name in ("in-range", "bounded", "half")] == [
        "passed"
    ] * 3
    assert targets["huge"]["verification"]["status"] == "inconclusive"
    assert "n=3000000001 is too costly" in targets["huge"]["warnings"][0]
    assert "inconclusive" in project.failure("huge", require_verified=True)
