"""Has PEFT itself put an adapter on a loaded model."""

import peft
import torch

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job
from modelmake.stage_args.export import Adapter
from modelmake.stages.torch.adapter import OTHER_BASE
from modelmake.stages.torch.tensors import from_store


def adapted(job: Job, module: torch.nn.Module, adapter: Adapter) -> torch.nn.Module:
    """`module` with the adapter's layers in it, or with their effect merged into its weights."""
    folder = job.scratch / "adapter"
    job.store.extract(adapter.config.files, folder)
    kinds = adapter.tensors.data
    state = {
        name: from_store(job.store, file, kinds[name]["dtype"], kinds[name]["shape"])
        for name, file in adapter.tensors.files.items()
    }
    try:
        model = peft.get_peft_model(module, peft.PeftConfig.from_pretrained(str(folder)))
        unused = peft.set_peft_model_state_dict(model, state).unexpected_keys
    except (ValueError, RuntimeError, KeyError) as error:
        raise StageError(
            f"PEFT cannot load {adapter.label} into {type(module).__name__}: {error}\n{OTHER_BASE}"
        ) from error
    if unused:
        raise StageError(
            f'{adapter.label} has "{unused[0]}", which fits nothing in {type(module).__name__}.\n{OTHER_BASE}'
        )
    model.eval()
    result: torch.nn.Module = model.merge_and_unload() if adapter.is_merged else model.get_base_model()
    return result
