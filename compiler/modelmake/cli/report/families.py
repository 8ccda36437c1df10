"""The page's plots: for each family of a model's variants, their quality against their size and latency."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from modelmake.workspace.targets import Targets

_COSINE = "cosine with its own source"


def families(declared: Targets, targets: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A plot for each model and each metric that two of its variants have, or else one of their cosines."""
    members: defaultdict[str, list[Mapping[str, Any]]] = defaultdict(list)
    roots: dict[str, str] = {}
    for target in targets:
        source = declared.declared[target["name"]].rule.source_rule
        # A target comes after its sources.
        roots[target["name"]] = roots.get(source.name if source else "", target["name"])
        if target["size"] and target["status"] not in ("failed", "skipped"):
            members[roots[target["name"]]].append(target)
    return [{"name": root, **plot} for root, variants in members.items() for plot in _plots(variants)]


def _plots(variants: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    figures: defaultdict[str, dict[str, float]] = defaultdict(dict)
    spreads = {}
    for variant in variants:
        for gate in variant["gates"]:
            if gate["value"] is not None and gate["kind"] != "size":
                title = f"{gate['name']} on {gate['data']}" if "data" in gate else gate["name"]
                figures[title][variant["name"]] = gate["value"]
                if "spread" in gate:
                    spreads[variant["name"]] = gate["spread"]
                # A baseline has been measured, whether or not it has a gate of its own.
                if baseline := gate.get("baseline"):
                    figures[title].setdefault(baseline["name"], baseline["value"])
    latencies = figures.pop("latency", {})
    names = {variant["name"] for variant in variants}
    qualities = {metric: values for metric, values in figures.items() if len(names & values.keys()) > 1}
    cosines = {variant["name"]: variant["cosine"] for variant in variants if variant["cosine"] is not None}
    if not qualities and len(set(cosines.values())) > 1:
        qualities = {_COSINE: cosines}
    for metric, values in qualities.items():
        points = [
            {
                "name": name,
                "quality": values[name],
                "size": v["size"],
                "latency": latencies.get(name),
                "spread": spreads.get(name),
            }
            for v in variants
            if (name := v["name"]) in values
        ]
        yield {"metric": metric, "points": points}
