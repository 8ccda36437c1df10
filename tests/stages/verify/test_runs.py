import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.onnx import LinkArgs, WeightTable
from modelmake.stage_args.verify import FullCheckArgs, OnnxReference, OnnxUnderTest, QualityLimits
from modelmake.stages.onnx import link
from modelmake.stages.verify import full, onnx_artifact, onnx_probe, reference, runs, shared_session
from tests.projects import search
from tests.stages.onnx.small_models import dense, floats, import_model, parse


@pytest.fixture
def check(job, monkeypatch):
    """Compare two models. Gives the report, and how often the source was loaded."""
    monkeypatch.setattr(runs, "WORTH_KEEPING", 0)
    # Each check has a worker of its own.
    monkeypatch.setattr(shared_session, "LARGE", 0)
    loads, open_model = [], reference.open_model
    monkeypatch.setattr(reference, "open_model", lambda *a, **k: loads.append(a) or open_model(*a, **k))

    def linked(model):
        parts = import_model(job, model)
        options = {"metadata": {}, "external_data": None, "extras": None}
        return parts["graph"], link.run(
            job, LinkArgs(graph=parts["graph"], weights=[WeightTable(slots=parts["slots"])], **options)
        )["model"]

    def run(artifact, source, limits=None):
        loads.clear()
        graph, model = linked(artifact)
        args = FullCheckArgs(
            artifact=OnnxUnderTest(model=model, graph=graph), reference=OnnxReference(model=linked(source)[1])
        )
        report = full.run(job, args.replace(limits=limits))
        return report["report"].data, len(loads)

    return run


def test_a_source_that_has_just_been_checked_is_not_run_again(check):
    source, artifact = dense(1, width=512), dense(1, width=512)
    artifact.opset_import[0].version = 17
    report, loads = check(artifact, source)
    assert (loads, check(artifact, source)) == (1, (report, 0))
    with pytest.raises(StageError, match='output "output"'):
        check(dense(2, width=512), source)


@pytest.mark.parametrize("order", [(16, 17, 18), (18, 17, 16)])
def test_each_model_of_a_chain_is_loaded_once(check, monkeypatch, order):
    artifacts, open_model = [], onnx_artifact.open_model
    monkeypatch.setattr(
        onnx_artifact, "open_model", lambda *a, **k: artifacts.append(a) or open_model(*a, **k)
    )

    def embedding(opset):
        text = "g (int64[batch,3] ids) => (float[batch,3,8] y) { y = Gather(table, ids) }"
        return parse(text, opset, table=floats(30000, 8))

    checked = [check(embedding(opset), embedding(opset - 1)) for opset in order]
    assert {report["status"] for report, _ in checked} == {"passed"}
    assert len(artifacts) + sum(loads for _, loads in checked) == 4


@pytest.mark.slow
def test_a_check_that_loads_no_model_still_depends_on_onnx_runtime(project, tmp_path):
    model = parse("g (float[1,2100] x) => (float[1,2100] y) { y = MatMul(x, w) }", 20, w=floats(2100, 2100))
    project.write("net.onnx", model.SerializeToString())
    # Whichever of the two checks comes second finds the results of both of its models.
    project.rules('convert("a", "net.onnx", opset=19)\nconvert("b", "net.onnx", opset=19, atol=1e-3)')
    assert project.compile_json("-j1").ran("verify") == ["a", "b"]
    (newer := tmp_path / "site-packages/onnxruntime-99.0.dist-info").mkdir(parents=True)
    (newer / "METADATA").write_text("Name: onnxruntime\nVersion: 99.0\n")
    (newer / "top_level.txt").write_text("onnxruntime\n")
    assert project.compile_json("-j1", PYTHONPATH=search(newer.parent)).ran("verify") == ["a", "b"]


def test_a_model_that_has_been_a_source_is_still_compared_with_its_own(check):
    model, later = dense(1, width=512), dense(1, width=512)
    later.opset_import[0].version = 17
    check(later, model)
    with pytest.raises(StageError, match='output "output"'):
        check(model, dense(2, width=512))


def test_the_scores_behind_a_choice_come_from_the_one_run_of_the_source(check, monkeypatch):
    weight = floats(512, 512)

    def classifier(opset):
        body = "{ scores = MatMul(x, w)\n y = ArgMax<axis=1, keepdims=0>(scores) }"
        return parse(f"g (float[8,512] x) => (int64[8] y) {body}", opset, w=weight)

    probes, open_copy = [], onnx_probe.open_copy
    monkeypatch.setattr(onnx_probe, "open_copy", lambda *a: probes.append(a) or open_copy(*a))
    alone, _ = check(classifier(16), classifier(17), limits=QualityLimits())
    check(classifier(18), classifier(17))
    assert check(classifier(16), classifier(18), limits=QualityLimits()) == (alone, 0)
    assert not probes
    monkeypatch.setattr(runs, "WORTH_KEEPING", 1 << 30)
    assert check(classifier(16), classifier(17), limits=QualityLimits()) == (alone, 2)
    assert len(probes) == 1


def test_a_random_source_is_still_seen_to_vary(check):
    def noisy(opset):
        body = "{ p = MatMul(x, w)\n noise = RandomUniformLike(p)\n y = Add(p, noise) }"
        return parse(f"g (float[2,512] x) => (float[2,512] y) {body}", opset, w=floats(512, 512))

    check(noisy(18), noisy(18))
    report, loads = check(noisy(17), noisy(18))
    assert (report["status"], report["random_outputs"], loads) == ("inconclusive", ["y"], 1)


def test_two_checks_that_want_one_result_at_once_compute_it_once(job, monkeypatch):
    monkeypatch.setattr(runs, "WORTH_KEEPING", 0)
    model, calls = Bundle({"model.onnx": job.store.put_chunks([bytes(1000)])}), []

    def run(feeds):
        calls.append(time.sleep(0.2))
        return {"y": 2 * feeds["x"]}

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: runs.Runs(job, model).once(run, {"x": np.arange(3)}), range(2)))
    assert len(calls) == 1
    assert [result["y"].tolist() for result in results] == [[0, 2, 4]] * 2
