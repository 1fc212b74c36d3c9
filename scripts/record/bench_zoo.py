"""Records what the zoo's workloads must give. Usage: python scripts/record/bench_zoo.py"""

import json
import math
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from bench import hashes
from torch import Tensor

OUTPUT = Path(__file__).parents[2] / "engine/bench/fixtures/zoo.json"
Shapes = dict[str, tuple[int, ...]]


def entries(
    full: bool,
) -> dict[str, tuple[type[hf.PreTrainedModel], hf.PretrainedConfig, Shapes]]:
    """The models of engine/bench/zoo.ts, with the shapes of one example."""
    length, side, classes, frames, spoken = (
        (128, 224, 1000, 3000, 64) if full else (16, 32, 10, 40, 8)
    )

    def sized(published: dict[str, Any], **toy: Any) -> dict[str, Any]:
        return published if full else {"vocab_size": 211, **toy}

    text: Shapes = {"input_ids": (1, length), "labels": (1, length)}
    image: Shapes = {"pixel_values": (1, 3, side, side), "labels": (1,)}
    speech: Shapes = {
        "input_features": (1, 80, frames),
        "decoder_input_ids": (1, spoken),
        "labels": (1, spoken),
    }
    encoder = {
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 64,
    }
    camembert = {
        "max_position_embeddings": 514,
        "type_vocab_size": 1,
        "layer_norm_eps": 1e-5,
    }
    resnet = sized(
        {
            "depths": [2, 2, 2, 2],
            "hidden_sizes": [64, 128, 256, 512],
            "embedding_size": 64,
        },
        depths=[1, 1],
        hidden_sizes=[8, 16],
        embedding_size=8,
    )
    whisper = sized(
        {},
        d_model=24,
        encoder_layers=1,
        decoder_layers=1,
        encoder_ffn_dim=48,
        decoder_ffn_dim=48,
        pad_token_id=0,
    )
    return {
        "distilgpt2": (
            hf.GPT2LMHeadModel,
            hf.GPT2Config(**sized({"n_layer": 6}, n_layer=1, n_embd=48)),
            text,
        ),
        "camembert": (
            hf.CamembertForMaskedLM,
            hf.CamembertConfig(**camembert, **sized({"vocab_size": 32005}, **encoder)),
            text,
        ),
        "t5": (
            hf.T5ForConditionalGeneration,
            hf.T5Config(**sized({}, d_model=32, d_kv=8, d_ff=64, num_layers=1)),
            {**text, "decoder_input_ids": (1, length)},
        ),
        "vit": (
            hf.ViTForImageClassification,
            hf.ViTConfig(image_size=side, num_labels=classes, **sized({}, **encoder)),
            image,
        ),
        "resnet18": (
            hf.ResNetForImageClassification,
            hf.ResNetConfig(layer_type="basic", num_labels=classes, **resnet),
            image,
        ),
        "whisper": (
            hf.WhisperForConditionalGeneration,
            hf.WhisperConfig(max_source_positions=frames // 2, **whisper),
            speech,
        ),
    }


def seed_of(name: str) -> int:
    seed = 0
    for letter in name:
        seed = int(hashes(seed, ord(letter) + 1)[-1]) % 65536
    return seed


def uniform(name: str, shape: tuple[int, ...]) -> Tensor:
    return (hashes(seed_of(name), math.prod(shape)) >> 8).float().view(
        shape
    ) / 2**23 - 1


def weight_of(name: str, shape: tuple[int, ...]) -> Tensor:
    if len(shape) == 1:
        return name.endswith("weight") + uniform(name, shape) / 8
    gain = 0.125 if name.endswith(".q.weight") else 1
    return uniform(name, shape) * gain / math.sqrt(math.prod(shape[1:]))


def input_of(name: str, shape: tuple[int, ...]) -> Tensor:
    if len(shape) > 2:
        return uniform(name, shape)
    return 5 + hashes(seed_of(name), math.prod(shape)).view(shape) % (
        5 if len(shape) == 1 else 200
    )


def rounded(value: Tensor) -> float:
    return float(f"{value.item():.5g}")


def record(name: str, model: hf.PreTrainedModel, shapes: Shapes) -> dict[str, Any]:
    parameters = sorted(model.eval().named_parameters())
    with torch.no_grad():
        for key, parameter in parameters:
            parameter.copy_(weight_of(key, tuple(parameter.shape)))
    output = model(**{key: input_of(key, shape) for key, shape in shapes.items()})
    output.loss.backward()
    logits = output.logits.flatten()
    positions = sorted({*(hashes(0, 63) % len(logits)).tolist(), len(logits) - 1})
    return {
        "name": name,
        "count": len(logits),
        "logits": [[position, rounded(logits[position])] for position in positions],
        "loss": rounded(output.loss),
        "norms": [
            rounded(parameter.grad.norm())
            for _, parameter in parameters
            if parameter.grad is not None
        ],
    }


if __name__ == "__main__":
    recordings = [
        record(f"{name} {scale}", model(config), shapes)
        for scale in ("small", "full")
        for name, (model, config, shapes) in entries(scale == "full").items()
    ]
    OUTPUT.write_text(json.dumps(recordings, separators=(",", ":")) + "\n")
