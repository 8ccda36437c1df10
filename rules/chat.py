"""A small chat model in int4. `make demo` leaves it out; build it with `compile build chat-device`."""

from modelmake import export, package, quantize

chat = export(
    "chat",
    model="hf://HuggingFaceTB/SmolLM2-135M-Instruct",
    task="text-generation-with-past",
    samples="models/prose.txt",
)
int4 = quantize("chat-int4", chat, mode="int4", max_kl=0.5)
package("chat-device", int4, format="onnxruntime-genai")
