"""The `signature` stage: the inputs that samples imply. New values in them change nothing here."""

from collections import defaultdict
from io import BytesIO

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.export import DeclaredInput, SampleSignatureArgs


def run(job: Job, args: SampleSignatureArgs) -> Outputs:
    """Gives `signature`. An axis whose size varies is dynamic, and axes that vary together are one."""
    samples = args.samples
    shapes = defaultdict(list)
    dtypes: dict[str, str] = {}
    for member, file in samples.files.items():
        index, _, name = member.partition("/")
        array = np.load(BytesIO(job.store.read(file)))
        shapes[name].append(array.shape)
        dtype, first = dtypes.setdefault(name, array.dtype.name), shapes[name][0]
        if array.dtype.name != dtype or array.ndim != len(first):
            sample = samples.data["names"][int(index)]
            raise StageError(
                f'"{name}" is {array.dtype}{list(array.shape)} in {sample}, '
                f"and {dtype}{list(first)} before.\n"
                "Give it one dtype and one rank in all samples."
            )
    names: dict[tuple[int, ...], str] = {}

    def dimension(name: str, axis: int, sizes: tuple[int, ...]) -> int | str:
        if len(set(sizes)) == 1:
            return sizes[0]
        is_batch = axis == 0 and "batch" not in names.values()
        return names.setdefault(sizes, "batch" if is_batch else f"{name}_dim_{axis}")

    inputs: list[DeclaredInput] = [
        {
            "place": [name],
            "dtype": dtypes[name],
            "dims": [dimension(name, axis, sizes) for axis, sizes in enumerate(zip(*seen, strict=True))],
        }
        for name, seen in shapes.items()
    ]
    examples = {name: next(size for size in (*sizes, 2) if size > 1) for sizes, name in names.items()}
    feeds_decoder = any(name.startswith("decoder_") for name in shapes)
    return {
        "signature": Bundle(data={"inputs": inputs, "examples": examples, "feeds_decoder": feeds_decoder})
    }
