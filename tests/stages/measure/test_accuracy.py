"""Accuracy on each form of data and labels, against scikit-learn."""

import json
import re
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from sklearn.metrics import accuracy_score, top_k_accuracy_score

from modelmake.core.base.errors import StageError
from modelmake.stage_args.measure import FileModel, MetricArgs
from modelmake.stage_args.samples import FileSamples, Reading
from modelmake.stages.measure import metric
from modelmake.stages.samples.arrays import stream_npz
from tests.rules.classifiers import NAMES, classifier, held_out, scores

IMAGES, LABELS = (values[:80] for values in held_out())
PIXELS = np.uint8(IMAGES)
EXPECTED = accuracy_score(LABELS, scores(IMAGES, (3, 8)).argmax(1))


@pytest.fixture
def measure(job, tmp_path):
    def measure(data, model=None, names=NAMES, name="accuracy", **keywords):
        model = model or classifier((3, 8), dtype=TensorProto.UINT8)
        if names:
            helper.set_model_props(model, {"labels": json.dumps(names)})
        onnx.save(model, tmp_path / "model.onnx")
        paths = sorted(tmp_path.glob(data))
        sources = [FileSamples(label=None if "*" in data else data, paths=paths)]
        given = FileModel(path=tmp_path / "model.onnx")
        args = MetricArgs(model=given, metric=name, sources=sources, reading=Reading(), **keywords)
        return metric.run(job, args)["figure"].data["value"]

    return measure


def write_images(folder, names):
    for number, (image, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        (path := folder / names[label] / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(path)


@pytest.mark.parametrize(
    "labels",
    [LABELS, np.float32(LABELS), LABELS[:, None], np.eye(10)[LABELS], np.array(NAMES)[LABELS]],
    ids=["integers", "floats", "column", "one-hot", "names"],
)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_labels_in_arrays(measure, tmp_path, labels, save):
    save(tmp_path / "data.npz", image=np.asfortranarray(PIXELS), other=[1, 2], answer=labels)
    assert measure("data.npz", label_key="answer") == EXPECTED < 0.9


@pytest.mark.parametrize("batch", ["batch", 1, 7])
def test_top5_at_any_batch_size(measure, tmp_path, batch):
    labels = np.where(np.arange(80) % 3, LABELS, 9 - LABELS)
    np.savez(tmp_path / "data.npz", image=IMAGES, label=labels)
    expected = top_k_accuracy_score(labels, scores(IMAGES), k=5)
    assert measure("data.npz", classifier(batch=batch), name="top5") == expected < 1


def test_a_file_for_each_example_with_no_batch_axis(measure, tmp_path):
    for number, (image, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        np.savez(tmp_path / f"{number}.npz", pixels=image, label=label)
    assert measure("*.npz") == EXPECTED


def test_a_model_that_picks_its_classes(measure, tmp_path):
    np.savez(tmp_path / "data.npz", image=IMAGES, label=LABELS)
    model = classifier((3, 8))
    model.graph.initializer.append(numpy_helper.from_array(np.array([3]), "k"))
    model.graph.node.append(helper.make_node("TopK", ["logits", "k"], ["scores", "classes"]))
    del model.graph.output[:]
    for name, dtype in (("scores", TensorProto.FLOAT), ("classes", TensorProto.INT64)):
        model.graph.output.append(helper.make_tensor_value_info(name, dtype, ["batch", 3]))
    assert measure("data.npz", model) == EXPECTED
    with pytest.raises(StageError, match='top5 says nothing here: output "classes" has 3 classes'):
        measure("data.npz", model, name="top5")


@pytest.mark.parametrize(
    "folders",
    [NAMES, [name.upper() for name in NAMES], [str(n) for n in range(10)], [f"n0{n}" for n in range(10)]],
    ids=["names", "capitals", "numbers", "sorted"],
)
def test_labels_in_the_names_of_folders(measure, tmp_path, folders):
    write_images(tmp_path / "data/val", folders)
    write_images(tmp_path / "data/train", folders[::-1])
    assert measure("data") == measure("data/val") == measure("data/val/*/*.png") == EXPECTED


@pytest.mark.parametrize(
    ("head", "row", "encoding"),
    [
        ("file,label\n", "{file},{number}\n", "utf-8"),
        ("Held-out digits\r\n\r\nFile;Label\r\n", "{file};{name}\r\n\r\n", "utf-8-sig"),
        ("label\tfile\n", "{number}.0\t{file}\n", "utf-16"),
    ],
)
def test_labels_in_a_table(measure, tmp_path, head, row, encoding):
    write_images(tmp_path / "data", ["all"] * 10)
    rows = (
        row.format(file=f"all/{n}.png", number=label, name=NAMES[label]) for n, label in enumerate(LABELS)
    )
    (tmp_path / "data/labels.csv").write_bytes((head + "".join(rows)).encode(encoding))
    assert measure("data/labels.csv") == measure("data") == EXPECTED


@pytest.mark.parametrize(
    ("table", "names", "message"),
    [
        ("file,label\n0.png,1\n0.png,\n", NAMES, "data.csv, line 3 has no label."),
        ("file,label\n0.png,10\n", NAMES, "data.csv, line 2 has the label '10', which fits no class."),
        ("file,label\n0.png,-1\n", None, "A label is a number from 0 to 9. For names, give"),
        ("file,label\n0.png,1.5\n", None, "line 2 has the label '1.5', which fits no class."),
        ("file,label\n0.png,tree\n", NAMES, 'fits no class. Did you mean "three"?'),
        ("file,label\n0.png,0\n", list("123456789X"), "line 2 has the label '0', which fits no class."),
        ("file,labels\n0.png,1\n", NAMES, 'data.csv, line 2 has no column "label". Did you mean "labels"?'),
    ],
)
def test_a_bad_label_in_a_table_is_named_by_its_line(measure, tmp_path, table, names, message):
    write_images(tmp_path, ["."] * 10)
    (tmp_path / "data.csv").write_text(table)
    with pytest.raises(StageError, match=re.escape(message)):
        measure("data.csv", names=names)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            {"label": np.where(np.arange(80) == 17, 12, LABELS)},
            "data.npz, row 17 has the label 12, which fits no",
        ),
        ({"label": np.where(np.arange(80) == 5, np.nan, LABELS)}, "data.npz, row 5 has no label."),
        ({"label": LABELS[:79]}, 'rows that do not pair up: 80 of "image", 79 of "label"'),
        ({"labels": LABELS}, 'data.npz has no array "label". Did you mean "labels"?'),
        ({"label": LABELS.astype(object)}, "data.npz is damaged, or holds more than plain arrays"),
        ({"label": LABELS, "image": PIXELS[..., :7]}, "data.npz, row 0 does not fit the model"),
    ],
)
def test_bad_arrays_are_named(measure, tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **{"image": PIXELS} | arrays)
    with pytest.raises(StageError, match=re.escape(message)):
        measure("data.npz")


def test_an_image_that_fits_no_class_or_lies_in_none_is_named(measure, tmp_path):
    write_images(tmp_path / "data", [*NAMES[:9], "nein"])
    with pytest.raises(StageError, match=r"data/nein/\d+.png has the label 'nein', which fits no class"):
        measure("data")
    Image.fromarray(PIXELS[0, 0]).save(tmp_path / "data/a.png")
    with pytest.raises(StageError, match=r"data/a.png has no label.\nPut each image in a folder"):
        measure("data")


@pytest.mark.parametrize(
    ("used", "others"),
    [
        (["dev-board.npz", "phone.npz"], []),
        (["eval-0.npz", "eval-1.npz"], ["train.npz"]),
        (["val/a.npz", "val/b.npz"], ["test/a.npz", "train/a.npz"]),
    ],
)
def test_only_a_folder_that_is_divided_into_splits_is_cut(measure, tmp_path, used, others):
    for name, rows in (*zip(used, (slice(20), slice(20, 80)), strict=True), *((n, slice(9)) for n in others)):
        (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, image=PIXELS[rows], label=LABELS[rows])
    assert measure("data") == EXPECTED


def test_training_data_is_not_measured_by_chance_and_a_class_is_no_split(measure, tmp_path):
    write_images(tmp_path / "data", names := ["train", "valid", *NAMES[2:]])
    assert measure("data", names=names) == EXPECTED
    for name in ("train", "holdout"):
        np.savez(tmp_path / f"data/{name}.npz", image=PIXELS, label=LABELS)
    with pytest.raises(
        StageError, match=r"data holds training data beside other files, such as holdout\.npz"
    ):
        measure("data")


@pytest.mark.slow
def test_a_data_sets_class_numbers_go_by_their_names(measure, tmp_path):
    import datasets

    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=NAMES[::-1])})
    columns = {"image": [Image.fromarray(image[0]) for image in PIXELS], "label": 9 - LABELS}
    data = datasets.Dataset.from_dict(columns, features)
    data.save_to_disk(tmp_path / "saved")
    data.to_parquet(tmp_path / "data.parquet")
    assert measure("saved") == measure("data.parquet") == EXPECTED


def test_one_large_file_is_not_held_in_memory(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.arange(1 << 22).reshape(256, -1))
    tracemalloc.start()
    firsts = [int(row[0]) for row in stream_npz(tmp_path / "data.npz", "data.npz")["x"]]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert firsts == list(range(0, 1 << 22, 1 << 14))
    assert peak < (tmp_path / "data.npz").stat().st_size / 4
