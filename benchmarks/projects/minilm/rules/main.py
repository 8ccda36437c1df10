from modelmake import convert, export, merge

net = export("net", model="./checkpoint", outputs=["last_hidden_state"])
head = export(
    "head",
    model="models/embedding.py:Embedding",
    inputs={"states": "float32[batch_size,sequence_length,384]"},
    outputs=["embedding"],
)
convert("converted", merge("merged", [net, head]), opset=17)
