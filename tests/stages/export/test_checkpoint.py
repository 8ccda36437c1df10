"""The `checkpoint` stage, on files that the real libraries wrote."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from modelmake.core.base.errors import StageError
from modelmake.stage_args.export import CheckpointArgs
from modelmake.stages.torch.checkpoint import stage

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def read(job):
    def read(path, key=None, trust_pickle=False):
        return stage.run(job, CheckpointArgs(path=path, label=path.name, key=key, trust_pickle=trust_pickle))

    return read


@pytest.fixture
def state(torch):
    torch.manual_seed(0)
    return {
        "fc.weight": torch.randn(3, 4),
        "fc.bias": torch.randn(3).half(),
        "steps": torch.tensor(7),
        "mask": torch.tensor([True, False]),
        "empty": torch.zeros(0, 2),
    }


def save_safetensors(state, path):
    from safetensors.torch import save_file

    save_file(state, path)


def save_shards(state, folder, index=True):
    folder.mkdir()
    places = {
        name: f"model-0000{1 + position % 2}-of-00002.safetensors" for position, name in enumerate(state)
    }
    for shard in set(places.values()):
        save_safetensors({name: state[name] for name in state if places[name] == shard}, folder / shard)
    path = folder / "model.safetensors.index.json"
    if index:
        path.write_text(json.dumps({"weight_map": places}), encoding="utf-8-sig")
    return path


def test_every_format_gives_the_same_outputs(torch, state, read, job, tmp_path):
    save_safetensors(state, tmp_path / "a.safetensors")
    torch.save(state, tmp_path / "a.PT")
    torch.save(state, tmp_path / "misnamed.safetensors")
    torch.save(state, tmp_path / "legacy.bin", _use_new_zipfile_serialization=False)
    torch.save({k: torch.nn.Parameter(v, False) for k, v in state.items()}, tmp_path / "parameters.pth")
    arrays = {name: tensor.numpy() for name, tensor in state.items()}
    np.savez(tmp_path / "a.npz", **arrays)
    np.savez_compressed(
        tmp_path / "b.npz", **arrays | {"fc.weight": np.asfortranarray(arrays["fc.weight"]).astype(">f4")}
    )
    index = save_shards(state, tmp_path / "indexed")
    save_shards(state, tmp_path / "shards", index=False)

    first = read(tmp_path / "a.safetensors")
    for name, array in arrays.items():
        assert job.store.read(first["tensors"].files[name]) == array.tobytes()
        assert first["tensors"].data[name] == {"dtype": array.dtype.name, "shape": list(array.shape)}
    others = [
        "a.PT",
        "misnamed.safetensors",
        "legacy.bin",
        "parameters.pth",
        "a.npz",
        "b.npz",
        "indexed",
        "shards",
    ]
    for path in [index, *(tmp_path / name for name in others)]:
        assert {k: v.encode() for k, v in read(path).items()} == {k: v.encode() for k, v in first.items()}, (
            path
        )


def test_views_and_narrow_dtypes_are_read_as_torch_reads_them(torch, read, job, tmp_path):
    whole = torch.arange(120.0).reshape(2, 3, 4, 5)
    views = {
        "transposed": whole.transpose(0, 3),
        "sliced": whole[1, 1:, ::2],
        "expanded": whole[0, 0, 0].expand(3, 5),
        "channels_last": whole.contiguous(memory_format=torch.channels_last),
        "brain": whole.bfloat16()[1],
    }
    for state in (views, views | {"eight": whole.to(torch.float8_e4m3fn)}):
        torch.save(state, tmp_path / "views.pt")
        files = read(tmp_path / "views.pt")["tensors"].files
        for name, view in state.items():
            assert job.store.read(files[name]) == view.contiguous().view(torch.uint8).numpy().tobytes(), name


def values_of(job, outputs):
    from modelmake.stages.torch.tensors import from_store

    tensors = outputs["tensors"]
    return {name: from_store(job.store, file, **tensors.data[name]) for name, file in tensors.files.items()}


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_the_neg_and_conj_bits_are_applied(torch, read, job, tmp_path, is_wrapped):
    z = torch.tensor([1 + 2j, 3 - 4j])
    state = {"conj": z.conj(), "neg": torch.nn.Parameter(z.clone().conj().imag), "plain": z}
    torch.save(lightning_checkpoint(torch, state, 1) if is_wrapped else state, tmp_path / "a.pt")
    found = values_of(job, read(tmp_path / "a.pt"))
    assert {name.removeprefix("state_dict."): value.tolist() for name, value in found.items()} == {
        "conj": [1 - 2j, 3 + 4j],
        "neg": [-2, 4],
        "plain": [1 + 2j, 3 - 4j],
    }


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize("is_archive", [True, False])
def test_a_protocol_that_torch_reads_only_with_trust_is_no_damage(torch, read, job, tmp_path, is_archive):
    state, path = {"w": torch.tensor([1 + 2j]).conj()}, tmp_path / "a.pt"
    torch.save(state, path, pickle_protocol=4, _use_new_zipfile_serialization=is_archive)
    with pytest.raises(StageError, match=r"(?s)pickle_protocol=4.*trust_pickle=True"):
        read(path)
    assert values_of(job, read(path, trust_pickle=True))["w"].tolist() == [1 - 2j]


def test_a_file_without_checksums_is_read_but_a_wrong_one_is_damage(torch, state, read, tmp_path):
    from torch.utils.serialization import config

    content = lightning_checkpoint(torch, state, 1)
    torch.save(content, tmp_path / "with.pt")
    with config.patch("save.compute_crc32", False):
        torch.save(content, tmp_path / "without.pt")
    assert read(tmp_path / "without.pt") == read(tmp_path / "with.pt")
    (tmp_path / "with.pt").write_bytes((tmp_path / "with.pt").read_bytes().replace(b"fc.bias", b"fc.bies"))
    with pytest.raises(StageError, match="damaged"):
        read(tmp_path / "with.pt")


@pytest.mark.parametrize(
    "dtype", ["float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2fnuz", "float4_e2m1fn_x2"]
)
def test_rare_dtypes_are_read_as_the_libraries_read_them(torch, state, read, job, tmp_path, dtype):
    raw = torch.arange(6, dtype=torch.uint8).reshape(2, 3)
    state["rare"] = raw.view(getattr(torch, dtype))
    save_safetensors(state, tmp_path / "a.safetensors")
    torch.save(state, tmp_path / "a.pt")
    assert read(tmp_path / "a.safetensors") == read(tmp_path / "a.pt")
    rare = values_of(job, read(tmp_path / "a.safetensors"))["rare"]
    assert rare.dtype == state["rare"].dtype and torch.equal(rare.view(torch.uint8), raw)


@pytest.mark.parametrize("dtype", ["F6_E2M3", "F99"])
def test_a_dtype_that_the_library_cannot_read_is_named(read, tmp_path, dtype):
    header = json.dumps({"w": {"dtype": dtype, "shape": [4], "data_offsets": [0, 3]}}).encode()
    (tmp_path / "a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(3))
    with pytest.raises(StageError, match=f'holds "w" as {dtype}, and safetensors cannot read'):
        read(tmp_path / "a.safetensors")


def lightning_checkpoint(torch, state, epoch):
    parameter = torch.nn.Parameter(torch.ones(3))
    optimizer = torch.optim.Adam([parameter])
    for _ in range(epoch):
        parameter.sum().backward()
        optimizer.step()
    return {
        "epoch": epoch,
        "state_dict": state,
        "optimizer_states": [optimizer.state_dict()],
        "adam": optimizer.state_dict(),
        "callbacks": {"ModelCheckpoint": {"best": torch.tensor(1 / (1 + epoch)), "folder": Path("runs")}},
        "hyper_parameters": argparse.Namespace(rate=np.float64(epoch), means=np.ones(epoch), tags={epoch}),
        "loss": torch.tensor(float("nan")),
        "rng_state": {"cpu": torch.full([8], epoch, dtype=torch.uint8)},
        "scores": {"accuracy": torch.tensor(float(epoch))},
    }


def test_training_state_changes_no_output(torch, state, read, tmp_path):
    for epoch in (0, 2):
        torch.save(lightning_checkpoint(torch, state, epoch), tmp_path / f"{epoch}.ckpt")
    assert read(tmp_path / "0.ckpt") == read(tmp_path / "2.ckpt")
    assert set(read(tmp_path / "0.ckpt")["tensors"].files) == {f"state_dict.{name}" for name in state}


def test_common_formats_are_read_without_torch(torch, state, tmp_path):
    torch.save(lightning_checkpoint(torch, state, 1), tmp_path / "a.ckpt")
    save_safetensors(state, tmp_path / "a.safetensors")
    script = (
        "import sys, pathlib; from modelmake.stages.torch.checkpoint import stage, formats\n"
        "for name in sys.argv[1:]: assert formats.read(None, pathlib.Path(name), name, False)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "a.ckpt", tmp_path / "a.safetensors"], check=True
    )


def test_weights_key_leaves_the_other_parts_out(torch, state, read, tmp_path):
    path = tmp_path / "a.pt"
    torch.save({"state_dict": {f"{part}.{k}": v for part in ("net", "ema") for k, v in state.items()}}, path)
    for key in ("state_dict.ema", "ema", "ema."):
        assert set(read(path, key)["tensors"].files) == set(state)
    with pytest.raises(StageError, match=r'Did you mean "state_dict\.ema"'):
        read(path, "state_dict.emma")


@pytest.mark.parametrize("name", ["a.safetensors", "a.pt", "legacy.pt", "a.npz"])
def test_a_truncated_file_is_told_wherever_it_is_cut(torch, state, read, tmp_path, name):
    path = tmp_path / name
    if name == "a.npz":
        np.savez(path, a=np.ones(50))
    elif name == "a.safetensors":
        save_safetensors(state, path)
    else:
        torch.save(state, path, _use_new_zipfile_serialization=name == "a.pt")
    whole = path.read_bytes()
    for size in (0, 5, 20, len(whole) // 2, len(whole) - 3):
        path.write_bytes(whole[:size])
        with pytest.raises(StageError, match=f"{name} is truncated"):
            read(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>Sign in</html>", "not a checkpoint: it starts with b'<!DOCTYPE"),
        (b'{"hidden_size": 4}', "not an index of shards"),
        (b'{"weight_map": {"a": "../other.safetensors"}}', "outside its folder"),
        (b'{"weight_map": {"a": "gone.safetensors"}}', '"gone.safetensors", which is missing'),
    ],
)
def test_other_files_are_told_for_what_they_are(read, tmp_path, content, message):
    (tmp_path / "a.bin").write_bytes(content)
    with pytest.raises(StageError, match=message):
        read(tmp_path / "a.bin")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
def test_nan_is_refused_but_infinity_is_not(torch, read, tmp_path, dtype):
    values = torch.tensor([1, float("inf"), -float("inf")], dtype=getattr(torch, dtype))
    save_safetensors({"mask": values}, tmp_path / "a.safetensors")
    read(tmp_path / "a.safetensors")
    save_safetensors({"mask": values, "fc.weight": values * 0}, tmp_path / "a.safetensors")
    with pytest.raises(StageError, match=r"NaN in 1 of its 2 tensors: fc\.weight"):
        read(tmp_path / "a.safetensors")


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_whole_model_needs_trust(torch, read, tmp_path, as_zip):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "a.pt", _use_new_zipfile_serialization=as_zip)
    with pytest.raises(StageError, match=r"(?s)whole pickled model.*state_dict.*trust_pickle=True"):
        read(tmp_path / "a.pt")
    assert set(read(tmp_path / "a.pt", trust_pickle=True)["tensors"].files) == {"weight", "bias"}


@pytest.mark.parametrize("as_zip", [True, False])
def test_pickled_code_runs_only_with_trust(torch, state, read, tmp_path, as_zip):
    marker = tmp_path / "ran"

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    torch.save(
        {"model": state, "hook": MakesFolder()}, tmp_path / "a.pt", _use_new_zipfile_serialization=as_zip
    )
    with pytest.raises(StageError, match=r"(?s)mkdir.*trust_pickle=True"):
        read(tmp_path / "a.pt")
    assert not marker.exists()
    read(tmp_path / "a.pt", trust_pickle=True)
    assert marker.exists()


def test_a_folder_must_hold_one_whole_checkpoint(torch, state, read, tmp_path):
    save_shards(state, tmp_path / "shards", index=False)
    (tmp_path / "shards/model-00002-of-00002.safetensors").unlink()
    with pytest.raises(StageError, match="only 1 of 2 shards"):
        read(tmp_path / "shards")
    for name in ("best.pt", "last.pt"):
        torch.save(state, tmp_path / name)
    with pytest.raises(StageError, match=r"several checkpoints: best\.pt, last\.pt"):
        read(tmp_path)


def test_large_tensors_in_turn_from_several_shards_keep_their_values_and_their_order(
    torch, job, read, tmp_path
):
    state = {f"w{n:02}": torch.full((300, 300), float(n)) for n in range(24)}

    def save():
        shards = {name: f"part-{n % 3}.safetensors" for n, name in enumerate(state)}
        for shard in set(shards.values()):
            save_safetensors({name: state[name] for name in state if shards[name] == shard}, tmp_path / shard)
        (index := tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
        return index

    np.savez(tmp_path / "all.npz", **state)
    for path in (save(), tmp_path / "all.npz"):
        files = read(path)["tensors"].files
        assert list(files) == list(state)
        assert all(job.store.read(files[name]) == state[name].numpy().tobytes() for name in state)
    state["w03"][-1, -1] = state["w04"][0, 0] = float("nan")
    with pytest.raises(StageError, match="NaN in 2 of its 24 tensors: w03, w04"):
        read(save())
