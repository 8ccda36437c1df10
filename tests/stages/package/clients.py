"""Runs a package in a real client."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.projects import REPOSITORY

HERE = Path(__file__).parent
TOOLS = REPOSITORY / ".tools"


def answers(command, requests):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, input=json.dumps(requests, default=str), env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def transformers_js(*requests):
    """The result of a pipeline for each request: its `task`, `folder`, `dtype`, `input` and `options`."""
    node = shutil.which("node") or shutil.which("node", path=TOOLS / "node/bin")
    if not (node and (TOOLS / "transformers-js/stamp").exists()):
        pytest.skip("needs Node.js, and `make .tools/transformers-js/stamp`")
    return answers([node, HERE / "transformers_js.mjs", TOOLS / "transformers-js"], requests)


def optimum(*requests):
    """Optimum's answer to each request, as optimum_client.py takes them. `make test-models` installs it."""
    return answers([TOOLS / "optimum/bin/python", "-P", HERE / "optimum_client.py"], requests)


def genai(folder, prompt, new_tokens):
    """The tokens of `prompt` and those that follow it, and their text."""
    import onnxruntime_genai

    model = onnxruntime_genai.Model(str(folder))
    tokenizer = onnxruntime_genai.Tokenizer(model)
    given = tokenizer.encode(prompt)
    settings = onnxruntime_genai.GeneratorParams(model)
    settings.set_search_options(max_length=len(given) + new_tokens)
    generator = onnxruntime_genai.Generator(model, settings)
    generator.append_tokens(given)
    while not generator.is_done():
        generator.generate_next_token()
    tokens = generator.get_sequence(0)
    return tokens.tolist(), tokenizer.decode(tokens)
