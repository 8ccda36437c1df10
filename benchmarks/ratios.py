"""The ratios that modelmake is held to."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from benchmarks.engine import WARM_AFTER, WATCHED_REBUILDS


class Ratio(NamedTuple):
    """Each side names series, and a function of their medians gives its figure."""

    scenario: str
    ours: tuple[str, ...]
    peer: str
    theirs: tuple[str, ...]
    faster: float | None = None
    """Theirs over ours must be at least this."""
    at_most: float | None = None
    """Or ours over theirs must be at most this."""
    our_figure: Callable[..., float] = float
    their_figure: Callable[..., float] = float
    unit: Literal["seconds", "bytes", ""] = "seconds"


def _no_op(tool: str, title: str, faster: float) -> Ratio:
    return Ratio("no-op", ("no-op/modelmake",), title, (f"no-op/{tool}",), faster)


def _new_weights(model: str, title: str, *targets: float | None) -> list[Ratio]:
    ways = {"full": "full verification", "quick": "`--verify quick`", "watch": "under `watch`"}
    return [
        Ratio(
            f"{title}, new weights, {way}", (f"{model}/{name}",), "the script", (f"{model}/script",), target
        )
        for (name, way), target in zip(ways.items(), targets, strict=True)
    ]


def _restore(scenario: str, title: str) -> Ratio:
    theirs = ("no-op/modelmake", f"{scenario}/cp")
    return Ratio(
        title,
        (f"{scenario}/modelmake",),
        "a no-op and 3 `cp` of the outputs",
        theirs,
        at_most=1,
        their_figure=lambda no_op, copy: no_op + 3 * copy,
    )


def _latency(model: str, title: str) -> Ratio:
    ours, theirs = (f"latency-{model}/modelmake",), (f"latency-{model}/stock",)
    return Ratio(f"{title}, latency in ONNX Runtime", ours, "the stock export", theirs, at_most=1.03)


def _beside(title: str, name: str, peer: str, at_most: float) -> Ratio:
    ours, theirs = (f"latency-{name}/modelmake",), (f"latency-{name}/stock",)
    return Ratio(f"{title}, latency", ours, peer, theirs, at_most=at_most)


def _decoder(title: str, name: str, theirs: str | None = None, **target: Any) -> Ratio:
    sides = (f"decoder-{name}/modelmake",), (f"decoder-{theirs or name}/builder",)
    return Ratio(f"SmolLM2 in int4, {title}", sides[0], "onnxruntime-genai's builder", sides[1], **target)


RATIOS = [
    _no_op("doit", "doit", 1),
    _no_op("dvc", "DVC", 5),
    _no_op("olive", "Olive", 30),
    *_new_weights("resnet", "ResNet-50", 2.5, 15, 8),
    *_new_weights("minilm", "MiniLM", None, None, None),
    Ratio(
        "MiniLM's five files, new weights, full verification",
        ("family/full",),
        "the script",
        ("family/script",),
        4,
    ),
    Ratio(
        "MiniLM's five files, new weights, `--verify quick`",
        ("family/quick",),
        "the script",
        ("family/script",),
        15,
    ),
    Ratio(
        "cold, four of those files",
        ("first-build/now",),
        "the first release",
        ("first-build/release",),
        at_most=1.3,
    ),
    Ratio("cold, the whole pipeline", ("cold/modelmake",), "doit", ("cold/doit",), 1.5),
    Ratio("cold, the whole pipeline", ("cold/modelmake",), "DVC", ("cold/dvc",), 1.5),
    Ratio(
        "cold, 12 small exports", ("small/modelmake",), "a script each, two at once", ("small/scripts",), 4
    ),
    _restore("back", "a branch and back"),
    _restore("clone", "a fresh clone"),
    Ratio(
        "hashing 3 GiB",
        ("hashing/touched", "hashing/no-op"),
        "`cat`",
        ("hashing/cat",),
        at_most=1.5,
        our_figure=lambda touched, no_op: touched - no_op,
    ),
    _latency("resnet", "ResNet-50"),
    _latency("minilm", "MiniLM"),
    _beside('MiniLM with `runtime="onnxruntime"`', "fused", "the hub's file, fused", 1.05),
    _beside("the same in `int8-dynamic`", "fused-int8", "that file, quantized", 1.1),
    *(
        _beside(f"{title}, refitted {kind}", f"{model}-{suffix}", "a plain conversion", 1.05)
        for model, title in (("resnet", "ResNet-50"), ("minilm", "MiniLM"))
        for suffix, kind in (("tflite", "TFLite"), ("pte", "ExecuTorch"))
    ),
    _decoder("first build, fully verified", "first", at_most=4),
    _decoder("new weights, `--verify quick`", "new", "first", faster=3),
    *(_decoder(f"a token after {length}", f"token-{length}", faster=0.85) for length in (32, 512)),
    _decoder("size", "size", at_most=1.05, unit="bytes"),
    _decoder("perplexity", "perplexity", at_most=1.05, unit=""),
    Ratio(
        f"memory of `watch` after {WATCHED_REBUILDS} rebuilds",
        (f"watch-memory/{WATCHED_REBUILDS}",),
        f"after {WARM_AFTER}",
        (f"watch-memory/{WARM_AFTER}",),
        at_most=1.05,
        unit="bytes",
    ),
    Ratio(
        "cold export of ResNet-50", ("tracking/on",), "with no reads tracked", ("tracking/off",), at_most=1.05
    ),
]
