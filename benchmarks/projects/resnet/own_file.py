"""ResNet-50 as a team's own file would make it."""

from transformers import ResNetConfig, ResNetForImageClassification


def resnet() -> ResNetForImageClassification:
    return ResNetForImageClassification(ResNetConfig.from_pretrained("checkpoint"))
