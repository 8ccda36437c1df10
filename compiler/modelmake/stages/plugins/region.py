"""Finds the nodes that lie between an instance's inputs and its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

from modelmake.core.base.errors import suggest
from modelmake.stages.plugins.config import Instance
from modelmake.stages.plugins.graph_index import GraphIndex, Place


@dataclass(frozen=True)
class Region:
    scope: GraphIndex
    instance: Instance
    nodes: Sequence[int]
    """The positions of the region's nodes, in the order that they run."""
    constants: Sequence[Place]
    """The constants that the nodes use, whether listed among the inputs or not."""

    @property
    def own(self) -> set[int]:
        """The nodes that no other instance may have. Those that only prepare a constant can be shared."""
        return {*self.nodes} - self.scope.fixed | {
            self.scope.producers[name] for name in self.instance.outputs
        }


class Regions:
    def __init__(self, main: GraphIndex) -> None:
        self._scopes = {scope.path: scope for scope in main.walk()}
        self._homes: dict[str, list[GraphIndex]] = {}
        for scope in self._scopes.values():
            for name in scope.producers:
                self._homes.setdefault(name, []).append(scope)

    def of(self, instance: Instance) -> Region:
        """Raises ValueError."""
        scope = self._scope(instance)
        for name in filter(None, (*instance.outputs, *instance.inputs)):
            if scope.find(name) is None:
                raise ValueError(f'there is no tensor "{name}".{suggest(name, scope.defined)}')
            if name in instance.outputs and name not in scope.producers:
                raise ValueError(f'"{name}" cannot be an output, as no node of that graph computes it.')
        nodes: set[int] = set()
        constants = []
        inputs, seen, pending = set(instance.inputs), set(instance.outputs), list(instance.outputs)
        is_open = False
        while pending:
            name = pending.pop()
            if (place := scope.find(name)) and name in place.scope.constants:
                constants.append(place)
            elif name not in inputs and name not in scope.producers:
                is_open = True
            if name not in inputs and name in scope.producers:
                nodes.add(index := scope.producers[name])
                pending += [used for used in scope.uses[index] if used not in seen]
                seen.update(scope.uses[index])
        region = Region(scope, instance, sorted(nodes), constants)
        if is_open:
            raise ValueError(
                f'its subgraph also uses "{_forgotten(region)}", which is not among its inputs.\n'
                "List it there."
            )
        return region

    def _scope(self, instance: Instance) -> GraphIndex:
        if instance.graph:
            if instance.graph not in self._scopes:
                raise ValueError(
                    f'there is no graph "{instance.graph}".{suggest(instance.graph, self._scopes)}'
                )
            return self._scopes[instance.graph]
        main = self._scopes[""]
        homes = self._homes.get(instance.outputs[0], [main])
        if len(homes) > 1 and main not in homes:
            paths = ", ".join(f'"{scope.path}"' for scope in homes)
            raise ValueError(f"several bodies have a tensor of that name.\nAdd graph: with one of {paths}.")
        return homes[0]


def _forgotten(region: Region) -> str:
    """The missing input: where the model's other tensors flow in, and not the far end that they come from."""
    scope, inputs = region.scope, set(region.instance.inputs)
    inside = {name for name in inputs if not scope.is_fixed(name)}
    tainted: dict[str, str] = {}
    for index in region.nodes:
        uses = scope.uses[index]
        foreign = [
            tainted.get(name, name)
            for name in uses
            if name not in inputs and (name in tainted or not (name in inside or scope.is_fixed(name)))
        ]
        outputs = scope.nodes[index].output
        if inside.intersection(uses) or set(outputs).intersection(region.instance.outputs):
            inside.update(outputs)
            tainted.update(dict.fromkeys(outputs, foreign[0]) if foreign else {})
    return next(tainted[name] for name in region.instance.outputs if name in tainted)
