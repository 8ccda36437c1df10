"""The first half of `derive`: it names each derived tensor by its recipe and the hashes of its sources.

It reads no weight. So `explain` can run it, and count the tensors that would be computed.
"""

from onnx import NodeProto

from modelmake.core.base.hashing import hash_json
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.recipes import RecipeKeysArgs
from modelmake.stages.onnx.slots import Slot, slot_of
from modelmake.stages.recipes.sources import slot_hash
from modelmake.stages.recipes.stored import StoredRecipes


def run(job: Job, args: RecipeKeysArgs) -> Outputs:
    recipes = StoredRecipes.load(job.store, args.recipes)
    keys = {"": ""}
    for name, tensor in recipes.sources.items():
        slot = slot_of(tensor)
        keys[name] = (
            hash_json([slot_hash(args.weights, slot), tensor.data_type, *tensor.dims]) if slot else name
        )
    for node in recipes.nodes:
        operator = NodeProto(op_type=node.op_type, domain=node.domain, attribute=node.attribute)
        call = [
            operator.SerializeToString(deterministic=True).hex(),
            None if node.domain else recipes.opset,
            [keys[name] for name in node.input],
            [recipes.results[name][1:] for name in node.output],
        ]
        keys |= {name: hash_json([call, place]) for place, name in enumerate(node.output)}
    return {
        "keys": Bundle({Slot.at(name).name: StoredFile((keys[name].encode(),)) for name in recipes.outputs})
    }
