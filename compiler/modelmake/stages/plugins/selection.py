"""Decides which instances are replaced, and refuses those that would lose a weight."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import onnx

from modelmake.stages.onnx.scopes import Names
from modelmake.stages.onnx.slots import slot_of
from modelmake.stages.onnx.split.structure import Structure
from modelmake.stages.plugins.config import Instance
from modelmake.stages.plugins.graph_index import GraphIndex, Place
from modelmake.stages.plugins.patch import Patch, make_patch
from modelmake.stages.plugins.plugin import Plugin
from modelmake.stages.plugins.region import Region, Regions


@dataclass
class Outcome:
    """The results for one plugin's instances, in the order that they were given."""

    patches: list[Patch] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


class Selection:
    def __init__(
        self, model: onnx.ModelProto, main: GraphIndex, *, from_config: bool, for_config: bool
    ) -> None:
        """Start an empty selection.

        With `for_config`, the matches only go into a config, and are judged as they will be there.
        """
        self._model = model
        self._from_config = from_config
        self._exempts_scalars = from_config or for_config
        self._regions = Regions(main)
        self.values = Names(name for scope in main.walk() for name in scope.defined)
        self._node_names = Names(node.name for scope in main.walk() for node in scope.nodes)
        self._taken: dict[tuple[GraphIndex, int], Patch] = {}
        self._matched: dict[Plugin, dict[object, Instance]] = {}

    def choose(self, instances: Mapping[Plugin, Sequence[Instance]]) -> dict[Plugin, Outcome]:
        """Choose the instances to replace.

        Of two that overlap, the larger wins, then the first plugin by name, then the earlier one.
        """
        found = [(plugin, self._region(plugin, one)) for plugin in instances for one in instances[plugin]]

        def rank(number: int) -> tuple[object, ...]:
            plugin, region = found[number]
            return region.scope.depth, -len(region.own), plugin.name, region.nodes[-1]

        results = {number: self._attempt(*found[number]) for number in sorted(range(len(found)), key=rank)}
        outcomes = {plugin: Outcome() for plugin in instances}
        for number, (plugin, region) in enumerate(found):
            if isinstance(result := results[number], Patch):
                outcomes[plugin].patches.append(result)
            else:
                outcomes[plugin].skipped.append(f"{region.instance} {result}")
        return outcomes

    def _region(self, plugin: Plugin, instance: Instance) -> Region:
        try:
            return self._regions.of(instance)
        except ValueError as error:
            raise plugin.error(instance, str(error)) from None

    def _attempt(self, plugin: Plugin, region: Region) -> Patch | str:
        """The patch, or why there is none."""
        own = [(region.scope, index) for index in sorted(region.own)]
        holders, scope = [], region.scope
        while scope.holder:
            holders.append(scope.holder)
            scope = scope.holder[0]
        if rival := next((self._taken[node] for node in (*own, *holders) if node in self._taken), None):
            return f'overlaps {rival.region.instance}, of plugin "{rival.plugin.name}"'
        if (patch := make_patch(plugin, region, self.values, self._node_names)) is None:
            return "was left as it is by replace_with_plugin()"
        self._keep_weights(patch)
        self._taken.update(dict.fromkeys(own, patch))
        return patch

    def _keep_weights(self, patch: Patch) -> None:
        plugin, instance = patch.plugin, patch.region.instance
        passed = {name for node in patch.nodes for name in node.input}
        for place in patch.region.constants:
            if place.name in passed or not self._is_weight(place) or self._was_read(patch, place):
                continue
            tensor = place.scope.constants[place.name]
            spelled = f"{onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name}{list(tensor.dims)}"
            built_in = (
                "\nIf the plugin has that number built in, read its .values in the pattern, to check it."
                if math.prod(tensor.dims) == 1
                else ""
            )
            raise plugin.error(
                instance,
                f'its subgraph uses the weight "{place.name}" ({spelled}), which the plugin would not get.\n'
                f"List it among the inputs, or have the pattern put its values in the attributes.{built_in}",
            )

    def _is_weight(self, place: Place) -> bool:
        """Shapes and axes are not weights, and neither is a number that is written into a Constant node."""
        tensor = place.scope.constants[place.name]
        if math.prod(tensor.dims) == 1 and (self._exempts_scalars or place.name in place.scope.producers):
            return False
        return slot_of(tensor) is not None or self._structure.is_weight(place.name, tensor)

    def _was_read(self, patch: Patch, place: Place) -> bool:
        plugin, instance = patch.plugin, patch.region.instance
        if place in patch.read or not self._from_config:
            return place in patch.read or place in plugin.reader.read
        # A config may hold values that its pattern once read. They are good while it still gives the same.
        twin = self._matches(plugin).get((patch.region.scope.path, instance.outputs))
        if twin is None or place not in plugin.reader.read:
            return False
        if not twin.has_attributes_of(instance):
            raise plugin.error(
                instance,
                f'its attributes are not those that the pattern now makes from the weight "{place.name}".\n'
                "Match again, or leave the config out.",
            )
        return True

    def _matches(self, plugin: Plugin) -> Mapping[object, Instance]:
        if plugin not in self._matched:
            matches = (
                plugin.matches if plugin.pattern and plugin.pattern.has("get_matching_subgraphs") else ()
            )
            self._matched[plugin] = {(match.graph, match.outputs): match for match in matches}
        return self._matched[plugin]

    @cached_property
    def _structure(self) -> Structure:
        return Structure(self._model)
