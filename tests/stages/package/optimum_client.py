"""Runs packages in Optimum, in its own environment. It reads requests as JSON, and prints the answers."""

import json
import sys

import torch
from optimum import onnxruntime
from sentence_transformers import SentenceTransformer


def answer(request):
    if request["class"] == "SentenceTransformer":
        return SentenceTransformer(request["folder"], backend="onnx").encode(request["texts"]).tolist()
    model = getattr(onnxruntime, request["class"]).from_pretrained(
        request["folder"], **request.get("files", {})
    )
    inputs = {name: torch.tensor(values) for name, values in request["inputs"].items()}
    return model.generate(**inputs, max_new_tokens=request["new_tokens"]).tolist()


print(json.dumps([answer(request) for request in json.load(sys.stdin)]))
