"""Models from transformers and timm, with batches for them, and their export."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import timm
import torch
import transformers

Batch = dict[str, torch.Tensor]
CHECKED_LENGTH = 12


@dataclass
class Case:
    model: Any
    # The model's inputs by name, for a number of rows and a length.
    inputs: Callable[[int, int], Batch]
    constants: dict[str, object] = field(default_factory=dict)
    export_length: int = 9

    def __call__(self, batch: Batch) -> torch.Tensor:
        """The model's first output."""
        inputs = {name: tensor for name, tensor in batch.items() if name != "labels"}
        output = self.model(**inputs, **self.constants)
        return output if isinstance(output, torch.Tensor) else output[0]

    def export(self, path: Path) -> None:
        inputs = self.inputs(3, self.export_length)
        shapes = torch.export.ShapesCollection()
        for tensor in inputs.values():
            shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
            if tensor.dim() == 2:
                shapes[tensor][1] = torch.export.Dim.AUTO
        arguments = {**inputs, **self.constants}
        program = torch.export.export(self.model, (), arguments, dynamic_shapes=shapes)
        program.example_inputs = None
        torch.export.save(program, path)

    def without_dropout(self) -> "Case":
        """Leaves only BatchNorm in training mode, so that two programs can be compared."""
        self.model.eval()
        for layer in self.model.modules():
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
                layer.train()
        return self


def tokens(rows: int, length: int) -> torch.Tensor:
    return torch.randint(4, 60, (rows, length))


def padded(rows: int, length: int) -> Batch:
    mask = torch.arange(length) < torch.randint(length // 2, length + 1, (rows, 1))
    return {"input_ids": tokens(rows, length), "attention_mask": mask.long()}


def encoder(model: Any) -> Case:
    return Case(model, padded)


def decoder(model: Any) -> Case:
    return Case(model, padded, {"use_cache": False})


def translator(model: Any) -> Case:
    def inputs(rows: int, length: int) -> Batch:
        return {**padded(rows, length), "decoder_input_ids": tokens(rows, length // 2 + 1)}

    return Case(model, inputs, {"use_cache": False})


def pictures(model: Any, side: int) -> Case:
    name = "pixel_values" if isinstance(model, transformers.PreTrainedModel) else "x"
    return Case(model, lambda rows, _: {name: torch.randn(rows, 3, side, side)})


def whisper(model: Any) -> Case:
    def inputs(rows: int, length: int) -> Batch:
        shape = (rows, model.config.num_mel_bins, 2 * model.config.max_source_positions)
        return {"input_features": torch.randn(shape), "decoder_input_ids": tokens(rows, length)}

    return Case(model, inputs, {"use_cache": False})


def waves(model: Any) -> Case:
    return Case(model, lambda rows, length: {"input_values": torch.randn(rows, 200 * length)})


def published(name: str) -> Case:
    """Downloads one of PUBLISHED."""
    if name.startswith("timm/"):
        return pictures(timm.create_model(f"hf-hub:{name}", pretrained=True), 224)
    kind, task = PUBLISHED[name]
    return kind(getattr(transformers, f"AutoModelFor{task}").from_pretrained(name))


PUBLISHED: dict[str, Any] = {
    "timm/resnet18.a1_in1k": None,
    "google/vit-base-patch16-224": (lambda model: pictures(model, 224), "ImageClassification"),
    "distilbert/distilbert-base-uncased": (encoder, "SequenceClassification"),
    "distilbert/distilgpt2": (decoder, "CausalLM"),
    "google-t5/t5-small": (translator, "Seq2SeqLM"),
    "openai/whisper-tiny": (whisper, "SpeechSeq2Seq"),
}

# Each configuration takes those of these that it knows.
SMALL = {
    **dict.fromkeys(["hidden_size", "d_model", "dim", "embedding_size", "word_embed_proj_dim"], 16),
    **dict.fromkeys(["intermediate_size", "hidden_dim", "d_ff", "ffn_dim"], 24),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim", "moe_intermediate_size"], 24),
    **dict.fromkeys(["num_hidden_layers", "encoder_layers", "decoder_layers"], 2),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "num_decoder_layers"], 2),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 2),
    **dict.fromkeys(["head_dim", "d_kv", "num_mel_bins", "patch_size"], 8),
    **dict.fromkeys(["vocab_size", "max_position_embeddings", "max_target_positions"], 64),
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 1),
    "pooler_hidden_size": 16,
    "rotary_dim": 4,
    "image_size": 32,
    "max_source_positions": 12,
}


def small(model_type: str, task: str, **changes: object) -> Any:
    default = transformers.AutoConfig.for_model(model_type)
    known = {*default.to_dict(), *default.attribute_map}
    sizes = {name: value for name, value in SMALL.items() if name in known}
    config = transformers.AutoConfig.for_model(model_type, **{**sizes, **changes})
    return getattr(transformers, f"AutoModel{task}").from_config(config)


def tiny(name: str) -> Case:
    """Makes one of SAME_KINDS or FURTHER, with random weights."""
    torch.manual_seed(0)
    if name in TIMM:
        model = timm.create_model(name, num_classes=5, **TIMM[name])
        case = pictures(model, 32 if name in SAME_KINDS else 64)
    else:
        kind, task = next(key for key, names in TRANSFORMERS.items() if name in names.split())
        case = kind(small(name, task, **CHANGES.get(name, {})))
    # Layers that start at zero would hide those before them.
    for weight in case.model.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.1)
    # Its loop over time fixes the length.
    if name == "mamba":
        case.export_length = CHECKED_LENGTH
    return case


TRANSFORMERS: dict[tuple[Callable[[Any], Case], str], str] = {
    (encoder, "ForSequenceClassification"): "distilbert bert roberta albert electra deberta-v2 "
    "mpnet modernbert convbert roformer",
    (decoder, "ForCausalLM"): "gpt2 llama mistral qwen2 qwen3 gemma gemma2 phi phi3 gpt_neox gptj "
    "opt bloom falcon olmo2 starcoder2 mixtral qwen3_moe mamba",
    (translator, "ForSeq2SeqLM"): "t5 mt5 bart marian pegasus",
    (lambda model: pictures(model, 32), "ForImageClassification"): "vit deit beit dinov2",
    (whisper, "ForSpeechSeq2Seq"): "whisper",
    (waves, "ForCTC"): "wav2vec2 hubert",
}
SOUND = {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
CHANGES: dict[str, dict[str, Any]] = {
    "whisper": {"begin_suppress_tokens": None},
    "deit": {"architectures": ["DeiTForImageClassification"]},
    "qwen3_moe": {"experts_implementation": "batched_mm", "num_experts": 16},
    "wav2vec2": SOUND,
    "hubert": SOUND,
}
TIMM: dict[str, dict[str, Any]] = {
    "resnet18": {"channels": (4, 4, 8, 8), "output_stride": 16},
    "test_efficientnet": {},
    "test_nfnet": {},
    "test_convnext": {},
    "test_byobnet": {},
    "test_mambaout": {},
    "mobilenetv3_small_050": {},
    "regnety_002": {},
    "densenet121": {"block_config": (2, 2), "growth_rate": 4},
    "ghostnet_050": {},
    "mobilevit_xxs": {},
    "mixer_s16_224": {"img_size": 64},
    "poolformer_s12": {},
    "swin_tiny_patch4_window7_224": {"img_size": 64, "window_size": 4, "embed_dim": 24},
    "xcit_nano_12_p16_224": {"img_size": 64},
}
SAME_KINDS = ["resnet18", "vit", "distilbert", "gpt2", "t5", "whisper"]
FURTHER = [
    name for name in [*" ".join(TRANSFORMERS.values()).split(), *TIMM] if name not in SAME_KINDS
]
# One has an autograd.Function, and the other an operator that transformers writes in Python.
REFUSED = ["bloom", "mixtral"]
