"""The architectures of the coverage run: each family's smallest variant, or a shrunken one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import timm
import torch
import transformers
from torchvision import models
from torchvision.models import detection, segmentation, video
from torchvision.models.convnext import CNBlockConfig
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.efficientnet import FusedMBConvConfig, MBConvConfig

transformers.logging.set_verbosity_error()


@dataclass(frozen=True)
class Case:
    library: str
    task: str
    build: Callable[[], torch.nn.Module]
    batch: Callable[[int], object]  # new random inputs for so many samples


def noise(*shape):
    return lambda count: torch.randn(count, *shape)


def pictures(side=64):
    return noise(3, side, side)


def tokens(count):
    return torch.randint(3, 100, (count, 12))


def padding(count):
    return (torch.arange(12) < 12 - torch.arange(count)[:, None] % 3).long()


def named(**inputs):
    return lambda count: {name: make(count) for name, make in inputs.items()}


def vision(build, *args, side=64, task="classification", batch=None, **settings):
    settings = {"num_classes": 10} | settings
    return Case("torchvision", task, partial(build, *args, **settings), batch or pictures(side))


def segmenter(build):
    return vision(build, task="segmentation", weights_backbone=None)


def detector(kind, levels, **settings):
    """The whole detector, with its resizing and NMS, on a narrow backbone."""

    def build(num_classes):
        body = models.mobilenet_v3_small(width_mult=0.5).features[:9]
        layers = {str(index): str(level) for level, index in enumerate((0, 1, 3, 8)[-levels:])}
        widths = [body[int(index)].out_channels for index in layers]
        extra = detection.retinanet.LastLevelP6P7(32, 32) if levels == 3 else None
        backbone = BackboneWithFPN(body, layers, widths, 32, extra)
        return kind(backbone, num_classes, min_size=64, max_size=64, **settings)

    return vision(build, task="detection")


def from_timm(name, side=64, task="classification", **settings):
    """`name` is a registered one, or the class where no registered one can be shrunk."""
    build = partial(timm.create_model, name) if isinstance(name, str) else name
    return Case("timm", task, partial(build, num_classes=10, **settings), pictures(side))


def hub(name, task, batch, **settings):
    def build():
        kind = getattr(transformers, name)
        return kind(kind.config_class(**settings))

    return Case("transformers", task, build, batch)


ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}
TWO_SIDED = {"d_model": 32} | {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 64))
}
WORDS = {"vocab_size": 100, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
WAVES = ENCODER | {
    "conv_dim": (16, 16, 16),
    "conv_stride": (5, 4, 4),
    "conv_kernel": (10, 4, 4),
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
}
PROPOSALS = {"rpn_post_nms_top_n_test": 10, "box_detections_per_img": 5}
TEXT = named(input_ids=tokens, attention_mask=padding)
TRANSLATION = named(input_ids=tokens, attention_mask=padding, decoder_input_ids=tokens)
PIXELS, SOUND = named(pixel_values=pictures()), named(input_values=noise(1600))


def language(name, task="language", **settings):
    return hub(name, task, TEXT, **WORDS | ENCODER | settings)


def backbone(*stages):
    return transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[8, 16, 24, 32],
        depths=[1, 1, 1, 1],
        out_features=[f"stage{stage}" for stage in stages],
    )


TORCHVISION = {
    "resnet": vision(models.ResNet, models.resnet.BasicBlock, [1, 1, 1, 1], side=32),
    "squeezenet": vision(models.squeezenet1_1),
    "densenet": vision(models.DenseNet, 8, (2, 2, 2, 2), 16),
    "googlenet": vision(models.googlenet, aux_logits=False, init_weights=False, side=32),
    "mobilenet_v2": vision(models.mobilenet_v2, width_mult=0.25),
    "mobilenet_v3": vision(models.mobilenet_v3_small, width_mult=0.5),
    "mnasnet": vision(models.mnasnet0_5),
    "shufflenet_v2": vision(models.shufflenet_v2_x0_5),
    "efficientnet_v2": vision(
        models.EfficientNet,
        [FusedMBConvConfig(2, 3, 2, 8, 16, 2), MBConvConfig(4, 3, 2, 16, 24, 2)],
        0.2,
    ),
    "regnet": vision(
        models.RegNet, models.regnet.BlockParams([1, 2], [16, 32], [8, 8], [1, 1], [2, 2], 0.25)
    ),
    "convnext": vision(models.ConvNeXt, [CNBlockConfig(16, 32, 1), CNBlockConfig(32, None, 2)]),
    "vit": vision(models.VisionTransformer, 64, 16, 2, 2, 32, 64),
    "swin": vision(models.SwinTransformer, [4, 4], 16, [2, 2], [2, 2], [4, 4]),
    "maxvit": vision(models.MaxVit, (64, 64), 16, 4, [16, 32], [1, 1], 8, 0.1),
    "r2plus1d": vision(
        video.VideoResNet,
        video.resnet.BasicBlock,
        [video.resnet.Conv2Plus1D] * 4,
        [1, 1, 1, 1],
        video.resnet.R2Plus1dStem,
        task="video",
        batch=noise(3, 4, 16, 16),
    ),
    "lraspp": segmenter(segmentation.lraspp_mobilenet_v3_large),
    "deeplab_v3": vision(
        lambda num_classes: segmentation.DeepLabV3(
            models._utils.IntermediateLayerGetter(
                models.mobilenet_v3_small().features, {"4": "out"}
            ),
            segmentation.deeplabv3.DeepLabHead(40, num_classes),
        ),
        task="segmentation",
    ),
    "ssdlite": vision(
        detection.ssdlite320_mobilenet_v3_large, task="detection", weights_backbone=None
    ),
    "retinanet": detector(detection.RetinaNet, 3, score_thresh=0.0),
    "faster_rcnn": detector(detection.FasterRCNN, 4, **PROPOSALS),
}

TIMM = {
    "nfnet": from_timm("test_nfnet"),
    "byobnet": from_timm("test_byobnet"),
    "mambaout": from_timm("test_mambaout"),
    "mobilenet_v4": from_timm("mobilenetv4_conv_small_050"),
    "tf_efficientnet_lite": from_timm("tf_efficientnet_lite0"),
    "lcnet": from_timm("lcnet_035"),
    "ghostnet": from_timm("ghostnet_050"),
    "dla": from_timm("dla46x_c"),
    "mobilevit": from_timm("mobilevit_xxs"),
    "edgenext": from_timm("edgenext_xx_small", depths=(1, 2, 2, 2)),
    "efficientvit": from_timm("efficientvit_b0", head_widths=(64, 64)),
    "levit": from_timm("levit_128s", img_size=64, embed_dim=(32, 48, 64), depth=(1, 1, 1)),
    "poolformer": from_timm(timm.models.MetaFormer, depths=(1, 1, 1, 1), dims=(16, 24, 32, 48)),
    "mlp_mixer": from_timm(timm.models.MlpMixer, img_size=64, num_blocks=2, embed_dim=32),
    "xcit": from_timm("xcit_nano_12_p16_224", img_size=64, depth=2, embed_dim=32),
    "pvt_v2": from_timm("pvt_v2_b0", depths=(1, 1, 1, 1), embed_dims=(16, 16, 40, 32)),
    "eva02": from_timm("eva02_tiny_patch14_224", 56, img_size=56, depth=2, embed_dim=48),
    "swin_v2": from_timm(
        "swinv2_tiny_window8_256", img_size=64, embed_dim=48, depths=(2, 2), num_heads=(2, 2)
    ),
    "focalnet": from_timm(timm.models.FocalNet, embed_dim=8, depths=(1, 1, 1, 1)),
    "repvgg": from_timm("repvgg_a0"),
    "resnest": from_timm("resnest14d", 32, base_width=16),
    "rexnet": from_timm("rexnet_100", width_mult=0.3, depth_mult=0.4),
    "cait": from_timm("cait_xxs24_224", img_size=64, depth=2, embed_dim=32),
    "coat": from_timm("coat_lite_tiny", img_size=64, serial_depths=(1, 1, 1, 1)),
    "sequencer": from_timm(
        "sequencer2d_s",
        56,
        "recurrent",
        layers=(1, 1, 1, 1),
        embed_dims=(16, 32, 32, 32),
        hidden_sizes=(8, 8, 8, 8),
    ),
}

TRANSFORMERS = {
    "bert": language("BertForSequenceClassification"),
    "distilbert": language("DistilBertForQuestionAnswering", hidden_dim=64),
    "roberta": language("RobertaForMaskedLM"),
    "albert": language("AlbertForTokenClassification", embedding_size=16),
    "mobilebert": language(
        "MobileBertForSequenceClassification", embedding_size=16, intra_bottleneck_size=16
    ),
    "deberta_v2": language(
        "DebertaV2ForSequenceClassification",
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        pooler_hidden_size=32,
    ),
    "modernbert": language("ModernBertForMaskedLM", local_attention=4),
    "gpt2": language("GPT2LMHeadModel"),
    "opt": language("OPTForCausalLM", ffn_dim=64, word_embed_proj_dim=32),
    "bloom": language("BloomForCausalLM"),
    "llama": language("LlamaForCausalLM", num_key_value_heads=1),
    "gemma2": language("Gemma2ForCausalLM", num_key_value_heads=1, head_dim=16, sliding_window=4),
    "mixtral": language("MixtralForCausalLM", num_key_value_heads=1, num_local_experts=4),
    "gpt_neox": language("GPTNeoXForCausalLM"),
    "qwen3": language("Qwen3ForCausalLM", num_key_value_heads=1, head_dim=16),
    "fnet": hub("FNetForMaskedLM", "language", named(input_ids=tokens), **WORDS, **ENCODER),
    "convbert": language("ConvBertForSequenceClassification", embedding_size=32),
    "t5": hub(
        "T5ForConditionalGeneration",
        "language",
        TRANSLATION,
        **WORDS,
        d_model=32,
        d_kv=16,
        d_ff=64,
        num_layers=1,
        num_heads=2,
    ),
    "bart": hub("BartForConditionalGeneration", "language", TRANSLATION, **WORDS, **TWO_SIDED),
    "mamba": language("MambaForCausalLM", "recurrent", state_size=4),
    "rwkv": hub(
        "RwkvForCausalLM",
        "recurrent",
        named(input_ids=tokens),
        **WORDS,
        hidden_size=32,
        num_hidden_layers=2,
    ),
    "wav2vec2": hub("Wav2Vec2ForCTC", "audio", SOUND, **WAVES),
    "wavlm": hub("WavLMForSequenceClassification", "audio", SOUND, **WAVES),
    "conformer": hub("Wav2Vec2ConformerForCTC", "audio", SOUND, **WAVES, vocab_size=32),
    "speech_to_text": hub(
        "Speech2TextForConditionalGeneration",
        "audio",
        named(input_features=noise(40, 80), decoder_input_ids=tokens),
        **WORDS,
        **TWO_SIDED,
        conv_channels=32,
    ),
    "ast": hub(
        "ASTForAudioClassification",
        "audio",
        named(input_values=noise(48, 32)),
        **ENCODER,
        max_length=48,
        num_mel_bins=32,
    ),
    "whisper": hub(
        "WhisperForConditionalGeneration",
        "audio",
        named(input_features=noise(80, 40), decoder_input_ids=tokens),
        **WORDS,
        **TWO_SIDED,
        max_source_positions=20,
        decoder_start_token_id=1,
    ),
    "encodec": hub(
        "EncodecModel",
        "audio",
        named(input_values=noise(1, 640)),
        hidden_size=16,
        num_filters=4,
        upsampling_ratios=[4, 4],
        codebook_size=16,
        target_bandwidths=[12.0],
    ),
    "dinov2": hub(
        "Dinov2ForImageClassification", "classification", PIXELS, **ENCODER, patch_size=16
    ),
    "clip": hub(
        "CLIPModel",
        "classification",
        named(input_ids=tokens, pixel_values=pictures()),
        text_config=WORDS | ENCODER,
        vision_config=ENCODER | {"image_size": 64, "patch_size": 16},
        projection_dim=16,
    ),
    "segformer": hub(
        "SegformerForSemanticSegmentation",
        "segmentation",
        PIXELS,
        depths=[1, 1, 1, 1],
        hidden_sizes=[8, 16, 40, 32],
        decoder_hidden_size=32,
    ),
    "upernet": hub(
        "UperNetForSemanticSegmentation",
        "segmentation",
        PIXELS,
        backbone_config=backbone(1, 2, 3, 4),
        hidden_size=16,
        use_auxiliary_head=False,
    ),
    "dpt": hub(
        "DPTForSemanticSegmentation",
        "segmentation",
        PIXELS,
        **ENCODER | {"num_hidden_layers": 4},
        image_size=64,
        backbone_out_indices=[0, 1, 2, 3],
        neck_hidden_sizes=[8, 16, 24, 32],
        fusion_hidden_size=16,
    ),
    "swin2sr": hub(
        "Swin2SRForImageSuperResolution",
        "super-resolution",
        named(pixel_values=pictures(16)),
        image_size=16,
        embed_dim=32,
        depths=[2],
        num_heads=[2],
        window_size=4,
    ),
    "yolos": hub(
        "YolosForObjectDetection",
        "detection",
        PIXELS,
        **ENCODER,
        image_size=[64, 64],
        num_detection_tokens=5,
    ),
    "detr": hub(
        "DetrForObjectDetection",
        "detection",
        PIXELS,
        **TWO_SIDED,
        backbone_config=backbone(4),
        num_queries=5,
    ),
    "rt_detr": hub(
        "RTDetrForObjectDetection",
        "detection",
        PIXELS,
        **TWO_SIDED,
        backbone_config=backbone(2, 3, 4),
        encoder_in_channels=[16, 24, 32],
        encoder_hidden_dim=32,
        decoder_in_channels=[32, 32, 32],
        num_queries=5,
    ),
}

MODELS = TORCHVISION | TIMM | TRANSFORMERS
