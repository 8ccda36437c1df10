"""Finds the config of a transformers model, and the class that loads it for a task."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
import transformers.modeling_utils  # `transformers` is lazy. A fork server loads these once for all workers.
import transformers.models.auto.modeling_auto
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job
from modelmake.stage_args.export import AUTO_CLASSES, CACHED_TASKS, EMBEDDING_TASK, PretrainedSource
from modelmake.stages import torch_private
from modelmake.stages.torch.pretrained import auto_map
from modelmake.stages.torch.pretrained.cache_kinds import cache_problem


class Architecture:
    """A model's config, with the code that came with it. `overrides` is the keyword `config`."""

    def __init__(
        self, job: Job, files: Bundle, overrides: Mapping[str, Any] | None, trust_remote_code: bool
    ) -> None:
        # transformers imports a model's own code from a copy. In its usual cache, that is a hidden input.
        transformers.dynamic_module_utils.HF_MODULES_CACHE = str(job.scratch / "modules")
        self._folder = job.scratch / "architecture"
        job.store.extract(files.files, self._folder)
        self.config = _config(self._folder, overrides or {}, trust_remote_code)
        self._remote = getattr(self.config, "auto_map", {}) if trust_remote_code else {}
        self._saved: str = (self.config.architectures or [""])[0]

    def default_class(self, *, may_generate: bool) -> Any:
        """The class that the checkpoint was saved from, or else the bare model.

        A bare encoder-decoder has no inputs of its own. So with `may_generate` it gets its head.
        """
        saved = self._saved_class()
        is_bare = saved is None or saved is self._mapped("feature-extraction")
        if may_generate and is_bare and self.config.is_encoder_decoder:
            saved = next(filter(None, map(self._mapped, CACHED_TASKS[1:])), saved)
        return saved or self.class_for("feature-extraction")

    def class_for(self, task: str) -> Any:
        if (kind := self._mapped(task)) is None:
            tasks = ", ".join(self.tasks())
            raise StageError(
                f'a {self.config.model_type} model has no task "{task}".\nIt has: {tasks or "none"}.'
            )
        if task == EMBEDDING_TASK:
            # sentence-transformers runs only the encoder of a model that has a class for that, as T5 does.
            return getattr(transformers, f"{kind.__name__.removesuffix('Model')}EncoderModel", kind)
        return kind

    def tasks(self) -> list[str]:
        return [
            task
            for task, auto in AUTO_CLASSES.items()
            if auto in self._remote or type(self.config) in _classes_by_config(auto)
        ]

    def cached_task(self, kind: Any) -> str | None:
        """The task that exports the class `kind` with its cache, if it has a standard one."""
        tasks = CACHED_TASKS[1:] if self.config.is_encoder_decoder else CACHED_TASKS[:1]
        task = next((task for task in tasks if self._mapped(task) is kind), None)
        return task if task and not cache_problem(self.config, kind) else None

    def _saved_class(self) -> Any:
        if not self._saved or "PreTraining" in self._saved:
            return None
        for reference in self._remote.values():
            if str(reference).endswith(f".{self._saved}"):
                return get_class_from_dynamic_module(reference, self._folder)
        return getattr(transformers, self._saved, None)

    def _mapped(self, task: str) -> Any:
        auto = AUTO_CLASSES[task]
        if auto in self._remote:
            return get_class_from_dynamic_module(self._remote[auto], self._folder)
        kinds = _classes_by_config(auto).get(type(self.config), None)
        if kinds is None and auto.endswith("ForCausalLM") and self._saved.endswith("ForCausalLM"):
            # The text half of a multimodal model has a config that no auto class lists.
            return self._saved_class()
        if isinstance(kinds, tuple):
            return next((kind for kind in kinds if kind.__name__ == self._saved), kinds[0])
        return kinds


def _classes_by_config(auto: str) -> Any:
    return torch_private.classes_by_config(getattr(transformers, auto))


def _config(folder: Path, overrides: Mapping[str, Any], trust_remote_code: bool) -> Any:
    if trust_remote_code and (others := auto_map.repositories(dict(overrides))):
        raise StageError(
            f"the auto_map in config takes code from {others[0]}, which cannot be pinned from there.\n"
            "Put that auto_map in the model's own config.json."
        )
    stored, _ = transformers.PreTrainedConfig.get_config_dict(folder)
    if stored.get("model_type") not in transformers.CONFIG_MAPPING:
        if "auto_map" not in stored:
            raise StageError(
                f"transformers {transformers.__version__} has no model type {stored.get('model_type')!r}.\n"
                'Upgrade it, or name the class yourself: model="file.py:Name".'
            )
        if not trust_remote_code:
            raise StageError(
                "the model comes with code of its own.\nRead it, then set trust_remote_code=True."
            )
    if stored.get("model_type") == "timm_wrapper" and not transformers.utils.is_timm_available():
        raise StageError("this model needs the package timm.\nRun: pip install timm")
    config, unused = transformers.AutoConfig.from_pretrained(
        folder, trust_remote_code=trust_remote_code, return_unused_kwargs=True, **overrides
    )
    if stray := sorted(unused.keys() & overrides.keys()):
        raise StageError(
            f'config has "{stray[0]}", which {type(config).__name__} lacks.{suggest(stray[0], vars(config))}'
        )
    config.use_cache, config.return_dict = False, True
    return config


def is_called_by_rule(source: PretrainedSource, kind: Any, config: Any) -> bool:
    """Whether an encoder-decoder is one graph, on the inputs that its rule gives, and does not generate.

    Some, such as BART, make their decoder's inputs from the encoder's. So samples of those are enough.
    """
    if source.has_own_call or not (source.has_array_samples and config.is_encoder_decoder):
        return source.has_own_call
    try:
        with torch_private.fake_tensors():
            kind(config).eval()(input_ids=torch.ones(2, 4, dtype=torch.int64))
    except Exception:  # Each refuses in its own way.
        return False
    return True
