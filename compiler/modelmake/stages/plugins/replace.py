"""The stage that replaces subgraphs of a slot graph with plugin nodes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from onnx_graphsurgeon.logger import G_LOGGER

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.plugins import CONFIG_FILE, ReplacePluginsArgs
from modelmake.stages.onnx.parts import require_one_part
from modelmake.stages.onnx.slots import CONSTANT_NODES, Graph, checker_fault
from modelmake.stages.plugins.config import ConfigEntry, Instance, Metadata, config_text, read_config
from modelmake.stages.plugins.graph_index import GraphIndex
from modelmake.stages.plugins.graphsurgeon import ConstantReader
from modelmake.stages.plugins.pattern import Pattern, check_selection, find_patterns, no_patterns
from modelmake.stages.plugins.plugin import Plugin
from modelmake.stages.plugins.record import save_record
from modelmake.stages.plugins.selection import Outcome, Selection
from modelmake.stages.plugins.surgery import apply_patches

_MOST_WARNINGS = 3

Found: TypeAlias = dict[Plugin, Sequence[Instance]]
Start: TypeAlias = Callable[[str, Pattern | None, Metadata | None], Plugin]


def run(job: Job, args: ReplacePluginsArgs) -> Outputs:
    """Give the new "graph", the "config" that was used with the counts as its data, and a "record"."""
    plugin_dir, config = args.plugin_dir, args.config
    # GraphPattern prints several lines for each node that it tries.
    G_LOGGER.severity = G_LOGGER.WARNING
    source = Graph.load(job.store, args.graph)
    require_one_part(source.model, "its source")
    model, main = (
        source.model,
        GraphIndex(source.model.graph, hoisted=args.graph.data.get(CONSTANT_NODES, ())),
    )

    def start(name: str, pattern: Pattern | None, listed: Metadata | None) -> Plugin:
        job.progress(name)
        return Plugin(model, main, ConstantReader(job, args.weights, name), pattern, listed)

    patterns = find_patterns(plugin_dir) if plugin_dir else {}
    if config:
        found = _listed(
            job, start, read_config(config, args.config_label), patterns, args.include, args.exclude
        )
    else:
        found = _matched(start, patterns, args.include, args.exclude)
    selection = Selection(model, main, from_config=config is not None, for_config=args.for_config)
    outcomes = selection.choose(dict(sorted(found.items(), key=lambda item: item[0].name)))
    _report(job, outcomes)
    patches = [patch for outcome in outcomes.values() for patch in outcome.patches]
    if not patches and not args.allow_no_match:
        if plugin_dir and not config and not patterns:
            raise StageError(no_patterns(plugin_dir))
        raise StageError(_no_match(args.config_label if config else None, plugin_dir, outcomes))

    record = save_record(job.store, {plugin: outcome.patches for plugin, outcome in outcomes.items()})
    apply_patches(model, main, patches, selection.values)
    if (fault := checker_fault(model)) and not checker_fault(Graph.load(job.store, args.graph).model):
        raise StageError(
            f"with its plugins, the model is not valid ONNX: {fault.splitlines()[0]}\n"
            'If a plugin only shares its name with a standard operator, give its metadata a "domain".'
        )
    return {"graph": source.save(job.store), "config": _config(job, outcomes), "record": record}


def _matched(
    start: Start, patterns: Mapping[str, Pattern], include: Sequence[str] | None, exclude: Sequence[str]
) -> Found:
    check_selection(include, exclude, list(patterns))
    plugins: dict[str, Plugin] = {}
    for folder, pattern in patterns.items():
        if (include is None or folder in include) and folder not in exclude:
            plugin = start(folder, pattern, None)
            if (other := plugins.setdefault(plugin.name, plugin).pattern) and other is not pattern:
                raise pattern.error(f'{other.path} has the name "{plugin.name}" too.\nRename one of them.')
    return {plugin: plugin.matches for plugin in plugins.values()}


def _listed(
    job: Job,
    start: Start,
    entries: Sequence[ConfigEntry],
    patterns: Mapping[str, Pattern],
    include: Sequence[str] | None,
    exclude: Sequence[str],
) -> Found:
    check_selection(include, exclude, sorted({*patterns, *(entry.metadata.name for entry in entries)}))
    by_name: dict[str, ConfigEntry] = {}
    for entry in entries:
        earlier = by_name.get(entry.metadata.name, ConfigEntry(entry.metadata, []))
        if earlier.metadata != entry.metadata:
            raise StageError(
                f'the config has two plugins named "{entry.metadata.name}".\nRename one of them.'
            )
        by_name[entry.metadata.name] = ConfigEntry(entry.metadata, [*earlier.instances, *entry.instances])
    found: Found = {}
    for name, entry in by_name.items():
        if name in exclude:
            continue
        # A config has the name that the metadata gives, which need not be that of the folder.
        others = (
            folder for folder in patterns if folder not in by_name and patterns[folder].metadata.name == name
        )
        folder = name if name in patterns else next(others, name)
        if (include is None or {name, folder} & {*include}) and folder not in exclude:
            if patterns and folder not in patterns:
                job.warn(
                    f'plugin "{name}" has no pattern, only what the config says.{suggest(name, patterns)}'
                )
            found[start(name, patterns.get(folder), entry.metadata)] = entry.instances
    return found


def _report(job: Job, outcomes: Mapping[Plugin, Outcome]) -> None:
    for plugin, outcome in outcomes.items():
        print(f"{plugin.name}: {len(outcome.patches)} replaced, {len(outcome.skipped)} skipped")
        lines = outcome.skipped[:_MOST_WARNINGS]
        if more := len(outcome.skipped) - len(lines):
            lines.append(f"and {more} more")
        if lines:
            job.warn(
                "\n".join([f'plugin "{plugin.name}" skips {len(outcome.skipped)} of its matches:', *lines])
            )


def _no_match(config: str | None, plugin_dir: str | None, outcomes: Mapping[Plugin, Outcome]) -> str:
    if any(outcome.skipped for outcome in outcomes.values()):
        cause = "every match was left as it is by replace_with_plugin()"
    elif config:
        cause = f"{config} lists no instance of the plugins asked for"
    else:
        tried = ", ".join(plugin.name for plugin in outcomes) or "none"
        cause = f"no plugin in {plugin_dir} has a match in the model (tried: {tried})"
    return f"{cause}.\nIf that is as it should be, set allow_no_match=True (--allow-no-match)."


def _config(job: Job, outcomes: Mapping[Plugin, Outcome]) -> Bundle:
    entries, summary = [], dict[str, Any]()
    for plugin, outcome in outcomes.items():
        regions = [patch.region for patch in outcome.patches]
        if regions:
            entries.append(ConfigEntry(plugin.listed, [region.instance for region in regions]))
        summary[plugin.name] = {
            "op": plugin.metadata.op,
            "replaced": len(regions),
            "skipped": outcome.skipped,
        }
    return Bundle({CONFIG_FILE: job.store.put(config_text(entries).encode())}, {"plugins": summary})
