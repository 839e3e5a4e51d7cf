"""A Parakeet of transformers in ONNX Runtime, from file to text."""

from pathlib import Path
from typing import Any

import numpy
import onnxruntime
import soundfile
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic


def load_model(folder: Path) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder)
    model_class = getattr(transformers, config.architectures[0])
    return model_class.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


class Encoder(torch.nn.Module):
    """Features to CTC's logits, or to the transducer's projected frames."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = model.encoder
        self.head = model.ctc_head if hasattr(model, "ctc_head") else model.encoder_projector

    def forward(self, features: torch.Tensor) -> Any:
        return self.head(self.encoder(features).last_hidden_state)


class Predictor(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder = model.decoder

    def forward(self, token: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor) -> Any:
        output, state = self.decoder.lstm(self.decoder.embedding(token), (hidden, cell))
        return self.decoder.decoder_projector(output), *state


def export(folder: Path, out: Path) -> None:
    """Writes each part as out/PART/fp32.onnx and int8.onnx, unless that is done."""
    if (out / "done").exists():
        return
    model = load_model(folder).eval()
    features = torch.randn(1, 200, model.config.encoder_config.num_mel_bins)
    parts: dict[str, Any] = {"encoder": (Encoder(model), {"features": features})}
    if hasattr(model, "joint"):
        state = torch.zeros(model.config.num_decoder_layers, 1, model.config.decoder_hidden_size)
        token = torch.zeros(1, 1, dtype=torch.long)
        parts["predictor"] = (
            Predictor(model),
            {"token": token, "hidden": state, "cell": state + 0},
        )
        parts["joint"] = (model.joint, {"predicted": state[:1], "heard": state[:1] + 0})
    for name, (module, inputs) in parts.items():
        (out / name).mkdir(parents=True, exist_ok=True)
        with torch.no_grad():
            torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                str(out / name / "fp32.onnx"),
                input_names=list(inputs),
                dynamic_axes={"features": {1: "frames"}} if name == "encoder" else None,
                dynamo=False,
            )
        quantize_dynamic(
            out / name / "fp32.onnx",
            out / name / "int8.onnx",
            op_types_to_quantize=["MatMul", "LSTM"],
            per_channel=True,
            # Without VNNI its sums would saturate, and the texts be empty. The speed is the same.
            reduce_range=True,
        )
    (out / "done").touch()


class Peer:
    """Greedy search. Thread-safe."""

    def __init__(self, folder: Path, exported: Path, precision: str, threads: int) -> None:
        self.config = transformers.AutoConfig.from_pretrained(folder)
        self.processor = transformers.AutoProcessor.from_pretrained(folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Each part has threads of its own, which would otherwise spin while the next part runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.parts = {
            path.parent.name: onnxruntime.InferenceSession(path, options)
            for path in exported.glob(f"*/{precision}.onnx")
        }

    def run(self, part: str, **inputs: Any) -> Any:
        return self.parts[part].run(None, inputs)

    def search(self, frames: Any) -> list[int]:
        config = self.config
        rest = numpy.zeros((config.num_decoder_layers, 1, config.decoder_hidden_size), "float32")
        blank = config.blank_token_id
        predicted, hidden, cell = self.run("predictor", token=[[blank]], hidden=rest, cell=rest)
        tokens: list[int] = []
        frame = stayed = 0
        while frame < len(frames):
            logits = self.run("joint", predicted=predicted, heard=frames[None, None, frame])[0][
                0, 0
            ]
            token, by_duration = int(logits[: blank + 1].argmax()), logits[blank + 1 :]
            advance = config.durations[by_duration.argmax()] if len(by_duration) else 0
            if token != blank:
                tokens.append(token)
                predicted, hidden, cell = self.run(
                    "predictor", token=[[token]], hidden=hidden, cell=cell
                )
            stayed += 1
            if advance > 0 or token == blank or stayed == config.max_symbols_per_step:
                frame, stayed = frame + max(advance, 1), 0
        return tokens

    def __call__(self, file: str) -> str:
        wave = soundfile.read(file, dtype="float32")[0]
        inputs = self.processor.feature_extractor(wave, sampling_rate=16000, return_tensors="np")
        features = inputs["input_features"][:, : inputs["attention_mask"].sum()]
        frames = self.run("encoder", features=features)[0][0]
        tokens = self.search(frames) if "joint" in self.parts else frames.argmax(1).tolist()
        return " ".join(self.processor.decode(tokens, skip_special_tokens=True).split())
