"""Third-party vision models, each at its smallest or with fewer blocks, and the input that it is given."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import kornia
import segmentation_models_pytorch as smp
import timm
import torch
from torch import nn
from torchvision import models, ops
from torchvision.models import detection, segmentation
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN

BATCH = "float32[b=2,3,64,64]"
ANY_SIZE = "float32[b=2,3,h=64,w=96]"
STRIDE_32 = "float32[b=2,3,32*h=2,32*w=3]"
ONE_IMAGE = "float32[1,3,h=64,w=96]"
FIXED = "float32[1,3,64,96]"
GRAY = "float32[b=2,1,h=24,w=32]"
PATCHES = "float32[b=2,1,32,32]"


class Entry(NamedTuple):
    make: Callable[[], nn.Module]
    input: str
    is_detector: bool = False
    """Each output has a row for each detection, and nearly equal scores may come in either order."""
    ranges: dict[str, tuple[int, None]] | None = None


class Suppression(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return ops.nms(torch.cat([x[:, :2], x[:, :2] + x[:, 2:4]], 1), x[:, 4], 0.3)


class Regions(nn.Module):
    def __init__(self, pool: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.pool = pool
        self.register_buffer("boxes", torch.tensor([[0, 2.0, 3, 30, 40], [0, 10, 8, 60, 20]]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.pool(x, self.boxes, (4, 4), 0.5)


class Deformable(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.offsets, self.conv = nn.Conv2d(3, 18, 3, padding=1), ops.DeformConv2d(3, 4, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.conv(x, self.offsets(x))


def resnet() -> nn.Module:
    return models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=10)


def detector(kind: type[nn.Module], input: str = FIXED, **settings: Any) -> Entry:
    """A detector on two levels of a small ResNet."""

    def make() -> nn.Module:
        backbone = BackboneWithFPN(resnet(), {"layer1": "0", "layer2": "1"}, [64, 128], 32)
        ratios = (1.0,) if kind is detection.FCOS else (0.5, 1.0)
        anchors = AnchorGenerator(((16,), (32,), (64,)), (ratios,) * 3)
        if issubclass(kind, detection.FasterRCNN):
            own = {"rpn_anchor_generator": anchors, "rpn_post_nms_top_n_test": 20}
        else:
            own = {"anchor_generator": anchors, "detections_per_img": 20}
        model = kind(backbone, num_classes=2, min_size=64, max_size=128, **own, **settings)
        # The heads start with weights so small that all scores would be equal.
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        return model

    return Entry(make, input, is_detector=True)


def reflecting(make: Callable[[], nn.Module]) -> Entry:
    """A filter that pads by reflection. kornia takes an image smaller than the padding, unlike ONNX."""
    return Entry(make, GRAY, ranges={"h": (8, None), "w": (8, None)})


def from_timm(name: str, input: str = ANY_SIZE, **settings: Any) -> Entry:
    return Entry(partial(timm.create_model, name, num_classes=10, **settings), input)


def from_smp(kind: type[nn.Module], **settings: Any) -> Entry:
    return Entry(partial(kind, "tu-resnet10t", encoder_weights=None, classes=3, **settings), STRIDE_32)


ONE_EACH = (1, 1, 1, 1)
MODELS = {
    "timm-resnet": from_timm("resnet10t"),
    "timm-efficientnet": from_timm("test_efficientnet"),
    "timm-same-padding": from_timm("test_efficientnet", pad_type="same"),
    "timm-nfnet": from_timm("test_nfnet"),
    "timm-convnext": from_timm("convnext_atto", depths=ONE_EACH),
    "timm-mambaout": from_timm("test_mambaout"),
    "timm-poolformer": Entry(
        partial(timm.models.MetaFormer, depths=ONE_EACH, dims=(16, 16, 32, 32)), ANY_SIZE
    ),
    "timm-pvt": from_timm("pvt_v2_b0", depths=ONE_EACH),
    "timm-vit": from_timm("vit_tiny_patch16_224", BATCH, img_size=64, depth=2),
    "timm-vit-any-size": from_timm("vit_tiny_patch16_224", STRIDE_32, depth=2, dynamic_img_size=True),
    "timm-cait": from_timm("cait_xxs24_224", BATCH, img_size=64, depth=1),
    "timm-eva": from_timm("eva02_tiny_patch14_224", BATCH, img_size=64, patch_size=16, depth=1),
    "timm-xcit": from_timm("xcit_nano_12_p16_224", depth=1),
    "timm-swin": from_timm(
        "swin_tiny_patch4_window7_224", BATCH, img_size=64, window_size=4, depths=(2, 1), num_heads=(3, 6)
    ),
    "timm-mixer": Entry(partial(timm.models.MlpMixer, img_size=64, num_blocks=2, embed_dim=32), BATCH),
    "torchvision-resnet": Entry(resnet, ANY_SIZE),
    "torchvision-squeezenet": Entry(partial(models.squeezenet1_1, num_classes=10), ANY_SIZE),
    "torchvision-shufflenet": Entry(partial(models.ShuffleNetV2, [2, 1, 1], [8, 16, 32, 64, 64]), ANY_SIZE),
    "torchvision-densenet": Entry(partial(models.DenseNet, 8, (2, 2), 16), ANY_SIZE),
    "torchvision-vit": Entry(partial(models.VisionTransformer, 64, 16, 2, 2, 32, 64), BATCH),
    "torchvision-swin": Entry(partial(models.SwinTransformer, [4, 4], 16, [2, 1], [2, 2], [4, 4]), BATCH),
    "torchvision-fcn": Entry(
        lambda: segmentation.FCN(
            models._utils.IntermediateLayerGetter(resnet(), {"layer2": "out"}),
            segmentation.fcn.FCNHead(128, 3),
        ),
        ANY_SIZE,
    ),
    "torchvision-deeplab": Entry(
        lambda: segmentation.DeepLabV3(
            models._utils.IntermediateLayerGetter(resnet(), {"layer2": "out"}),
            segmentation.deeplabv3.DeepLabHead(128, 3, (2, 4)),
        ),
        ANY_SIZE,
    ),
    "torchvision-lraspp": Entry(
        lambda: segmentation.LRASPP(
            models._utils.IntermediateLayerGetter(resnet(), {"layer1": "low", "layer2": "high"}), 64, 128, 3
        ),
        ANY_SIZE,
    ),
    "torchvision-faster-rcnn": detector(detection.FasterRCNN, ONE_IMAGE),
    "torchvision-faster-rcnn-fixed": detector(detection.FasterRCNN),
    "torchvision-mask-rcnn": detector(detection.MaskRCNN, box_detections_per_img=4),
    "torchvision-keypoint-rcnn": detector(
        detection.KeypointRCNN,
        box_detections_per_img=2,
        keypoint_head=nn.Identity(),
        keypoint_predictor=nn.ConvTranspose2d(32, 3, 4, 2),
    ),
    "torchvision-retinanet": detector(detection.RetinaNet, score_thresh=0.01),
    "torchvision-fcos": detector(detection.FCOS, score_thresh=0.05),
    "torchvision-nms": Entry(Suppression, "float32[n=40,5]"),
    "torchvision-roi-align": Entry(partial(Regions, ops.roi_align), ONE_IMAGE),
    "torchvision-roi-pool": Entry(partial(Regions, ops.roi_pool), ONE_IMAGE),
    "torchvision-deform-conv": Entry(Deformable, ANY_SIZE),
    "smp-unet": from_smp(smp.Unet, decoder_channels=(32, 16, 16, 8, 8)),
    "smp-fpn": from_smp(smp.FPN, decoder_pyramid_channels=32, decoder_segmentation_channels=32),
    "smp-linknet": from_smp(smp.Linknet),
    "smp-pspnet": from_smp(smp.PSPNet, psp_out_channels=32),
    "smp-deeplab": from_smp(smp.DeepLabV3Plus, decoder_channels=32),
    "smp-segformer": from_smp(smp.Segformer, decoder_segmentation_channels=32),
    "kornia-sobel": Entry(kornia.filters.Sobel, GRAY),
    "kornia-gaussian-blur": reflecting(partial(kornia.filters.GaussianBlur2d, (5, 5), (1.5, 1.5))),
    "kornia-median-blur": reflecting(partial(kornia.filters.MedianBlur, (3, 3))),
    "kornia-canny": reflecting(kornia.filters.Canny),
    "kornia-harris": reflecting(partial(kornia.feature.CornerHarris, 0.04)),
    "kornia-pyramid-down": reflecting(kornia.geometry.PyrDown),
    "kornia-rotate": Entry(lambda: kornia.geometry.Rotate(torch.tensor([30.0])), GRAY),
    "kornia-hsv": Entry(kornia.color.RgbToHsv, ANY_SIZE),
    "kornia-lab": Entry(kornia.color.RgbToLab, ANY_SIZE),
    "kornia-hardnet": Entry(partial(kornia.feature.HardNet, pretrained=False), PATCHES),
    "kornia-sift": Entry(partial(kornia.feature.SIFTDescriptor, 32), PATCHES),
}


def make(name: str) -> nn.Module:
    return MODELS[name].make().eval()
