"""ResNet-50 as one file that takes raw pixels and gives the five likeliest ImageNet classes."""

from modelmake import convert, export, merge

pre = export("resnet-pre", model="models/pre.py:Normalize", inputs={"input": "uint8[batch,3,224,224]"})
net = export(
    "resnet-net", model="hf://microsoft/resnet-50", inputs={"pixel_values": "float32[batch,3,224,224]"}
)
head = export(
    "resnet-head",
    model="models/head.py:TopK",
    config={"k": 5},
    inputs={"logits": "float32[batch,1000]"},
    outputs=["scores", "labels"],
)
convert("resnet", merge("resnet-merged", [pre, net, head]), opset=17)
