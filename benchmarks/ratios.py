"""The figures that are given as ratios, each with its two sides."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from benchmarks.engine import WARM_AFTER, WATCHED_REBUILDS


class Ratio(NamedTuple):
    """Each side names series, and a function of their medians gives its figure."""

    scenario: str
    ours: tuple[str, ...]
    peer: str
    theirs: tuple[str, ...]
    is_speedup: bool = False
    """Whether the ratio is theirs over ours, and not ours over theirs."""
    our_figure: Callable[..., float] = float
    their_figure: Callable[..., float] = float
    unit: Literal["seconds", "bytes", ""] = "seconds"


def _beside_script(scenario: str, ours: str, script: str) -> Ratio:
    return Ratio(scenario, (ours,), "the script", (script,), is_speedup=True)


def _restore(scenario: str, title: str) -> Ratio:
    return Ratio(
        title,
        (f"{scenario}/modelmake",),
        "a no-op and 3 `cp` of the outputs",
        ("no-op/modelmake", f"{scenario}/cp"),
        their_figure=lambda no_op, copy: no_op + 3 * copy,
    )


def _latency(title: str, name: str, peer: str) -> Ratio:
    return Ratio(f"{title}, latency", (f"latency-{name}/modelmake",), peer, (f"latency-{name}/stock",))


def _decoder(title: str, name: str, theirs: str | None = None, **form: Any) -> Ratio:
    sides = (f"decoder-{name}/modelmake",), (f"decoder-{theirs or name}/builder",)
    return Ratio(f"SmolLM2 in int4, {title}", sides[0], "onnxruntime-genai's builder", sides[1], **form)


RATIOS = [
    *(
        _beside_script(f"the pipeline, {title}", name, "cold/script")
        for name, title in {
            "weights/quick": "new weights, `--verify quick`",
            "weights/watch": "new weights, under `watch`",
            "weights/watch-own-file": "the same, if the model's own file imports transformers",
            "head/watch": "a head edit, under `watch`",
        }.items()
    ),
    _restore("back", "the pipeline, a branch and back"),
    _restore("clone", "the pipeline, a fresh clone"),
    _beside_script("MiniLM, new weights", "minilm/full", "minilm/script"),
    _beside_script("MiniLM, new weights, `--verify quick`", "minilm/quick", "minilm/script"),
    _beside_script("MiniLM, new weights, under `watch`", "minilm/watch", "minilm/script"),
    _beside_script("MiniLM's five files, new weights", "family/full", "family/script"),
    _beside_script("MiniLM's five files, new weights, `--verify quick`", "family/quick", "family/script"),
    Ratio("four of those files, cold", ("first-build/now",), "the first release", ("first-build/release",)),
    Ratio(
        "12 small exports, cold",
        ("small/modelmake",),
        "a script each, two at once",
        ("small/scripts",),
        is_speedup=True,
    ),
    Ratio(
        "hashing 3 GiB",
        ("hashing/touched", "hashing/no-op"),
        "`cat`",
        ("hashing/cat",),
        our_figure=lambda touched, no_op: touched - no_op,
    ),
    _latency("ResNet-50", "resnet", "the stock export"),
    _latency("MiniLM", "minilm", "the stock export"),
    _latency('MiniLM with `runtime="onnxruntime"`', "fused", "the hub's file, fused"),
    _latency("the same in `int8-dynamic`", "fused-int8", "that file, quantized"),
    *(
        _latency(f"{title}, refitted {kind}", f"{model}-{suffix}", "a plain conversion")
        for model, title in (("resnet", "ResNet-50"), ("minilm", "MiniLM"))
        for suffix, kind in (("tflite", "TFLite"), ("pte", "ExecuTorch"))
    ),
    _decoder("first build, fully verified", "first"),
    _decoder("new weights, `--verify quick`", "new", "first", is_speedup=True),
    *(_decoder(f"a token after {length}", f"token-{length}", is_speedup=True) for length in (32, 512)),
    _decoder("size", "size", unit="bytes"),
    _decoder("perplexity", "perplexity", unit=""),
    Ratio(
        f"memory of `watch` after {WATCHED_REBUILDS} rebuilds",
        (f"watch-memory/{WATCHED_REBUILDS}",),
        f"after {WARM_AFTER}",
        (f"watch-memory/{WARM_AFTER}",),
        unit="bytes",
    ),
    Ratio("ResNet-50's export, cold", ("tracking/on",), "with no reads tracked", ("tracking/off",)),
]
