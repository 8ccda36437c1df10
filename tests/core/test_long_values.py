"""Long values and long lists are cut so that what matters still shows."""

import pytest

from modelmake.core.base.long_lists import with_short_lists

CACHE = [f"past.{n}.{part}: float32[b, 3,s]" for n in range(30) for part in ("key", "value")]


def test_explain_shows_where_two_long_values_differ(project):
    project.write("step.py", "def run(out, **params): (out / 'a').write_text('a')")
    rows = [{"name": f"input_{n}", "dims": ["batch", 3, 224]} for n in range(5)]
    text = "a long text that goes on " * 4

    def reason(**params):
        project.rules(f"custom('a', 'step.py:run', params={params})")
        return project.build().reason("a", "custom")

    reason(rows=rows, text=f"{text}so")
    rows[3]["dims"][2] = 256
    assert reason(rows=rows, text=f"{text}so") == "params.rows[3].dims ['batch', 3, 224] → ['batch', 3, 256]"
    assert reason(rows=[7, *rows], text=f"{text}so") == "params.rows[0] (not set) → 7"
    assert reason(rows=[*rows, 7], text=f"{text}so") == "the order of params.rows changed"
    assert reason(rows=[*rows, 7], text=f"{text}on") == (
        "params.text …g text that goes on so' → …g text that goes on on'"
    )


def test_an_error_shows_one_of_each_kind_in_a_long_list_and_the_log_has_all(project):
    listed = ", ".join(["ids: int64[b,s]", *CACHE, "mask: bool[b]"])
    project.write("step.py", f"def run(out): raise ValueError('it fails on {listed}. Then, stop.')")
    project.rules("custom('a', 'step.py:run')")
    assert (
        "it fails on ids: int64[b,s], past.0.key: float32[b, 3,s], past.0.value: float32[b, 3,s], "
        "… 58 more …, mask: bool[b]. Then, stop.\n"
    ) in project.failure()
    assert listed in project.compile("log", "a").stdout


@pytest.mark.parametrize("text", [", ".join(CACHE[:16]), "One, two. " * 30, "a, b\n" * 30])
def test_short_lists_and_prose_stay_whole(text):
    assert with_short_lists(text) == text
