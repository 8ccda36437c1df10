"""What `compile report` tells of a build, and the page in a real browser."""

import json
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

import modelmake
from modelmake.cli.report import page
from modelmake.cli.report.data import critical_path, page_data
from modelmake.cli.report.imports import import_spans
from modelmake.core.graph.action import Action, StageArgs
from modelmake.rules.base import preload
from modelmake.workspace.last_build import Step
from modelmake.workspace.workspace import Workspace
from tests.core import warned
from tests.projects import wait_for
from tests.rules.classifiers import write_digits
from tests.servers import program
from tests.stages.onnx.small_models import dense
from tests.workspace.members import make_monorepo

HOSTILE = "</script><img src=http://127.0.0.1:1/x onerror=alert(1)><!--&amp;$style\u2028"


@pytest.fixture
def project(project):
    project.write("n.txt", "1")
    project.write("dodo.py", "from modelmake.dodo import DOIT_CONFIG, task_targets")
    project.write(
        "steps.py",
        f"""
        def copy(out, source, mark=0):
            if source.read_text() == "0":
                raise ValueError({HOSTILE!r})
            (out / "n").write_text(source.read_text())
        """,
    )
    project.rules("""
        first = custom("first", "steps.py:copy", inputs={"source": "n.txt"}, params={"mark": 1})
        custom("second", "steps.py:copy", inputs={"source": first.file("n")}, params={"mark": 2})
        custom("other", "steps.py:copy", inputs={"source": "dodo.py"})
    """)
    return project


def told(project, *patterns):
    return {target["name"]: target for target in page_data(Workspace(project.root), patterns)["targets"]}


def statuses(project):
    return {name: target["status"] for name, target in told(project).items()}


def test_it_tells_what_ran_and_when_and_what_the_cache_saved(project):
    assert set(statuses(project).values()) == {"not asked for"}
    assert not (project / "build").exists()
    built = project.build()
    (first,), (second,) = (told(project)[name]["actions"] for name in ("first", "second"))
    assert 0 < first["start"] < first["end"] <= second["start"] < second["end"]

    project.build()
    for name, target in told(project).items():
        assert (target["status"], target["lastChange"]) == ("fresh", "first build")
        (action,) = target["actions"]
        assert action["status"] == "cached"
        assert round(action["seconds"], 3) == built.targets[name]["actions"][0]["seconds"]

    project.write("n.txt", "2")
    assert told(project)["first"]["staleBecause"] == "n.txt changed"
    modelmake.build("second", project.root)
    assert statuses(project) == {"first": "built", "second": "built", "other": "not asked for"}
    assert told(project)["first"]["reason"] == "n.txt changed"
    assert list(told(project, "second")) == ["first", "second"]


def test_work_that_a_failure_prevented_is_not_counted_as_saved(project):
    project.build()
    project.write("n.txt", "0")
    project.failure(keep_going=True)
    project.attempt(dry_run=True)
    targets = told(project)
    assert statuses(project) == {"first": "failed", "second": "skipped", "other": "fresh"}
    assert "ValueError" in targets["first"]["error"]
    assert [[a["status"] for a in target["actions"]] for target in targets.values()] == [
        ["failed"],
        [],
        ["cached"],
    ]


def test_the_critical_path_is_the_longest_chain_also_through_cached_actions():
    def action(name, *sources):
        return Action("stage", "", StageArgs(sources=[source["out"] for source in sources]), name, "stage")

    start, lone = action("start"), action("lone")
    cached, quick = action("cached", start), action("quick", start)
    slow = action("slow", cached)
    end = action("end", quick, slow)
    spans = {"start": (0, 2), "lone": (0, 5), "quick": (2, 3), "slow": (5, 8), "end": (8, 9)}
    steps = {f"{name}:stage": Step(False, None, *span, 0) for name, span in spans.items()}
    assert critical_path([start, lone, cached, quick, slow, end], steps) == {start, slow, end}


@pytest.mark.slow
def test_a_build_by_doit_counts_and_its_other_commands_do_not(project):
    project.compile("second", program="doit")
    project.compile("list", "--status", program="doit")
    assert statuses(project) == {"first": "built", "second": "built", "other": "not asked for"}
    project.compile(program="doit")
    assert statuses(project) == {"first": "restored", "second": "fresh", "other": "built"}
    project.write("n.txt", "0")
    project.compile("first", program="doit", status=1)
    assert statuses(project)["first"] == "failed"


def test_an_interrupted_build_is_not_taken_for_the_one_before(project):
    project.build()
    project.edit(
        "steps.py", "    if source", "    open('started', 'w'); __import__('time').sleep(60)\n    if source"
    )
    process = project.start("build", "first")
    wait_for((project / "started").exists)
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert page_data(Workspace(project.root), [])["build"]["error"] == "interrupted"
    assert statuses(project)["first"] == "skipped"


def test_it_does_without_what_is_damaged_or_no_longer_declared(project):
    project.build()
    project.edit("rules/main.py", '"other"', '"renamed"')
    project.write("build/first/manifest.json", '{"made_by": "modelmake", "files": 3}')
    assert statuses(project) == {"first": "built", "second": "built", "renamed": "not asked for"}
    project.write("build/.modelmake/last-build-1.json", "[1, 2")
    assert page_data(Workspace(project.root), [])["build"] is None


def test_a_broken_project_does_not_stop_the_report_of_another(project, capsys):
    make_monorepo(project).write("services/speech/rules/main.py", "custom(")
    project.build("all")
    assert statuses(project) == {"services/vision/net": "built", "all": "built"}
    assert "leaves out the project services/speech" in capsys.readouterr().err


def test_the_command_replaces_only_a_report(project):
    assert project.compile("report").stdout == "wrote build/report.html\n"
    assert json.loads(project.compile("report", "--json").stdout)["path"] == "build/report.html"
    project.write("build/report.html", "mine")
    assert "in the way" in project.compile("report", status=2).stderr
    project.compile("report", "-o", "site/index.html")
    assert (project / "build/report.html").read_text() == "mine"
    assert page.is_ours(project / "site/index.html")


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield driver.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def opened(project, browser):
    """Opens the report. The test fails if the page meets an error, or asks for anything but itself."""
    tab = browser.new_page(viewport={"width": 1400, "height": 900})
    path, troubles = project / "build/report.html", []
    tab.on("pageerror", troubles.append)
    tab.on("console", lambda message: troubles.append(message.text))
    tab.on("request", lambda request: request.url == path.as_uri() or troubles.append(request.url))

    def open_report():
        project.compile("report")
        tab.goto(path.as_uri())
        return tab

    yield open_report
    tab.close()
    assert troubles == []


@pytest.mark.slow
def test_the_page_shows_a_failure_and_each_artifact_with_users_text_as_text(project, opened):
    project.write("net.onnx", dense(0).SerializeToString())
    project.write("n.txt", "0")
    project.write(
        "rules/models.py",
        f"""
        from modelmake import convert, onnx_file

        convert("old", onnx_file("net", "net.onnx", metadata={{"<b>note": {HOSTILE!r}}}), opset=13)
        """,
    )
    project.failure("second", "old", keep_going=True)
    tab = opened()
    expect(tab.locator("#outcome")).to_have_text("failed")
    assert HOSTILE.rstrip() in tab.locator("#failures pre").text_content()
    kinds = ("failed", "skipped", "built", "not-asked-for")
    nodes = [tab.locator(f".node.{kind} rect") for kind in kinds]
    assert [found.count() for found in nodes] == [1, 1, 2, 1]
    assert len({found.first.evaluate("node => getComputedStyle(node).stroke") for found in nodes}) == 4
    assert tab.locator(".edge").count() == 2
    assert tab.locator(".bar.failed").count() == 1 <= tab.locator(".bar.critical").count()

    # "net" was only a source, so its facts come from the store.
    size = f"{project.path('old').stat().st_size / 1000:.1f} kB"
    for name in ("net", "old"):
        tab.click(f'.node[data-target="{name}"]')
        shown = tab.locator("#details").text_content()
        for fact in ("float32[batch,32]", "MatMul1", "Add1", size, "max_error0.0", "whyfirst build"):
            assert fact in shown
        assert f"<b>note{HOSTILE}" in shown
    assert tab.locator("img").count() == 0

    light = tab.evaluate("getComputedStyle(document.body).backgroundColor")
    tab.emulate_media(color_scheme="dark")
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") != light
    tab.set_viewport_size({"width": 400, "height": 800})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.mark.slow
def test_the_page_shows_each_warning_once_and_with_its_targets(project, opened):
    warned.declare(project).edit("rules/main.py", '["too salty"]', f"[{HOSTILE!r}]")
    for _ in range(2):
        project.build("left", "right", "plain")
    tab = opened()
    assert tab.locator("#warnings li").all_text_contents() == [f"base: {HOSTILE}"]
    # "base" was only a source, so it has no manifest.
    for name, text in (("base", HOSTILE), ("left", f"base: {HOSTILE}")):
        tab.click(f'.node[data-target="{name}"]')
        assert tab.locator("#details li").all_text_contents() == [text]
    tab.fill("#search", "warning")
    expect(tab.locator("tbody tr")).to_have_count(3)
    assert tab.locator("img").count() == 0


@pytest.mark.slow
def test_the_page_plots_a_family_and_shows_the_time_of_imports(project, opened):
    write_digits(project)
    project.rules("""
        gates = [Metric("accuracy", "held-out.npz", max_drop=0.1)]
        net = onnx_file("net", "net.onnx")
        quantize("small", net, gates=[*gates, Latency(min_speedup=0.01)])
        quantize("half", net, mode="fp16", gates=gates)
    """)
    targets = project.compile_json().targets
    tab = opened()
    expect(tab.locator("#plots figcaption")).to_have_text("net accuracy on held-out.npz")
    places = {
        name: float(tab.locator(f'.point[data-target="{name}"] circle').get_attribute("cx"))
        for name in targets
    }
    assert sorted(places, key=places.get) == sorted(targets, key=lambda name: targets[name]["size"])
    tab.check('[name="cost"][value="latency"]')
    expect(tab.locator(".point text")).to_have_text(["net", "small"])
    tab.click('.point[data-target="small"] circle')
    assert f"accuracy{targets['small']['metrics']['accuracy']:.6g}" in tab.locator("#details").text_content()
    assert "onnx" in " ".join(bar.get_attribute("title") for bar in tab.locator(".bar.import").all())


def test_an_import_is_shown_from_where_the_one_that_it_waited_for_ends():
    spans = import_spans([(preload.TORCH, 0.1, 4.0), (preload.NUMPY, 0.1, 0.5), (preload.CUSTOM, 0.0, 0.2)])
    assert [tuple(span.values()) for span in spans] == [
        *(("modelmake", 0.0, 0.2), ("numpy", 0.1, 0.5), ("onnx, torch", 0.5, 4.0))
    ]


@pytest.mark.slow
def test_among_a_thousand_targets_one_can_be_found_and_linked_to(project, opened):
    project.rules("""
        hub = custom("hub", "steps.py:copy", inputs={"source": "n.txt"})
        for n in range(999):
            last = custom(f"t{n}", "steps.py:copy", inputs={"source": (last if n % 3 else hub).file("n")},
                          params={"mark": n + 1})
    """)
    project.build("t?", "t[1-4]?")
    tab = opened()
    places = tab.locator(".node").evaluate_all("nodes => nodes.map(node => node.getAttribute('transform'))")
    assert len(set(places)) == tab.locator("tbody tr").count() == 1000
    assert tab.locator("#graph").evaluate("graph => graph.scrollWidth <= graph.clientWidth")
    assert tab.locator(".track").count() < tab.locator(".bar").count() == 51

    tab.click('[data-status="built"]')
    expect(tab.locator("tbody tr")).to_have_count(51)
    tab.fill("#search", "T44")
    expect(tab.locator(".node .name")).to_have_text(["t44"])
    tab.click("tbody tr")
    tab.reload()
    expect(tab.locator("#details h2")).to_have_text("t44")
    tab.check("#focus")
    expect(tab.locator(".node .name")).to_have_text(["hub", "t42", "t43", "t44"])
