"""A small chat model in int4. `make demo` leaves it out; build it with `compile build chat-int4`."""

from modelmake import export, quantize

chat = export(
    "chat",
    model="hf://HuggingFaceTB/SmolLM2-135M-Instruct",
    task="text-generation-with-past",
    samples="models/prose.txt",
)
quantize("chat-int4", chat, mode="int4", max_kl=0.5)
