from modelmake import convert, custom

labels = custom("labels", "steps.py:labels", inputs={"text": "http://127.0.0.1:8617/labels.txt"})
network = custom("network", "steps.py:network", inputs={"labels": labels}, params={"width": 64})
convert("legacy", network.file("model.onnx"), opset=13)
