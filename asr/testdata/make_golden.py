"""Writes what transformers and torchaudio give on generated inputs, for the tests to compare with.

benchmarks/peer_python --wheels asr/testdata/make_golden.py
"""

import json
from pathlib import Path
from typing import Any
from unittest import mock

import tokenizers
import torch
import torchaudio
import transformers
from safetensors.torch import load_file, save_file
from transformers.loss.loss_tdt import tdt_loss

HERE = Path(__file__).parent


def make_tokenizer() -> transformers.PreTrainedTokenizerFast:
    pieces = ["<unk>", "▁t", "he", "▁the", "at", "▁c", "▁", "t", "h", "e", "a", "c"]
    model = tokenizers.models.BPE(
        {piece: i for i, piece in enumerate(pieces)}, [], unk_token="<unk>"
    )
    inner = tokenizers.Tokenizer(model)
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    inner.decoder = tokenizers.decoders.Metaspace()
    return transformers.ParakeetTokenizer(
        tokenizer_object=inner, unk_token="<unk>", pad_token="<pad>"
    )


def make_model(model_class: Any, **options: Any) -> Any:
    encoder = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 24,
        "subsampling_conv_channels": 4,
    } | options.pop("encoder", {})
    config = model_class.config_class(vocab_size=13, encoder_config=encoder, **options)
    model = model_class(config).eval()
    # No bias or statistic keeps a value that could hide a mistake.
    for name, tensor in model.state_dict().items():
        if name.endswith(("running_var", "norm.weight", "norm_out.weight")):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.normal_(0, 0.1 if name.endswith("bias") else 0.3)
    return model


def save(model: Any, folder: Path) -> tuple[Any, Any]:
    tokenizer, extractor = make_tokenizer(), transformers.ParakeetFeatureExtractor()
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "generation_config.json").unlink(missing_ok=True)
    return tokenizer, extractor


def write_parakeet(folder: Path) -> None:
    model = make_model(transformers.ParakeetForCTC, pad_token_id=12)
    tokenizer, extractor = save(model, folder)
    lengths = [12345, 6400, 1999]
    waves = [torch.randn(n) * 0.02 + 0.3 * (torch.arange(n) ** 2 / 1e4).sin() for n in lengths]
    inputs = extractor([wave.numpy() for wave in waves], sampling_rate=16000, return_tensors="pt")
    expected = {
        "waves": torch.nn.utils.rnn.pad_sequence(waves, batch_first=True),
        "lengths": torch.tensor(lengths),
        "frames": inputs["attention_mask"].sum(1),
        "features": inputs["input_features"].contiguous(),
        "logits": model(**inputs).logits.contiguous(),
    }
    save_file(expected, folder / "expected.safetensors")
    texts = tokenizer.batch_decode(model.generate(**inputs), skip_special_tokens=True)
    (folder / "expected.json").write_text(json.dumps([text.split() for text in texts]) + "\n")


def standardize(layer: Any, inputs: torch.Tensor) -> Any:
    """Gives each output of a linear layer zero mean and unit deviation, and returns the outputs."""
    rows = inputs.flatten(0, -2)
    layer.weight /= layer(rows).std(0)[:, None]
    layer.bias -= layer(rows).mean(0)
    return layer(rows)


def write_transducer(folder: Path, model_class: Any) -> None:
    has_durations = model_class is transformers.ParakeetForTDT
    model = make_model(
        model_class,
        encoder={"attention_bias": False, "convolution_bias": False, "scale_input": False},
        blank_token_id=12,
        decoder_hidden_size=12,
        # With durations, transformers ignores this limit.
        max_symbols_per_step=99 if has_durations else 4,
    )
    golden = load_file(HERE / "parakeet/expected.safetensors")
    # Random weights would say one token throughout. So the frames and the tokens so far get an equal
    # say, and all classes but the blank are about equally likely.
    heard = standardize(model.encoder_projector, model.encoder(golden["features"][:1])[0])
    states = model.decoder.lstm(model.decoder.embedding(torch.randint(12, (1, 99))))[0]
    predicted = standardize(model.decoder.decoder_projector, states)
    standardize(model.joint.head, (heard[:, None] + predicted).relu())
    model.joint.head.bias[12] += 1
    _, extractor = save(model, folder)
    expected = []
    for wave, length in zip(golden["waves"], golden["lengths"], strict=True):
        inputs = extractor(wave[:length].numpy(), sampling_rate=16000, return_tensors="pt")
        result = model.generate(
            **inputs,
            decoder_start_token_id=12,
            max_new_tokens=99,
            suppress_tokens=list(range(13, 18)),
        )
        tokens, durations = result.sequences[0], result.durations[0]
        spoken = tokens != 12
        expected.append(
            {
                "tokens": tokens[spoken].tolist(),
                "frames": (durations.cumsum(0) - durations)[spoken].tolist(),
                "durations": durations[spoken].tolist() if has_durations else [],
            }
        )
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def write_loss(path: Path) -> None:
    logits = (2 * torch.randn(3, 12, 6, 19)).requires_grad_()
    targets = torch.randint(18, (3, 5), dtype=torch.int32)
    frames = torch.tensor([12, 7, 1], dtype=torch.int32)
    lengths = torch.tensor([3, 5, 2], dtype=torch.int32)
    losses = torchaudio.functional.rnnt_loss(logits, targets, frames, lengths, reduction="none")
    (gradient,) = torch.autograd.grad(losses.sum(), logits)
    inputs = {"logits": logits.detach(), "targets": targets, "frames": frames, "lengths": lengths}
    save_file(inputs | {"losses": losses.detach(), "gradient": gradient}, path)


def write_tdt_loss(path: Path) -> None:
    """In float64, which transformers' function would round to float32."""
    logits = (2 * torch.randn(4, 12, 6, 19 + 5, dtype=torch.float64)).requires_grad_()
    targets = torch.randint(18, (4, 5))
    frames, lengths = torch.tensor([12, 7, 1, 5]), torch.tensor([3, 5, 2, 0])
    torch.set_default_dtype(torch.float64)
    with mock.patch.object(torch.Tensor, "float", torch.Tensor.double):
        parts = logits.split([19, 5], 3)
        losses = tdt_loss(*parts, targets, frames, lengths, 18, [0, 1, 2, 3, 4], reduction="none")
    torch.set_default_dtype(torch.float32)
    (gradient,) = torch.autograd.grad(losses.sum(), logits)
    inputs = {"logits": logits.detach(), "targets": targets, "frames": frames, "lengths": lengths}
    save_file(inputs | {"losses": losses.detach(), "gradient": gradient}, path)


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        write_parakeet(HERE / "parakeet")
    write_loss(HERE / "rnnt_loss.safetensors")
    with torch.no_grad():
        write_transducer(HERE / "parakeet_rnnt", transformers.ParakeetForRNNT)
        write_transducer(HERE / "parakeet_tdt", transformers.ParakeetForTDT)
    torch.manual_seed(0)
    write_tdt_loss(HERE / "tdt_loss.safetensors")
