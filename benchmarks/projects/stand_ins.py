"""Write tiny checkpoints with the interfaces of ResNet-50 and MiniLM: `python stand_ins.py FOLDER`."""

import sys

import torch
from transformers import BertConfig, BertModel, ResNetConfig, ResNetForImageClassification

torch.manual_seed(0)
resnet = ResNetForImageClassification(
    ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1], num_labels=1000)
)
resnet.save_pretrained(f"{sys.argv[1]}/resnet")
config = BertConfig(hidden_size=384, num_hidden_layers=1, intermediate_size=64)
BertModel(config).save_pretrained(f"{sys.argv[1]}/minilm")
