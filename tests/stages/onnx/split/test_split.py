import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from modelmake.core.base.errors import StageError
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.onnx.split import split
from tests.stages.onnx.small_models import dense, floats, import_file, import_model, linked, parse, run

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 4224\n"


def relinked(job, imported):
    return linked(job, imported["graph"], [imported["slots"]])


def save_apart(model, folder, location="weights.bin"):
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    path = folder / "net.onnx"
    onnx.save(
        model, path, save_as_external_data=True, location=location, size_threshold=0, convert_attribute=True
    )
    return path


def relocate(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def test_an_ordinary_file_comes_back_byte_for_byte(job):
    imported = import_model(job, dense(1))
    assert list(imported["slots"].files) == ["w", "b"]
    assert relinked(job, imported).SerializeToString() == dense(1).SerializeToString()
    assert job.store.read(imported["original"].files["model.onnx"]) == dense(1).SerializeToString()


def test_the_graph_is_the_same_whatever_the_weights_and_however_they_are_stored(job, tmp_path):
    def model(w, k):
        text = "g (float[1,1] x) => (float[1,1] y) { t = Mul(x, w)\n u = Add(t, v)\n y = Mul(u, k) }"
        return parse(text, w=np.float32([w]), v=np.float32([1]), k=np.array(k, np.float32))

    typed = model(5, 6)
    typed.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [1], [5.0]))
    graphs = [import_model(job, each)["graph"] for each in (model(1, 1), model(2, 3), typed)]
    assert graphs == [import_file(job, save_apart(model(0, 4), tmp_path))["graph"]] * 3


def test_shapes_axes_and_scales_stay_in_the_graph(job, tmp_path):
    text = """g (float[1,1,2,2] x) => (float[1,1,8,8] y) {
        scales = Concat<axis=0>(same, grown)
        large = Resize(x, "", scales)
        larger = local.Grow(large, factors)
        flat = Reshape(larger, shape)
        y = Mul(flat, gain)
    }
    <domain: "local", opset_import: ["": 18]> Grow (x, s) => (y) { y = Resize(x, "", s) }"""
    arrays = {"same": [1, 1], "grown": [2, 2], "factors": [1, 1, 2, 2], "gain": [3]}
    weights = {name: np.float32(values) for name, values in arrays.items()}
    model = parse(text, domains={"local": 1}, shape=np.int64([1, 1, 8, 8]), **weights)
    imported = import_file(job, save_apart(model, tmp_path))
    assert list(imported["slots"].files) == ["gain"]
    x = floats(1, 1, 2, 2)
    assert_array_equal(run(relinked(job, imported), x=x)["y"], 3 * x.repeat(4, 2).repeat(4, 3))


def test_weights_are_hoisted_from_constants_and_from_subgraphs(job):
    def model(k):
        return parse(f"""g (bool c, float[3] x) => (float[3] y, float[3] z) {{
            bias = Constant<value = float[3] {{{k}, 0, 0}}>()
            y, z = If(c) <
                then_branch = a () => (float[3] r, float[3] w) <float[3] w = {{0, {k}, 0}}> {{
                    r = Sum(x, w, bias)
                }},
                else_branch = b () => (float[3] r, float[3] s) {{
                    w = Constant<value_floats = [0.0, 0.0, {k}.0]>()
                    r = Add(x, w)
                    s = Neg(w)
                }}>
        }}""")

    imported = import_model(job, model(2))
    assert len(imported["slots"].files) == 3
    assert imported["graph"] == import_model(job, model(7))["graph"]
    for condition, expected in [(True, [[3, 3, 1], [0, 2, 0]]), (False, [[1, 1, 3], [0, 0, -2]])]:
        results = run(relinked(job, imported), c=np.array(condition), x=np.ones(3, np.float32))
        assert_array_equal(list(results.values()), expected)


def test_a_hoisted_constant_does_not_clash_with_a_name_in_a_subgraph(job):
    model = parse("""g (bool c, float[2] x) => (float[2] y, float[2] w) {
        y = If(c) <then_branch = a () => (float[2] w) { w = Neg(x) },
                   else_branch = b () => (float[2] w) { w = Abs(x) }>
        w = Constant<value = float[2] {1, 2}>()
    }""")
    results = run(relinked(job, import_model(job, model)), c=np.array(True), x=np.float32([3, 4]))
    assert {name: list(value) for name, value in results.items()} == {"y": [-3, -4], "w": [1, 2]}


def test_nodes_are_put_in_order_and_a_cycle_is_refused(job):
    text = "g (float[2] x) => (float[2] y) {{ y = Sub(u, t)\n u = Abs(t)\n t = Neg({}) }}"
    model = relinked(job, import_model(job, parse(text.format("x"))))
    assert_array_equal(run(model, x=np.float32([3, -4]))["y"], [6, 0])
    with pytest.raises(StageError, match="is computed from itself"):
        import_model(job, parse(text.format("u")))


def test_subgraphs_that_are_nested_too_deeply(job):
    model = parse("g (bool c) => (bool y) {}")
    graph = model.graph
    for _ in range(70):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    with pytest.raises(StageError, match="nested too deeply"):
        import_model(job, model)


def test_a_constant_is_hoisted_in_ir_version_3(job):
    text = "g (float[2] x) => (float[2] y) { w = Constant<value = float[2] {1, 2}>()\n y = Add(x, w) }"
    model = relinked(job, import_model(job, parse(text, opset=8, ir_version=3)))
    assert_array_equal(run(model, x=np.float32([1, 1]))["y"], [2, 3])


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "dtype",
    [np.float16, np.bool, np.uint64, np.complex64, ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.uint2],
)
def test_every_kind_of_tensor_keeps_its_value(job, dtype, raw):
    values = (np.arange(4099) % 3).astype(dtype)
    kind = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    model = parse("g () => (float[4099] w) {}", opset=25, ir_version=13)
    model.graph.output[0].type.tensor_type.elem_type = kind
    model.graph.initializer.append(onnx.helper.make_tensor("w", kind, values.shape, values, raw=raw))
    (tensor,) = relinked(job, import_model(job, model)).graph.initializer
    assert onnx.numpy_helper.to_array(tensor).tobytes() == values.tobytes()


@pytest.mark.parametrize("apart", [False, True])
def test_weights_stream_in_constant_memory_and_are_stored_once(job, tmp_path, apart):
    model, size = dense(1, width=4096), 4 * 4096 * 4096
    path = save_apart(model, tmp_path) if apart else tmp_path / "net.onnx"
    if not apart:
        onnx.save(model, path)
    tracemalloc.start()
    imported = import_file(job, path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 2
    assert sum(blob.size for blob in imported["slots"].blobs() | imported["original"].blobs()) < 1.01 * size


def test_the_original_keeps_its_data_files(job, tmp_path):
    path = save_apart(dense(1), tmp_path, "data/weights.bin")
    original = import_file(job, path)["original"]
    contents = {name: job.store.read(file) for name, file in original.files.items()}
    assert contents == {
        "model.onnx": path.read_bytes(),
        "data/weights.bin": (tmp_path / "data/weights.bin").read_bytes(),
    }


def test_a_model_in_the_layout_of_the_hub_cache(job, tmp_path):
    save_apart(dense(1), tmp_path / "blobs")
    (snapshot := tmp_path / "snapshots/commit").mkdir(parents=True)
    for name in ("net.onnx", "weights.bin"):
        (snapshot / name).symlink_to(f"../../blobs/{name}")
    graph, slots = split(job.store, snapshot / "net.onnx")
    assert isinstance(graph, Graph)
    x = floats(2, 32)
    assert_allclose(
        run(linked(job, graph.save(job.store), [slots]), input=x)["output"], run(dense(1), input=x)["output"]
    )


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_stays_inside_the_folder(job, tmp_path, way):
    path = save_apart(dense(1), tmp_path / "model")
    outside = (tmp_path / "model/weights.bin").rename(tmp_path / "weights.bin")
    if way == "link":
        (tmp_path / "model/weights.bin").symlink_to(outside)
    else:
        relocate(path, location="sub/../../weights.bin" if way == "parent" else str(outside))
    with pytest.raises(StageError, match="outside the model's folder"):
        import_file(job, path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.unlink(), r'the data file "weights\.bin", which is missing'),
        (lambda data: data.write_bytes(bytes(100)), r'"weights\.bin" of net\.onnx is truncated'),
        (lambda data: data.write_bytes(LFS_POINTER), r'"weights\.bin" of net\.onnx is a Git LFS pointer'),
        (lambda data: relocate(data.with_name("net.onnx"), length="8"), '"w" has 8 bytes where its shape'),
        (lambda data: relocate(data.with_name("net.onnx"), offset="-4"), "\"w\" has the offset '-4'"),
    ],
)
def test_bad_external_data_is_explained(job, tmp_path, damage, message):
    path = save_apart(dense(1), tmp_path)
    damage(tmp_path / "weights.bin")
    with pytest.raises(StageError, match=message):
        import_file(job, path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (LFS_POINTER, "is a Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><title>404</title>", "is an HTML page"),
        (b"PK\x03\x04" + bytes(99), "is not an ONNX model: it is a zip archive"),
        (b'{"error": "not found"}', "is not an ONNX model"),
    ],
)
def test_what_is_not_a_model_is_named(job, tmp_path, content, message):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(StageError, match=rf"net\.onnx {message}"):
        import_file(job, tmp_path / "net.onnx")


def test_a_file_that_is_cut_anywhere_is_called_truncated(job, tmp_path):
    whole = dense(1, width=2).SerializeToString()
    for length in range(1, len(whole)):
        (tmp_path / "net.onnx").write_bytes(whole[:length])
        with pytest.raises(StageError, match="is truncated"):
            import_file(job, tmp_path / "net.onnx")
