"""A model's config, tokenizer and preprocessor files, in the forms that clients read."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import StoredFile
from modelmake.core.worker.job import Job
from modelmake.runtime.model import import_runtime

CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
PREPROCESSOR_CONFIG = "preprocessor_config.json"

_VOCABULARIES = (".model", ".spm", ".tiktoken", "vocab.txt", "vocab.json")


def first_size(config: Mapping[str, Any], *keys: str) -> int | None:
    """The first of `keys` that is a size in `config`. Architectures spell one size in several ways."""
    return next((config[key] for key in keys if isinstance(config.get(key), int) and config[key] > 0), None)


class Companions:
    """The files beside a model. Each method that writes one changes only what is packaged."""

    def __init__(self, job: Job, label: str, files: Mapping[str, StoredFile]) -> None:
        self._job = job
        self._label = label
        self.files = dict(files)

    def parsed(self, name: str) -> dict[str, Any]:
        """The object in a JSON file, or an empty one if there is no such file."""
        try:
            return dict(json.loads(self._job.store.read(self.files[name]))) if name in self.files else {}
        except (ValueError, TypeError) as error:
            raise StageError(
                f'the {name} of "{self._label}" is not a JSON object: {error}.\nSave the model again.'
            ) from error

    def write(self, name: str, document: Mapping[str, Any]) -> None:
        self.files[name] = self._job.store.put(json.dumps(document, indent=2).encode() + b"\n")

    def for_client(self, client: str) -> dict[str, Any]:
        """Take out the byte order marks, which clients refuse, and return the config, which they need."""
        if CONFIG not in self.files:
            raise StageError(
                f'"{self._label}" has no {CONFIG}, which {client} needs.\n'
                'Export it from a transformers model\'s folder or hf://, or use format="triton".'
            )
        for name in [name for name in self.files if name.endswith(".json")]:
            if (text := self._job.store.read(self.files[name])).startswith(b"\xef\xbb\xbf"):
                self.files[name] = self._job.store.put(text[3:])
        return self.parsed(CONFIG)

    def require_tokenizer(self, client: str, *, with_class: bool = False) -> None:
        """Have the two files that a client without transformers reads. Older forms are converted.

        `with_class` has the config name the tokenizer's class, which transformers can tell from the model's.
        """
        missing = [name for name in (TOKENIZER, TOKENIZER_CONFIG) if name not in self.files]
        if with_class and not self.parsed(TOKENIZER_CONFIG).get("tokenizer_class"):
            missing.append(TOKENIZER_CONFIG)
        if not missing:
            return
        remedy = "Save a tokenizer that has one in the model's folder, with save_pretrained."
        if not any(name == TOKENIZER or name.endswith(_VOCABULARIES) for name in self.files):
            raise StageError(
                f'"{self._label}" has no tokenizer, which {client} needs.\n'
                "Save its tokenizer in the model's folder, with save_pretrained."
            )
        given, saved = (Path(tempfile.mkdtemp(dir=self._job.scratch)) for _ in range(2))
        self._job.store.extract(self.files, given)
        loader = import_runtime("transformers", "hf").AutoTokenizer
        lack = f'"{self._label}" lacks a {missing[0]} that {client} reads, and transformers cannot write one'
        try:
            loader.from_pretrained(given, trust_remote_code=False).save_pretrained(saved)
        except Exception as error:  # Each tokenizer refuses in its own way.
            raise StageError(f"{lack}: {str(error).strip().partition(chr(10))[0]}\n{remedy}") from error
        for name in missing:
            if not (saved / name).is_file():
                raise StageError(f"{lack} for its tokenizer.\n{remedy}")
            self.files[name] = self._job.store.put_file(saved / name)

    def inline_chat_template(self) -> None:
        """Copy the chat template into the tokenizer's config, where it was before it had a file."""
        if (file := self.files.get("chat_template.jinja")) and TOKENIZER_CONFIG in self.files:
            template = self._job.store.read(file).decode("utf-8-sig").replace("\r\n", "\n")
            self.write(TOKENIZER_CONFIG, self.parsed(TOKENIZER_CONFIG) | {"chat_template": template})

    def unnest_preprocessor(self) -> None:
        """Give the preprocessor its own file. transformers 5 saves it inside the processor's."""
        processor = self.parsed("processor_config.json")
        nested = processor.get("feature_extractor") or processor.get("image_processor")
        if PREPROCESSOR_CONFIG not in self.files and isinstance(nested, dict):
            owner = {key: processor[key] for key in ("processor_class",) if key in processor}
            self.write(PREPROCESSOR_CONFIG, nested | owner)
