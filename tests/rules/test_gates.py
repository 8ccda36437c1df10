"""Gates through whole builds: what they stop, what they keep, and what they measure again."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from sklearn.metrics import accuracy_score

import modelmake
from modelmake import UsageError
from modelmake.workspace import last_build
from modelmake.workspace.workspace import Workspace
from tests.rules.classifiers import NAMES, classifier, held_out, model_of, products, scores, write_digits
from tests.stages.export.sentence_models import SIZES, WORDS, save_encoder

IMAGES, LABELS = held_out()
GOOD, BAD = (accuracy_score(LABELS, scores(IMAGES, swapped).argmax(1)) for swapped in ((), (3, 8)))


@pytest.fixture
def project(project):
    write_digits(project)
    return project


def chain(project, gate):
    project.rules(f"""
        net = onnx_file("net", "net.onnx", gates=[{gate}])
        convert("older", convert("old", net, opset=17), opset=15)
    """)


@pytest.mark.parametrize(
    ("limit", "said"),
    [
        ("at_least=0.9", f"below the limit of 0.9 (at_least); the baseline, net.onnx, has {BAD:.4g}"),
        (
            'max_drop="5%", baseline="released.onnx"',
            f"below the limit of {0.95 * GOOD:.4g} (max_drop=5%); "
            f"the baseline, released.onnx, has {GOOD:.4g}",
        ),
    ],
)
def test_a_worse_model_is_stopped_and_the_good_one_stays(project, limit, said):
    chain(project, f'Metric("accuracy", "held-out.npz", {limit})')
    assert (
        project.build().targets["net"]["metrics"] == project.manifest("net")["metrics"] == {"accuracy": GOOD}
    )
    published = [project.output(name) for name in ("net", "old", "older")]

    onnx.save(classifier(swapped=(3, 8)), project / "net.onnx")
    for report in (project.compile_json("-k", status=1), project.attempt("older")):
        assert report.statuses == {"net": "failed", "old": "skipped", "older": "skipped"}
        assert f"accuracy is {BAD:.4g}, {said}" in report.error
        assert report.targets["net"]["metrics"] == {"accuracy": BAD}
    assert report.ran() == []
    assert [project.output(name) for name in ("net", "old", "older")] == published
    assert project.attempt(dry_run=True).targets["net"]["reason"].startswith("it fails a gate")
    with pytest.raises(modelmake.ModelmakeError, match=r"fails a gate: .*\nIts last good artifact is in"):
        modelmake.load("net", project.root)

    rejected = project / report.error.rpartition(" are in ")[2]
    (logits,) = modelmake.load(rejected)(IMAGES)
    wrong, before = (np.flatnonzero(s.argmax(1) != LABELS) for s in (logits, scores(IMAGES)))
    newly = sorted(set(wrong) - set(before)) if "released" in limit else []
    listed = map(json.loads, (rejected / "samples/newly-wrong.jsonl").read_text().splitlines())
    assert [entry["place"] for entry in listed] == [f"held-out.npz, row {row}" for row in newly]
    assert sorted(int(file.stem) for file in rejected.glob("samples/*.npz")) == (newly or list(wrong))
    kept = np.load(rejected / f"samples/{(newly or wrong)[0]}.npz")
    assert np.array_equal(kept["image"][0], IMAGES[(newly or wrong)[0]])

    shutil.copy(project / "released.onnx", project / "net.onnx")
    assert project.build().ran() == []
    assert [project.output(name) for name in ("net", "old", "older")] == published


def test_a_new_limit_measures_nothing_and_new_data_builds_nothing(project):
    chain(project, 'Metric("accuracy", "held-out.npz", at_least=0.5)')
    assert project.build().ran("measure") == ["net"]
    project.edit("rules/main.py", "0.5", "0.6")
    assert project.build().ran() == []
    project.edit("rules/main.py", "0.6", '"99.9%"')
    report = project.attempt()
    assert (report.ran(), report.statuses["net"], report.statuses["older"]) == ([], "failed", "skipped")
    project.write("dodo.py", "from modelmake.dodo import DOIT_CONFIG, task_targets")
    assert "below the limit of 0.999" in project.compile("older", program="doit", status=1).stdout

    project.edit("rules/main.py", '"99.9%"', "0.6")
    assert set(project.build().statuses.values()) == {"fresh"}
    np.savez(project / "held-out.npz", image=IMAGES[:100], label=LABELS[:100])
    report = project.build()
    assert report.ran() == ["net:measure"]
    expected = accuracy_score(LABELS[:100], scores(IMAGES[:100]).argmax(1))
    assert project.manifest("net")["metrics"] == {"accuracy": expected} != {"accuracy": GOOD}
    assert project.build().targets["net"]["metrics"] == {"accuracy": expected}


@pytest.mark.parametrize("level", ["quick", "off"])
def test_a_weaker_level_skips_gates_and_says_so(project, level):
    chain(project, 'Metric("accuracy", "held-out.npz", at_least=0.999)')
    for has_failed in (False, True):
        report = project.build(verify=level)
        assert report.ran("measure") == []
        skipped, *known = report.warnings["net"]
        assert skipped == "its gates were skipped, since only --verify full runs them"
        assert [text.partition(":")[0] for text in known] == ["it is known to fail a gate"] * has_failed
        assert project.manifest("net")["gates"][0]["status"] == "skipped"
        assert modelmake.load("net", project.root).inputs
        assert "--require-verified" in project.failure(verify=level, require_verified=True)
        assert "a gate failed" in project.failure()


def test_a_baseline_is_measured_once_and_a_function_gets_the_loaded_model(project):
    project.write("floor.txt", "0.25")
    project.write(
        "score.py",
        """
        import numpy as np

        def margin(model, data):
            arrays = np.load(data)
            return (model(arrays["image"])[0].max(1) - float(open("floor.txt").read())).mean()
        """,
    )
    project.rules("""
        gate = Metric("score.py:margin", "held-out.npz", max_drop=0.05)
        net = onnx_file("net", "net.onnx", gates=Metric("score.py:margin", "held-out.npz"))
        quantize("half", net, mode="fp16", gates=[gate])
        quantize("small", "net", gates=[gate, Size(at_most="80%")])
    """)
    report = project.build()
    assert len(report.ran("measure")) == 3
    expected = (scores(IMAGES).max(1) - 0.25).mean()
    assert report.targets["small"]["gates"][0]["baseline"] == {
        "name": "net",
        "value": pytest.approx(expected),
    }
    project.write("floor.txt", "0.5")
    assert project.build().targets["net"]["metrics"] == {"score.py:margin": pytest.approx(expected - 0.25)}

    sizes = [f"{report.targets[name]['size'] / 1000:.1f} kB" for name in ("small", "net")]
    project.edit("rules/main.py", "80%", "10%")
    assert f"size is {sizes[0]}, above the limit of " in (error := project.failure())
    assert f"(at_most=10%); its source has {sizes[1]}\nThe rejected model is in" in error
    project.write("score.py", "def margin(model, data):\n    return float('nan')")
    assert "score.py:margin returned nan.\nIt must return one finite number." in project.failure()


def test_a_latency_is_of_this_machine_alone(project, tmp_path, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE", str(tmp_path / "remote"))
    project.rules("""
        gates = [Metric("accuracy", "held-out.npz", at_least=0.5), Latency(at_most="10s", min_speedup=0.01)]
        net = onnx_file("net", "net.onnx", gates=gates)
        for opset in (13, 14, 15):
            convert(f"opset-{opset}", net, opset=opset)
    """)
    latency = project.build().targets["net"]["latency"]
    assert latency["spread"][0] < latency["value"] < latency["spread"][1]
    assert latency["speedup_spread"][0] < latency["speedup"] < latency["speedup_spread"][1]
    steps = dict(last_build.load(Workspace(project.root).context).steps)
    timed = steps.pop("net:measure-3")
    assert len(steps) > 10
    assert all(step.end <= timed.start or step.start >= timed.end for step in steps.values())
    assert project.build().targets["net"]["latency"] == latency

    clone = project.clone(share_store=False)
    report = clone.build()
    assert report.ran() == ["net:measure"]
    assert report.targets["net"]["latency"]["value"] != latency["value"]
    assert clone.output("net") == project.output("net")
    assert b"latency" not in project.output("net")["manifest.json"]
    assert not any(b"speedup" in file.read_bytes() for file in tmp_path.glob("remote/**/*") if file.is_file())

    # The very figure that was measured lies within its spread.
    project.edit("rules/main.py", "0.01", str(latency["speedup"]))
    report = project.build()
    assert (report.ran(), report.targets["net"]["verification"]["status"]) == ([], "inconclusive")
    assert "(min_speedup) lies within that" in report.warnings["net"][0]
    assert project.output("net") == clone.output("net")
    assert 'its latency gate is "inconclusive"' in project.failure(require_verified=True)
    project.edit("rules/main.py", str(latency["speedup"]), "100")
    assert "below the limit of 100 (min_speedup)" in project.failure()


def test_a_latency_is_measured_at_the_given_shapes(project):
    onnx.save(products(2), project / "net.onnx")
    onnx.save(products(1), project / "released.onnx")
    chain(project, 'Latency(baseline="released.onnx", shapes={"batch": 3}, threads=2)')
    project.build("net")
    assert "inputs: x0 [3, 128]" in (project / "build/.modelmake/logs/net/measure/log.txt").read_text()
    project.edit("rules/main.py", '"batch"', '"bach"')
    assert 'no dynamic dimension of the model. Did you mean "batch"?' in project.failure("net")


def test_a_gate_that_cannot_run_here_is_not_run(project):
    model = classifier()
    model.graph.node[-1].domain = "elsewhere"
    model.opset_import.append(helper.make_opsetid("elsewhere", 1))
    onnx.save(model, project / "unknown.onnx")
    project.rules("""
        gates = [Metric("accuracy", "held-out.npz", at_least=0.9), Latency(at_most="1s")]
        onnx_file("own", "unknown.onnx", gates=gates)
        onnx_file("net", "net.onnx", gates=[Metric("accuracy", "held-out.npz", max_drop=0, baseline="own")])
    """)
    targets = project.build().targets
    assert [gate["status"] for gate in targets["own"]["gates"]] == ["not run", "not run"]
    assert (targets["own"]["metrics"], targets["net"]["metrics"]) == ({}, {"accuracy": GOOD})
    assert targets["net"]["verification"]["status"] == "not run"
    assert "the baseline, own, cannot be measured here" in project.manifest("net")["verification"]["reason"]


def test_every_kind_of_target_and_baseline_is_measured(project):
    np.savez(project / "held-out.npz", image=IMAGES, label=np.array(NAMES)[LABELS])
    project.rules("""
        NAMES = "zero one two three four five six seven eight nine".split()

        def gates(**baseline):
            return [Metric("accuracy", "held-out.npz", max_drop=0, **baseline), Size(at_most="900%")]

        net = onnx_file("net", "net.onnx", metadata={"labels": NAMES})
        engine("ort", net, gates=gates())
        timed = [*gates(), Latency(min_speedup=0.001)]
        vino = engine("vino", net, backend="openvino", ranges={"batch": (4, 8)}, gates=timed)
        prefix("named", net, "p-", metadata={"labels": NAMES}, gates=gates(baseline=vino.file("model.xml")))
        merge("merged", [net], metadata={"labels": NAMES}, gates=gates())
        package("packed", net, format="triton", archive="zip", gates=gates(baseline="ort"))
    """)
    for name, target in project.build().targets.items():
        if name != "net":
            assert target["metrics"]["accuracy"] == target["gates"][0]["baseline"]["value"] == GOOD


@pytest.mark.slow
def test_a_released_model_is_measured_with_its_own_config_and_tokenizer(project):
    import torch
    import transformers

    names = {"id2label": dict(enumerate(["low", "middle", "high"])), "max_position_embeddings": 40}
    save_encoder(project / "model", "BertForSequenceClassification", **SIZES, **names, initializer_range=1.0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(project / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(project / "model")
    pairs = np.random.default_rng(0).choice([word for word in WORDS if word.isalpha()], (30, 2, 3))
    rows = [[" ".join(words) for words in pair] for pair in pairs]
    with torch.no_grad():
        chosen = [int(model(**tokenizer(*row, return_tensors="pt")).logits.argmax()) for row in rows]
    lines = (f"{a},{b},{names['id2label'][label]}" for (a, b), label in zip(rows, chosen, strict=True))
    project.write("pairs.csv", "\n".join(["first,second,label", *lines]))
    project.rules("""
        net = export("net", model="./model", primary_key="first", secondary_key="second")
        convert("old", net, opset=17, gates=[Metric("accuracy", "pairs.csv")])
    """)
    assert project.build().targets["old"]["metrics"] == {"accuracy": 1}
    shutil.copytree(project / "build/old", project / "released")

    project.edit("rules/main.py", '"pairs.csv"', '"pairs.csv", max_drop=0.01, baseline="released/model.onnx"')
    config = (project / "model/config.json").read_text()
    project.write("model/config.json", config.replace("low", "?").replace("high", "low").replace("?", "high"))
    assert "; the baseline, released/model.onnx, has 1\n" in project.failure()
    project.write("model/config.json", config)
    transformers.BertTokenizer(dict(zip(WORDS[:5] + WORDS[:4:-1], range(99), strict=False))).save_pretrained(
        project / "model"
    )
    project.edit("rules/main.py", "released/model.onnx", "released")
    assert "; the baseline, released, has 1\n" in project.failure()

    for file in project.root.glob("released/*.json"):
        file.unlink()
    assert "has no config or tokenizer beside it" in project.build().warnings["old"][0]


def test_auto_exclude_leaves_in_float_what_a_gate_needs(project):
    # The second layer's small weights decide the class, and round to zero beside its one large weight.
    second = np.float32([[0, 0], [1e-3, -1e-3], [1, 1]] + [[0, 0]] * 29)
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["hidden"], "harmless"),
        helper.make_node("MatMul", ["hidden", "second"], ["logits"], "delicate"),
    ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])]
        for name, width in (("x", 32), ("logits", 2))
    )
    onnx.save(
        model_of(nodes, inputs, outputs, first=np.eye(32, dtype="f"), second=second), project / "net.onnx"
    )
    x = np.float32(np.random.default_rng(0).choice([-1, 1], (64, 32)))
    np.savez(project / "data.npz", x=x, label=(x[:, 1] < 0).astype(int))
    project.rules("""
        quantize("small", "net.onnx", min_cosine=0.5, gates=[Metric("accuracy", "data.npz", max_drop=0.01)])
    """)
    assert "the baseline, net.onnx, has 1" in project.failure()
    project.edit("rules/main.py", "min_cosine", "auto_exclude=True, min_cosine")
    assert project.build().targets["small"]["metrics"] == {"accuracy": 1}
    assert len(excluded := project.manifest("small")["auto_excluded"]) == 1
    assert "delicate" in excluded[0] or "second" in excluded[0]


def test_metrics_are_where_people_look(project):
    chain(project, 'Metric("accuracy", "held-out.npz", at_least=0.5), Metric("top5", "held-out.npz")')
    summary = project / "summary.md"
    printed = project.compile("build", "net", "--junit", "junit.xml", GITHUB_STEP_SUMMARY=str(summary)).stdout
    assert f"accuracy {GOOD:.4g}, top5 " in printed
    assert f"| accuracy {GOOD:.4g}, top5 " in summary.read_text()
    assert (
        float(ElementTree.parse(project / "junit.xml").find(".//property[@name='accuracy']").get("value"))
        == GOOD
    )
    assert f"accuracy: {GOOD:.6g}" in project.compile("show", "net").stdout


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ('Metric("acuracy", "held-out.npz")', 'Did you mean "accuracy"?'),
        ('Metric("accuracy", "held-out.npz", at_least=95)', 'at_least is like 0.95 or "95%", not 95'),
        ('Metric("accuracy", "held-out.npz", max_drop=1)', "lets any model pass"),
        ('Metric("wer", "held-out.npz", max_drop="a bit")', 'max_drop must be a number, or like "5%"'),
        ('Metric("accuracy", "held-out.npz", normalize=True)', "normalize changes nothing"),
        ('Metric("accuracy", "held-in.npz")', "held-in.npz does not exist"),
        ('Metric("accuracy", "held-out.npz", baseline="last.pt")', "Declare a target that converts it"),
        ('Metric("accuracy", "held-out.npz", baseline="last.tflite")', "last.tflite does not exist"),
        ('Size(at_most="small")', 'must be like "30MB"'),
        ("Latency(at_most=20)", 'must be a time such as "20ms"'),
        ("Latency(threads=0)", "threads must be above zero"),
        ('"accuracy"', "gates must be a list of Metric(...)"),
    ],
)
def test_a_wrong_gate_is_refused_before_anything_runs(project, gate, message):
    chain(project, gate)
    with pytest.raises(UsageError) as raised:
        project.attempt()
    assert str(raised.value).startswith('onnx_file "net" (rules/main.py:2): ')
    assert message in str(raised.value)
