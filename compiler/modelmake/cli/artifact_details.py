"""Puts the details of an artifact, as its manifest has them, into words."""

from collections.abc import Mapping
from typing import Any

from modelmake.core.base.units import spell_size

_OF_ENGINES = ("backend", "precision", "builder", "architectures")

Entries = list[tuple[str, str]]


def sections(details: Mapping[str, Any]) -> dict[str, Entries]:
    """Names and values, under titles. A section that has nothing is left out."""
    dimensions, files = details.get("dimensions", {}), details.get("files", {})
    parts = details.get("parts", {})
    found = {
        "warnings": [("", _text(text)) for text in details.get("warnings", ())],
        "metrics": [(name, f"{value:.6g}") for name, value in details.get("metrics", {}).items()],
        "gates": [(gate["status"], _text(gate["summary"])) for gate in details.get("gates", ())],
        "parts": [(name, part["file"]) for name, part in parts.items() if len(parts) > 1],
        "inputs": list(map(_tensor, details.get("inputs", ()))),
        "outputs": list(map(_tensor, details.get("outputs", ()))),
        "engine": _entries({key: details[key] for key in _OF_ENGINES if key in details}),
        "ranges": [(name, f"{d['low'] or 1} to {d['high']}") for name, d in dimensions.items() if d["high"]],
        "exporter": [("", details["exporter"])] if "exporter" in details else [],
        "opsets": _entries(details.get("opsets")),
        "IR version": [("", str(details["ir_version"]))] if "ir_version" in details else [],
        "files": [(name, spell_size(file["size"])) for name, file in files.items()],
        **{key: _entries(details.get(key)) for key in ("metadata", "verification", "sources", "tools")},
    }
    return {title: entries for title, entries in found.items() if entries}


def operators(details: Mapping[str, Any]) -> list[tuple[str, int]]:
    """Each operator with its count, the most common first."""
    return sorted(details.get("operators", {}).items(), key=lambda entry: -entry[1])


def _tensor(spec: Mapping[str, Any]) -> tuple[str, str]:
    from modelmake.runtime import TensorSpec

    scale = f", scale {spec['scale']:.6g}, zero point {spec['zero_point']}" if "scale" in spec else ""
    return spec["name"], f"{TensorSpec.described(spec)}{scale}"


def _entries(values: Mapping[str, Any] | None) -> Entries:
    return [(key, _text(value)) for key, value in (values or {}).items() if value not in ([], {})]


def _text(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key} {_text(item)}" for key, item in value.items())
    return ", ".join(map(_text, value)) if isinstance(value, list) else str(value).replace("\n", " ")
