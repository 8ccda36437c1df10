from modelmake import convert, export, merge, optimize, quantize, tflite

net = export("net", model="./checkpoint", outputs=["last_hidden_state"])
head = export(
    "head",
    model="models/embedding.py:Embedding",
    inputs={"states": "float32[batch_size,sequence_length,384]"},
    outputs=["embedding"],
)
convert("converted", merge("merged", [net, head]), opset=17)

optimized = optimize("optimized", net)
quantize("int8", optimized, mode="int8-dynamic")
quantize("int4", optimized, mode="int4")
tflite("lite", net, shapes={"batch_size": 2, "sequence_length": 16})
# One scale for a whole tensor, as the stock quantizer has by default.
quantize("fused-int8", optimize("fused", net, runtime="onnxruntime"), portable=False, per_channel=False)
