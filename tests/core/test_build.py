"""Only what changed runs, and nothing runs twice."""

import shutil

import pytest

import modelmake


@pytest.fixture
def chain(project):
    project.write("data/text.txt", "abc")
    project.write(
        "tools/steps.py",
        """
        def count(out, text):
            (out / "n").write_text(str(len(text.read_text())))
            (out / "copy").write_text(text.read_text())

        def scale(out, n, by):
            (out / "n").write_text(str(int(n.read_text()) * by))
        """,
    )
    project.rules("""
        count = custom("count", "tools/steps.py:count", inputs={"text": "data/text.txt"})
        custom("scaled", "tools/steps.py:scale", inputs={"n": count.file("n")}, params={"by": 2})
    """)
    project.build()
    return project


def test_a_second_build_does_nothing(chain):
    before = chain.path("scaled", "n").stat()
    report = chain.build()
    assert report.statuses == {"count": "fresh", "scaled": "fresh"}
    assert report.targets["scaled"]["actions"] == [
        {"kind": "custom", "status": "cached", "reason": None, "seconds": 0.0}
    ]
    assert chain.path("scaled", "n").stat().st_mtime_ns == before.st_mtime_ns


def test_a_rerun_that_gives_the_same_file_stops_there(chain):
    chain.write("data/text.txt", "xyz")
    assert chain.build().statuses == {"count": "built", "scaled": "fresh"}


def test_a_change_passes_its_cause_down(chain):
    chain.write("data/text.txt", "abcd")
    assert chain.build().reason("scaled", "custom") == "data/text.txt changed"
    assert chain.path("scaled", "n").read_text() == "8"


def test_a_changed_parameter_is_named(chain):
    chain.edit("rules/main.py", '"by": 2', '"by": 3')
    report = chain.build()
    assert report.ran() == ["scaled:custom"]
    assert report.reason("scaled", "custom") == "params.by 2 → 3"


def test_a_revert_a_deletion_and_a_clone_are_restored(chain):
    first = chain.output("scaled")
    chain.write("data/text.txt", "abcd")
    chain.build()
    chain.write("data/text.txt", "abc")
    reports = [chain.build()]
    shutil.rmtree(chain / "build")
    reports += [chain.build(), chain.clone(share_store=True).build()]
    for report in reports:
        assert (report.statuses, report.ran()) == ({"count": "restored", "scaled": "restored"}, [])
    assert chain.output("scaled") == first == chain.clean_build().output("scaled")


def test_a_renamed_target_runs_nothing(chain):
    chain.edit("rules/main.py", '"count", "tools', '"tally", "tools')
    report = chain.build()
    assert report.ran() == []
    assert report.statuses["tally"] == "restored"


def test_only_what_is_asked_for_is_written(chain):
    shutil.rmtree(chain / "build")
    report = chain.build("scaled")
    assert report.statuses == {"count": "fresh", "scaled": "restored"}
    assert [target["path"] for target in report.targets.values()] == [None, "build/scaled"]
    assert not (chain / "build/count").exists()


def test_force_reruns_only_the_targets_named(chain):
    report = chain.build("scaled", force=True)
    assert report.ran() == ["scaled:custom"]
    assert report.reason("scaled", "custom") == "--force"


def test_a_dry_run_changes_nothing_and_keeps_the_reason_for_the_build(chain):
    chain.write("data/text.txt", "abcd")
    stored = sorted(chain.store.rglob("*"))
    report = chain.build(dry_run=True)
    assert report.statuses == {"count": "stale", "scaled": "stale"}
    assert report.reason("count", "custom") == "data/text.txt changed"
    assert (sorted(chain.store.rglob("*")), chain.path("scaled", "n").read_text()) == (stored, "6")
    assert chain.build().reason("count", "custom") == "data/text.txt changed"


def test_a_failure_keeps_the_old_output_is_not_cached_and_skips_what_follows(chain):
    good = chain.output("count")
    chain.edit("tools/steps.py", "str(len(text.read_text()))", "str(1 / 0)")
    for _ in range(2):
        report = chain.attempt()
        assert report.statuses == {"count": "failed", "scaled": "skipped"}
        assert report.targets["count"]["actions"][0]["status"] == "failed"
    assert report.error.startswith('custom "count" (rules/main.py:2): ZeroDivisionError: division by zero\n')
    assert "tools/steps.py:2 in count" in report.error
    assert chain.output("count") == good


def test_keep_going_builds_the_rest(project):
    project.write("x.py", "def bad(out): raise ValueError\ndef good(out, **_): (out / 'f').touch()")
    project.rules("""
        bad = custom("bad", "x.py:bad")
        custom("after", "x.py:good", inputs={"source": bad})
        first = custom("first", "x.py:good", params={"n": 1})
        custom("second", "x.py:good", inputs={"source": first})
    """)
    statuses = project.attempt(keep_going=True, jobs=1).statuses
    assert statuses == {"bad": "failed", "after": "skipped", "first": "built", "second": "built"}


def test_two_targets_with_the_same_action_run_it_once(project):
    project.write("x.py", "def make(out): open('runs', 'a').write('x'); (out / 'f').touch()")
    project.rules('custom("a", "x.py:make"); custom("b", "x.py:make")')
    assert sorted(project.build().statuses.values()) == ["built", "restored"]
    assert (project / "runs").read_text() == "x"


def test_a_long_chain_declared_backwards_needs_no_deep_recursion(project):
    project.write("x.py", "def make(out, **_): (out / 'f').touch()")
    project.rules("""
        for n in range(1500):
            custom(f"t{n}", "x.py:make", inputs={"source": f"//t{n + 1}"})
        custom("t1500", "x.py:make")
        custom("top", "x.py:make", inputs={"chain": "//t0"})
    """)
    assert len(project.build("top").targets) == 1502


def test_the_python_interface_returns_typed_results(chain):
    chain.write("data/text.txt", "abcd")
    result = modelmake.build(["scaled"], workspace=chain.root)
    scaled = result.targets["scaled"]
    assert (result.ok, scaled.status, scaled.path) == (True, "built", chain / "build/scaled")
    assert [(action.kind, action.status) for action in scaled.actions] == [("custom", "ran")]
    with pytest.raises(modelmake.UsageError, match='Did you mean "scaled"'):
        modelmake.build("scale", workspace=chain.root)


def test_a_folder_that_modelmake_did_not_make_is_never_replaced(chain):
    shutil.rmtree(chain / "build/count")
    chain.write("build/count/thesis.txt", "mine")
    assert "build/count is in the way" in chain.failure()
    chain.compile("clean")
    assert chain.output("count") == {"thesis.txt": b"mine"}
    assert not (chain / "build/scaled").exists()


def test_an_output_is_a_copy_so_editing_it_cannot_harm_the_store(chain):
    with chain.path("scaled", "n").open("r+") as file:
        file.write("7")
    assert chain.build().statuses["scaled"] == "restored"
    assert chain.path("scaled", "n").read_text() == "6"


@pytest.mark.parametrize("program", ["compile", "doit"])
def test_a_target_may_be_named_like_an_action_of_another(project, program):
    project.write("steps.py", "def make(out, n): (out / 'n').write_text(n)")
    project.write("dodo.py", "from modelmake.dodo import DOIT_CONFIG, task_targets")
    project.rules("for name in ('a', 'a.custom'): custom(name, 'steps.py:make', params={'n': name})")
    project.compile(*(["build"] if program == "compile" else []), program=program)
    assert [project.path(name, "n").read_text() for name in ("a", "a.custom")] == ["a", "a.custom"]
