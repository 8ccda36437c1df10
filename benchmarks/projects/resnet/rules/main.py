from modelmake import convert, export, merge, quantize

pre = export("pre", model="models/pre.py:Normalize", inputs={"input": "uint8[batch,3,224,224]"})
net = export("net", model="./checkpoint", inputs={"pixel_values": "float32[batch,3,224,224]"})
head = export(
    "head",
    model="models/head.py:TopK",
    config={"k": 5},
    inputs={"logits": "float32[batch,1000]"},
    outputs=["scores", "labels"],
)
converted = convert("converted", merge("merged", [pre, net, head]), opset=17)
quantize("int8", converted, mode="int8-dynamic")
