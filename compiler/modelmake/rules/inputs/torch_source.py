"""Declares the actions that read a PyTorch model's files, for any exporter to load it from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from modelmake.core.graph.action import (
    Action,
    Config,
    Consulted,
    Extracted,
    File,
    Label,
    Memory,
    Output,
    optional_arg,
)
from modelmake.core.store.bundle import Bundle
from modelmake.rules.base import preload
from modelmake.rules.base.models import LoraAdapter, TorchModel
from modelmake.rules.base.rule import Data, Rule, TargetFile
from modelmake.rules.inputs.adapter import base_of
from modelmake.rules.inputs.data import data_input, data_label, warn_if_from_step
from modelmake.rules.inputs.download import (
    hub_model,
    hub_snapshot,
    is_remote,
    is_repository,
    model_commit,
    with_remote_code,
)
from modelmake.stage_args.adapter import ReadAdapterArgs
from modelmake.stage_args.config_file import ConfigFile
from modelmake.stage_args.export import (
    AUTO_CLASSES,
    CACHED_TASKS,
    EMBEDDING_TASK,
    Adapter,
    ArchitectureArgs,
    Call,
    Checkpoint,
    CheckpointArgs,
    CodeSource,
    FileSource,
    ModuleWeightsArgs,
    PretrainedSource,
    TaskCheckArgs,
)

FLOATS = ("float32", "float16", "bfloat16", "float64")
_TASK_SYNONYMS = {"image-feature-extraction": "feature-extraction", "causal-lm": "text-generation"}
_PROGRAM_SUFFIXES = (".pt2", ".pt", ".pth", ".ts", ".jit", ".torchscript")


@dataclass(kw_only=True)
class TorchSource:
    """The keywords of `export` that say which model it is. They are checked when it is made."""

    rule: Rule
    model: Data | None
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None
    weights: Data | None = None
    weights_key: str | None = None
    adapter: Data | None = None
    strict: bool = True
    dtype: str | None = None
    task: str | None
    trust_pickle: bool
    trust_remote_code: bool

    def __post_init__(self) -> None:
        rule = self.rule
        if not isinstance(self.model, str | os.PathLike | TargetFile):
            given = "" if self.model is None else f", not a {type(self.model).__name__}"
            raise rule.error(
                f'model must say where the model is{given}.\nGive "file.py:Name", "package.module:Name", '
                '"hf://owner/name", a save_pretrained folder, or a .pt2 or TorchScript file.'
            )
        rule.expect(
            "config",
            self.config,
            (Mapping, str, os.PathLike),
            "a dict, or a YAML, JSON or TOML file",
        )
        rule.expect("weights", self.weights, (str, os.PathLike, TargetFile), "a checkpoint's path or address")
        rule.expect("weights_key", self.weights_key, str, 'a name such as "ema"')
        rule.expect(
            "adapter", self.adapter, (str, os.PathLike, TargetFile), "a LoRA adapter's folder or address"
        )
        self.strict = rule.flag("strict", self.strict, default=True)
        self.trust_pickle = rule.flag("trust_pickle", self.trust_pickle)
        self.trust_remote_code = rule.flag("trust_remote_code", self.trust_remote_code)
        if self.dtype is not None:
            self.dtype = rule.choice("dtype", str(self.dtype).removeprefix("torch."), FLOATS)
        if self.task is not None:
            rule.choice("task", self.task, (*AUTO_CLASSES, *_TASK_SYNONYMS))
        if isinstance(self.config, Mapping):
            if not all(isinstance(key, str) for key in self.config):
                raise rule.error("the keys of config must be strings, since they become keyword arguments.")
            # A copy, since a rules file may change its dict for the next target.
            self.config = rule.plain("config", dict(sorted(self.config.items())))

    def declare(self, call: Call) -> TorchModel:
        """Declare the actions that read the model's files. Call it from `plan`."""
        rule, model, kind = self.rule, self.model, self._kind()
        assert model is not None
        if self.task and kind != "pretrained":
            raise rule.error("task is for a model from the hub or a save_pretrained folder. Leave it out.")
        if self.task == EMBEDDING_TASK and call.method != "forward":
            raise rule.error(f'task="{self.task}" calls the model\'s forward. Leave method out.')
        if self.config and kind == "file":
            raise rule.error("a saved program is made already, so config has no effect. Leave it out.")
        if kind == "file":
            if self.adapter is not None:
                raise rule.error("a saved program has no layers to put an adapter on. Export its class.")
            return self._from_file(model, call)
        given = self.adapter
        if kind == "pretrained" and (base := self._base_of(model)):
            if given is not None:
                raise rule.error("model is an adapter too, and only one can be merged. Name its base model.")
            model, given = base, model
        adapter = None if given is None else self._adapter(given)
        module = self._from_code(model, call) if kind == "code" else self._pretrained(model, call, adapter)
        if adapter is None:
            return module
        loaded = Adapter(
            config=adapter.config.arg, tensors=adapter.tensors.arg, label=Label(adapter.label).arg
        )
        return replace(module, source=module.source.replace(adapter=loaded), adapter=adapter)

    def _base_of(self, model: Data) -> str | None:
        if isinstance(model, TargetFile) or is_remote(model):
            return None
        return base_of(self.rule, self.rule.scope.root / self.rule.path("model", model))

    def _adapter(self, data: Data) -> LoraAdapter:
        rule = self.rule
        rule.require("peft", "peft")
        folder, label = self._checkpoint_input("adapter", data), data_label(rule, "adapter", data)
        reading = self._read(folder, label, None)
        args = ReadAdapterArgs(folder=folder.arg, skeleton=reading["skeleton"].arg, label=Label(label).arg)
        action = rule.action("architecture", args, preload=preload.NUMPY, inspects=True)
        return LoraAdapter(
            label, folder, _tensors(reading, label), action["config"], action["changes"], action["base"]
        )

    def _from_code(self, model: Data, call: Call) -> TorchModel:
        code = self.rule.code("model", os.fspath(model) if isinstance(model, os.PathLike) else model)
        config = self._config()
        checkpoint, tensors = self._given_weights()
        source = CodeSource(code=code.arg, config=config, dtype=self.dtype, checkpoint=checkpoint)
        return TorchModel(source, call, preload.TORCH, tensors=tensors)

    def _from_file(self, model: Data, call: Call) -> TorchModel:
        file = data_input(self.rule, "model", model)
        warn_if_from_step(self.rule, file)
        checkpoint, tensors = self._given_weights()
        source = FileSource(
            file=file.arg, trust_pickle=self.trust_pickle, dtype=self.dtype, checkpoint=checkpoint
        )
        name = file.path if isinstance(file, File) else file.member
        is_torchscript = not name.lower().endswith(".pt2")
        return TorchModel(source, call, preload.TORCH, tensors=tensors, is_torchscript=is_torchscript)

    def _pretrained(self, model: Data, call: Call, adapter: LoraAdapter | None) -> TorchModel:
        rule = self.rule
        rule.require("hf", "transformers")
        label, is_cached = data_label(rule, "model", model), self.task in CACHED_TASKS
        folder: File | Extracted
        if is_cached and is_remote(model):
            folder = Extracted(hub_model(rule, model, with_weights=False))
        else:
            folder = self._checkpoint_input("model", model)
        warn_if_from_step(rule, folder)
        keyword, weights = ("model", model) if self.weights is None else ("weights", self.weights)
        # The weights of a task with a cache wait until the config has shown that it can work.
        waiting = weights if is_cached and is_remote(weights) and is_repository(weights) else None
        path = None if self.weights is None or waiting else self._checkpoint_input(keyword, weights)
        files = self._split_files(folder, label, adapter, path)
        architecture = (
            with_remote_code(rule, files, label) if self.trust_remote_code else files["architecture"]
        )
        config, passed = self._config(), None
        if waiting:
            check = self._check_task(architecture, config, model_commit(rule, waiting))
            path = Extracted(hub_snapshot(rule, waiting, check["commit"]))
        elif is_cached:
            passed = self._check_task(architecture, config, None)["passed"]
        checkpoint, tensors = self._checkpoint(
            path or folder,
            data_label(rule, keyword, weights),
            after=passed,
            modules=files["modules"] if self.task == EMBEDDING_TASK else None,
        )
        source = PretrainedSource(
            architecture=architecture.arg,
            config=config,
            dtype=self.dtype,
            task=_TASK_SYNONYMS.get(self.task or "", self.task),
            has_own_weights=self.weights is None,
            has_own_call=call.inputs is not None or call.method != "forward",
            trust_remote_code=self.trust_remote_code,
            checkpoint=checkpoint,
        )
        return TorchModel(
            source, call, preload.TRANSFORMERS, companions={"": files["published"]}, tensors=tensors
        )

    def _split_files(
        self,
        folder: File | Extracted,
        label: str,
        adapter: LoraAdapter | None,
        weights: File | Extracted | None,
    ) -> Action:
        """Declare the action that separates the files that shape a model's graph from its companions."""
        args = ArchitectureArgs(
            folder=_without_copy(folder),
            label=Label(label).arg,
            trust_remote_code=self.trust_remote_code,
            task=self.task,
        )
        if adapter:
            args = args.replace(adapter=adapter.base.arg, adapter_folder=adapter.folder.arg)
        if weights and self.task == EMBEDDING_TASK:
            args = args.replace(weights_folder=_without_copy(weights))
        return self.rule.action("architecture", args, preload=preload.NUMPY, inspects=True)

    def _check_task(
        self, architecture: Output, config: Mapping[str, Any] | None, commit: Output | None
    ) -> Action:
        assert self.task
        args = TaskCheckArgs(
            architecture=architecture.arg,
            config=config,
            task=self.task,
            trust_remote_code=self.trust_remote_code,
            commit=optional_arg(commit),
        )
        return self.rule.action("architecture", args, preload=preload.TRANSFORMERS, memory=Memory(400 << 20))

    def _given_weights(self) -> tuple[Checkpoint, Output] | tuple[None, None]:
        if self.weights is not None:
            path = self._checkpoint_input("weights", self.weights)
            return self._checkpoint(path, data_label(self.rule, "weights", self.weights))
        if self.weights_key is not None:
            raise self.rule.error("weights_key chooses a part of weights, which is not given.")
        return None, None

    def _kind(self) -> str:
        model = self.model
        assert model is not None
        if isinstance(model, TargetFile) or is_remote(model):
            name = model.name if isinstance(model, TargetFile) else model
            is_file = name.lower().endswith(_PROGRAM_SUFFIXES) or (
                is_remote(model) and not is_repository(model)
            )
            return "file" if is_file else "pretrained"
        path = self.rule.scope.root / self.rule.path("model", model)
        if path.is_dir():
            return "pretrained"
        if ":" in os.fspath(model) and not path.exists():
            return "code"
        if path.suffix.lower() == ".py":
            raise self.rule.error(f'model names a file, but not what is in it.\nWrite "{model}:Name".')
        if path.suffix.lower() == ".onnx":
            raise self.rule.error("that model is ONNX already.\nDeclare it with onnx_file().")
        if not path.exists() and not path.suffix:
            raise self.rule.error(
                f'the model\'s folder "{model}" does not exist.\n'
                'Correct the path. A model on the hub is "hf://owner/name", and a class is "file.py:Name".'
            )
        return "file"

    def _config(self) -> Mapping[str, Any] | None:
        if is_remote(self.config):
            label = Label(data_label(self.rule, "config", self.config))
            return ConfigFile(path=data_input(self.rule, "config", self.config).arg, label=label.arg)
        if isinstance(self.config, str | os.PathLike):
            return Config(self.rule.path("config", self.config)).arg
        return self.config or None

    def _checkpoint_input(self, keyword: str, data: Data) -> File | Extracted:
        if is_remote(data) and is_repository(data):
            if self.task == EMBEDDING_TASK:
                return Extracted(hub_model(self.rule, data, with_weights=True))
            return Extracted(hub_snapshot(self.rule, data))
        return data_input(self.rule, keyword, data)

    def _read(
        self, path: File | Extracted, label: str, key: str | None, after: Output | None = None
    ) -> Action:
        """Declare the action that reads a checkpoint."""
        args = CheckpointArgs(
            path=path.arg,
            label=Label(label).arg,
            key=key,
            trust_pickle=self.trust_pickle,
            of_encoder=self.task == EMBEDDING_TASK,
            after=optional_arg(after),
        )
        return self.rule.action(
            "checkpoint",
            args,
            preload=preload.NUMPY,
            memory=Memory(150 << 20),
            inspects=not self.trust_pickle,
        )

    def _checkpoint(
        self,
        path: File | Extracted,
        label: str,
        *,
        after: Output | None = None,
        modules: Output | None = None,
    ) -> tuple[Checkpoint, Output]:
        """The model's checkpoint as stages take it, and its tensors. Those of `modules` are added to it."""
        action = reading = self._read(path, label, self.weights_key, after)
        if modules:
            args = ModuleWeightsArgs(
                skeleton=reading["skeleton"].arg,
                tensors=_tensors(reading, label).arg,
                modules=modules.arg,
                label=Label(label).arg,
                trust_pickle=self.trust_pickle,
            )
            action = self.rule.action(
                "checkpoint", args, preload=preload.NUMPY, inspects=not self.trust_pickle
            )
        tensors = _tensors(action, label)
        checkpoint = Checkpoint(
            skeleton=Output(action, "skeleton", label=f"the names, shapes or dtypes in {label}").arg,
            tensors=Consulted(tensors).arg,
            versions=Consulted(reading["versions"]).arg,
            label=Label(label).arg,
            strict=self.strict,
            is_chosen=self.weights_key is not None,
        )
        return checkpoint, tensors


def _tensors(reading: Action, label: str) -> Output:
    return Output(reading, "tensors", label=label, unit="tensors")


def _without_copy(folder: File | Extracted) -> Path | Bundle:
    """A folder as a stage takes it. A whole output stays in the store."""
    return folder.output.arg if isinstance(folder, Extracted) and not folder.member else folder.arg
