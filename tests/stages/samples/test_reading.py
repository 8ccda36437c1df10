import io
import json

import numpy as np
import pytest
from PIL import Image

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.samples import FileSamples, Reading, SamplesArgs
from modelmake.stages import samples as stage
from tests.stages.tflite.tiny import WORDS, save_image_processor, save_tokenizer


def interface(dtype, shape, *names, declared=None, outputs=("logits",), channels_last=()):
    return Bundle(
        data={
            "inputs": [{"name": name, "dtype": dtype, "shape": shape} for name in names],
            "outputs": [{"name": name} for name in outputs],
            "declared": dict.fromkeys(names, declared or ["batch", *shape[1:]]),
            "channels_last": list(channels_last),
        }
    )


TEXT = interface("int64", [1, 7], "input_ids", "attention_mask", "token_type_ids")
PIXELS = interface("uint8", [1, 3, 4, 6], "image")


@pytest.fixture
def read(job, tmp_path):
    def read(name, model, **reading):
        source = FileSamples(label=name, paths=[tmp_path / name])
        bundle = stage.run(job, SamplesArgs(sources=[source], reading=Reading(interface=model, **reading)))[
            "samples"
        ]
        return dict(stage.stored_samples(job.store, bundle))

    return read


@pytest.fixture
def own(tmp_path):
    save_tokenizer(tmp_path / "own")
    save_image_processor(tmp_path / "own")
    return {"preprocessor": tmp_path / "own"}


def paint(path, colour, mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, (20, 10), colour).save(path)


def words(sample):
    return [" ".join(WORDS[index] for index in row) for row in sample["input_ids"].reshape(-1, 7)]


def colours(samples):
    return [sample["image"][0, :, 0, 0].tolist() for sample in samples.values()]


def test_the_same_few_are_chosen_from_all_over(read, tmp_path):
    for index in range(100):
        np.savez(tmp_path / f"{index:02}.npz", x=np.float32([[index]]))
    model = interface("float32", [1, 1], "x")
    chosen = [sample["x"].item() for sample in read(".", model, count=10).values()]
    assert chosen == [sample["x"].item() for sample in read(".", model, count=10).values()] == sorted(chosen)
    assert len(set(chosen)) == 10 and chosen[0] < 25 and chosen[-1] > 75
    assert len(read(".", model, count=500)) == 100


def test_arrays_are_regrouped_padded_and_cut_only_where_the_source_was_dynamic(read, tmp_path):
    np.savez(tmp_path / "a.npz", ids=np.arange(1, 7).reshape(3, 2), label=np.zeros(9))

    def fitted(shape, declared):
        return [
            s["ids"].tolist()
            for s in read("a.npz", interface("int64", shape, "ids", declared=declared)).values()
        ]

    assert fitted([2, 3], ["batch", "seq"]) == [[[1, 2, 0], [3, 4, 0]], [[5, 6, 0], [5, 6, 0]]]
    assert fitted([3, 1], ["batch", "seq"]) == [[[1], [3], [5]]]
    assert fitted([1, 3], [1, 3]) == [[[1, 2], [3, 4], [5, 6]]]
    with pytest.raises(StageError, match=r'a\.npz has no array "idz", only "ids", "label"\. Did you mean'):
        read("a.npz", interface("int64", [1, 2], "idz"))


def test_an_image_array_may_come_in_either_layout(read, tmp_path):
    image = np.arange(72, dtype=np.uint8).reshape(1, 3, 4, 6)
    np.savez(tmp_path / "first.npz", image=image)
    np.savez(tmp_path / "last.npz", image=image.transpose(0, 2, 3, 1))
    for sample in read(".", interface("uint8", [1, 3, 4, 6], "image", channels_last=["image"])).values():
        np.testing.assert_array_equal(sample["image"], image)


def test_a_folder_of_images(read, tmp_path):
    paint(tmp_path / "photos/train/a.PNG", (1, 2, 3))
    paint(tmp_path / "photos/train/grey.png", 9, "L")
    paint(tmp_path / "photos/train/wide.png", 0x2000, "I;16")
    paint(tmp_path / "photos/test/b.bmp", (4, 5, 6))
    for junk in ("train/._a.PNG", "train/notes.txt"):
        (tmp_path / "photos" / junk).write_text("no image")
    assert colours(read("photos", PIXELS)) == [[1, 2, 3], [9, 9, 9], [32, 32, 32]]
    assert colours(read("photos", PIXELS, split="test")) == [[4, 5, 6]]
    (last,) = read("photos", interface("uint8", [1, 5, 6, 3], "image"), split="test").values()
    assert last["image"].shape == (1, 5, 6, 3) and last["image"][0, 0, 0].tolist() == [4, 5, 6]
    with pytest.raises(StageError, match=r'photos has no split "dev"\. It holds: test, train'):
        read("photos", PIXELS, split="dev")
    with pytest.raises(StageError, match="the model has no image processor"):
        read("photos", interface("float32", [1, 3, 4, 6], "image"))
    (tmp_path / "photos/train/cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(StageError, match=r"cannot read the image photos/train/cut\.jpg"):
        read("photos", PIXELS)


def test_a_logo_is_not_the_data_of_a_folder_and_nor_are_labels(read, tmp_path):
    import pyarrow
    from pyarrow import parquet

    paint(tmp_path / "set/logo.png", (9, 9, 9))
    paint(tmp_path / "inner.png", (1, 2, 3))
    table = pyarrow.table({"image": [(tmp_path / "inner.png").read_bytes()]})
    parquet.write_table(table, tmp_path / "set/data.parquet")
    assert colours(read("set", PIXELS)) == [[1, 2, 3]]
    paint(tmp_path / "set/photo.bmp", (4, 5, 6))
    parquet.write_table(pyarrow.table({"label": [1]}), tmp_path / "set/data.parquet")
    assert colours(read("set", PIXELS)) == [[9, 9, 9], [4, 5, 6]]


def test_a_split_that_cannot_apply_is_not_dropped_in_silence(read, job, tmp_path):
    warnings = []
    job.warn = warnings.append
    paint(tmp_path / "a.png", (1, 2, 3))
    assert colours(read("a.png", PIXELS, split="test")) == [[1, 2, 3]]
    assert warnings == ["calibration_split is for a data set or a folder, so all of a.png is used"]
    with pytest.raises(StageError, match=r"a\.xlsx is a spreadsheet or an archive"):
        read("a.xlsx", TEXT)


def test_a_table_of_image_paths(read, tmp_path):
    paint(tmp_path / "data/images/a.png", (1, 2, 3))
    (tmp_path / "data/list.csv").write_text("file,caption\nimages\\a.png,a dark one\n")
    assert colours(read("data/list.csv", PIXELS)) == [[1, 2, 3]]
    (tmp_path / "data/list.csv").write_text("file\nimages/b.png\n")
    with pytest.raises(StageError, match=r'"images/b\.png" in data/list\.csv, line 2: No such file'):
        read("data/list.csv", PIXELS)


@pytest.mark.slow
def test_images_go_through_the_image_processor(read, own, tmp_path):
    paint(tmp_path / "photos/a.png", (255, 0, 51))
    for side in (32, 8):
        (sample,) = read("photos", interface("float32", [2, 3, side, side], "pixel_values"), **own).values()
        expected = np.broadcast_to(np.float32([2, -2, -1.2])[:, None, None], (2, 3, side, side))
        np.testing.assert_allclose(sample["pixel_values"], expected, atol=1e-5)
    assert read("photos", interface("float32", [1, 3, 8, 8], "pixel_values"), is_composite=True, **own)
    with pytest.raises(StageError, match="the model has no image processor"):
        read("photos", interface("float32", [1, 3, 8, 8], "raw"), is_composite=True, **own)


@pytest.mark.slow
def test_texts_go_through_the_tokenizer(read, own, tmp_path):
    (tmp_path / "a.csv").write_text("context,question\nGood film,what\n,\nit is a bad bad film,is it\n")
    short, long = read("a.csv", TEXT, keys={"primary_key": "context"}, **own).values()
    assert words(short) == ["[CLS] good film [SEP] [PAD] [PAD] [PAD]"]
    assert short["attention_mask"].tolist() == [[1, 1, 1, 1, 0, 0, 0]]
    assert words(long) == ["[CLS] it is a bad bad [SEP]"]

    answering = Bundle(data=TEXT.data | {"outputs": [{"name": "start_logits"}]})
    pair = read("a.csv", answering, **own)["a.csv, line 2"]
    assert words(pair) == ["[CLS] what [SEP] good film [SEP] [PAD]"]
    assert pair["token_type_ids"].tolist() == [[0, 0, 0, 1, 1, 1, 0]]

    (tmp_path / "set").mkdir()
    (tmp_path / "set/texts.jsonl").write_text('{"text": "good"}')
    paint(tmp_path / "set/logo.png", (9, 9, 9))
    assert words(read("set", TEXT, **own)["set/texts.jsonl, line 1"])[0].startswith("[CLS] good [SEP]")

    choices = interface("int64", [1, 2, 7], "input_ids")
    (both,) = read("a.csv", choices, keys={"primary_key": "context"}, **own).values()
    assert both["input_ids"].shape == (1, 2, 7) and words(both) == words(short) + words(long)

    (own["preprocessor"] / "vocab.txt").unlink()
    with pytest.raises(StageError, match="the preprocessor that was given has no tokenizer"):
        read("a.csv", TEXT, keys={"primary_key": "context"}, **own)


@pytest.mark.slow
def test_a_saved_data_set_with_splits(read, tmp_path):
    import datasets

    def split(colour):
        encoded = io.BytesIO()
        Image.new("RGB", (5, 5), colour).save(encoded, "png")
        columns = {"img": [{"bytes": encoded.getvalue(), "path": None}], "label": [1]}
        return datasets.Dataset.from_dict(columns).cast_column("img", datasets.Image())

    datasets.DatasetDict(train=split((1, 2, 3)), validation=split((4, 5, 6))).save_to_disk(tmp_path / "set")
    assert colours(read("set", PIXELS)) == [[1, 2, 3]]
    assert colours(read("set", PIXELS, split="validation", keys={"image_key": "img"})) == [[4, 5, 6]]
    with pytest.raises(StageError, match=r'no split "valid"\. Did you mean "validation"'):
        read("set", PIXELS, split="valid")


@pytest.mark.slow
def test_a_data_set_folder_with_configurations(read, own, tmp_path):
    (tmp_path / "set").mkdir()
    for name in ("good", "bad"):
        (tmp_path / f"set/{name}.jsonl").write_text(json.dumps({"sentence": f"{name} film"}))
    listed = "".join(f"- config_name: {name}\n  data_files: {name}.jsonl\n" for name in ("good", "bad"))
    (tmp_path / "set/README.md").write_text(f"---\nconfigs:\n{listed}---\n")
    (sample,) = read("set", TEXT, config="bad", **own).values()
    assert words(sample)[0].startswith("[CLS] bad film [SEP]")
    with pytest.raises(StageError, match="calibration_dataset_config_name"):
        read("set", TEXT, config="ugly", **own)
