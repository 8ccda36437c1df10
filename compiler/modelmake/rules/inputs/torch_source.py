"""Declares the actions that read a PyTorch model's files, for any exporter to load it from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import Config, Consulted, Extracted, File, Label, Memory, Output
from modelmake.rules.base import preload
from modelmake.rules.base.rule import Data, Rule, TargetFile
from modelmake.rules.inputs.data import data_input, data_label, warn_if_from_step
from modelmake.rules.inputs.download import hub_snapshot, is_remote, is_repository

# Spelled out so that a typo fails before anything is built. A test compares them with the stage's.
TASKS = (
    "feature-extraction",
    "fill-mask",
    "text-classification",
    "token-classification",
    "question-answering",
    "multiple-choice",
    "image-classification",
    "text-generation",
)
FLOATS = ("float32", "float16", "bfloat16", "float64")
_TASK_SYNONYMS = {"image-feature-extraction": "feature-extraction", "causal-lm": "text-generation"}
_PROGRAM_SUFFIXES = (".pt2", ".pt", ".pth", ".ts", ".jit", ".torchscript")
_TRANSFORMERS = (*preload.TORCH, "modelmake.stages.export.pretrained.model")


@frozen
class LoadableModel:
    args: Mapping[str, Any]
    """The fields of the stage's `Source`. Of the weights, only those that it consults are in its key."""
    preload: tuple[str, ...]
    tensors: Output | None
    companions: Output | None
    """Files that go beside the artifact."""


@dataclass
class TorchSource:
    """The keywords of `export` that say which model it is. Making one checks them."""

    rule: Rule
    model: Data | None
    config: Mapping[str, Any] | str | os.PathLike[str] | None
    weights: Data | None
    weights_key: str | None
    strict: bool
    dtype: str | None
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
            "config", self.config, (Mapping, str, os.PathLike), "a dict, or a YAML, JSON or TOML file"
        )
        rule.expect("weights", self.weights, (str, os.PathLike, TargetFile), "a checkpoint's path or address")
        rule.expect("weights_key", self.weights_key, str, 'a name such as "ema"')
        self.strict = rule.flag("strict", self.strict, default=True)
        self.trust_pickle = rule.flag("trust_pickle", self.trust_pickle)
        self.trust_remote_code = rule.flag("trust_remote_code", self.trust_remote_code)
        if self.dtype is not None:
            rule.choice("dtype", str(self.dtype).removeprefix("torch."), FLOATS)
        if self.task is not None:
            rule.choice("task", self.task, (*TASKS, *_TASK_SYNONYMS))
        if isinstance(self.config, Mapping):
            if not all(isinstance(key, str) for key in self.config):
                raise rule.error("the keys of config must be strings, since they become keyword arguments.")
            # A copy, since a rules file may change its dict for the next target.
            self.config = rule.plain("config", dict(sorted(self.config.items())))

    def declare(self) -> LoadableModel:
        """Call it from `plan`."""
        rule, model, kind = self.rule, self.model, self._kind()
        assert model is not None
        if self.task and kind != "pretrained":
            raise rule.error("task is for a model from the hub or a save_pretrained folder. Leave it out.")
        if self.config and kind == "file":
            raise rule.error("a saved program is made already, so config has no effect. Leave it out.")
        args: dict[str, Any] = {
            "config": self._config(),
            "dtype": self.dtype and str(self.dtype).split(".")[-1],
        }
        companions = None
        if kind == "code":
            args["code"] = rule.code("model", os.fspath(model) if isinstance(model, os.PathLike) else model)
        elif kind == "file":
            warn_if_from_step(rule, file := data_input(rule, "model", model))
            args |= {"file": file, "trust_pickle": self.trust_pickle}
        else:
            rule.require("hf", "transformers")
            folder, label = self._checkpoint_input("model", model), data_label(rule, "model", model)
            warn_if_from_step(rule, folder)
            reading = {
                "folder": folder.output if isinstance(folder, Extracted) and not folder.member else folder,
                "label": Label(label),
                "trust_remote_code": self.trust_remote_code,
            }
            stage = "export.pretrained.files:run"
            action = rule.action("architecture", stage, reading, preload=preload.NUMPY, inspects=True)
            companions = action["companions"]
            args |= {
                "architecture": action["architecture"],
                "task": _TASK_SYNONYMS.get(self.task or "", self.task),
                "has_own_weights": self.weights is None,
                "trust_remote_code": self.trust_remote_code,
            }
            if self.weights is None:
                args["checkpoint"] = self._checkpoint(folder, label)
        if self.weights is not None:
            path = self._checkpoint_input("weights", self.weights)
            args["checkpoint"] = self._checkpoint(path, data_label(rule, "weights", self.weights))
        elif self.weights_key is not None and kind != "pretrained":
            raise rule.error("weights_key chooses a part of weights, which is not given.")
        tensors = args["checkpoint"]["tensors"].output if "checkpoint" in args else None
        return LoadableModel(
            args, _TRANSFORMERS if kind == "pretrained" else preload.TORCH, tensors, companions
        )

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

    def _config(self) -> Config | Mapping[str, Any] | None:
        if isinstance(self.config, str | os.PathLike):
            return Config(self.rule.path("config", self.config))
        return self.config or None

    def _checkpoint_input(self, keyword: str, data: Data) -> File | Extracted:
        if is_remote(data) and is_repository(data):
            return Extracted(hub_snapshot(self.rule, data))
        return data_input(self.rule, keyword, data)

    def _checkpoint(self, path: File | Extracted, label: str) -> dict[str, Any]:
        action = self.rule.action(
            "checkpoint",
            "export.checkpoint.stage:run",
            {"path": path, "label": Label(label), "key": self.weights_key, "trust_pickle": self.trust_pickle},
            preload=preload.NUMPY,
            memory=Memory(150 << 20),
            inspects=not self.trust_pickle,
        )
        return {
            "skeleton": Output(action, "skeleton", label=f"the names, shapes or dtypes in {label}"),
            "tensors": Consulted(Output(action, "tensors", label=label, unit="tensors")),
            "versions": Consulted(action["versions"]),
            "label": Label(label),
            "strict": self.strict,
            "is_chosen": self.weights_key is not None,
        }
