"""Text in and text out, for `compile run` on a model that generates."""

import os
from typing import Any

import numpy as np

from modelmake.core.base.errors import UsageError
from modelmake.runtime.decoding import ENCODER
from modelmake.runtime.generation import folder_of
from modelmake.runtime.model import Model, import_runtime
from modelmake.runtime.tensors import Array, Values
from modelmake.stage_args.samples import VOCABULARIES


def answer(model: Model, prompt: str | None, arrays: Values, max_new_tokens: int) -> tuple[str, Array]:
    """The text that follows a prompt, or an encoder's `arrays`, and its tokens."""
    if not model.generates:
        raise UsageError(
            "--prompt is for a language model, and this is none.\n"
            'Give it arrays with --input, or export it with a task such as "text-generation-with-past".'
        )
    tokenizer = _tokenizer(model)
    if prompt is not None:
        if model.inputs[0].name == "input_features":
            raise UsageError("this model takes speech, and no prompt.\nGive its spectrogram with --input.")
        arrays = _encoded(tokenizer, prompt)
    ids = model.generate(max_new_tokens=max_new_tokens, **arrays)
    new = ids if ENCODER in model.parts else ids[:, arrays["input_ids"].shape[1] :]
    return "\n".join(tokenizer.batch_decode(new, skip_special_tokens=True)), new


def _encoded(tokenizer: Any, prompt: str) -> Values:
    """A chat model gets the prompt as a user's message."""
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": prompt}]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    else:
        ids = tokenizer(prompt)["input_ids"]
    if not ids:
        raise UsageError("the prompt has no tokens.\nGive some text for the model to go on from.")
    return {"input_ids": np.array([ids])}


def _tokenizer(model: Model) -> Any:
    folder = folder_of(model.path)
    # With no vocabulary, transformers makes a tokenizer that knows no word, and says nothing.
    if not any(any(folder.glob(pattern)) for pattern in VOCABULARIES):
        raise UsageError(
            f"there is no tokenizer in {os.path.relpath(folder)}.\n"
            "Save one with the model, or call generate() on tokens."
        )
    transformers = import_runtime("transformers", "hf")
    try:
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        raise UsageError(f"cannot load the tokenizer: {error}\nCall generate() on tokens.") from error
