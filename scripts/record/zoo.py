"""Records transformers for the tests of engine/models. Usage: python scripts/record/zoo.py"""

import gzip
import json
import math
import tempfile
import zlib
from pathlib import Path
from typing import Any

import tokenizers
import torch
import torch.nn.functional as F
import transformers
from transformers import audio_utils

OUTPUT = Path(__file__).parents[2] / "engine/models/testing/zoo.json.gz"
Json = Any


def wave(shape: list[int], seed: int) -> torch.Tensor:
    """Values that the test can make again, so that they need not be stored."""
    steps = torch.arange(math.prod(shape), dtype=torch.float64)
    return torch.sin(steps * steps * 0.37 + steps * 1.3 + seed).float().reshape(shape)


def build(name: str, config: Json) -> Any:
    model_class = getattr(transformers, name)
    model = model_class(model_class.config_class(**config)).eval()
    for key, parameter in model.named_parameters(remove_duplicate=False):
        # Seeded by the shape where it is tied, since the order of the names is not ours.
        tied = sum(other is parameter for _, other in model.named_parameters(remove_duplicate=False)) > 1
        values = wave(list(parameter.shape), 0 if tied else zlib.crc32(key.encode()) % 1000)
        is_gain = parameter.ndim == 1 and key.endswith("weight")
        parameter.data = 1 + 0.3 * values if is_gain else values * (0.15 if tied else 0.5)
    return model


def tensors(inputs: Json) -> Json:
    def convert(value: Json) -> Json:
        if isinstance(value, dict):
            return wave(value["wave"], 1)
        return torch.tensor(value) if isinstance(value, list) else value

    return {name: convert(value) for name, value in inputs.items()}


IDS = {"input_ids": [[5, 9, 14, 7, 20], [11, 6, 6, 18, 4]]}
LEFT = {"input_ids": [[5, 9, 14, 7, 20], [0, 0, 6, 18, 4]], "attention_mask": [[1] * 5, [0, 0, 1, 1, 1]]}
RIGHT = {"input_ids": [[5, 9, 14, 7, 20], [6, 18, 4, 0, 0]], "attention_mask": [[1] * 5, [1, 1, 1, 0, 0]]}
LABELS = {"labels": [[3, 8, 12, 2, 9], [7, 7, 15, -100, -100]]}
SOUND = {"input_features": {"wave": [2, 4, 10]}}
WORDS = {"vocab_size": 23, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ENCODER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}

MODELS: dict[str, tuple[str, Json]] = {
    "gpt2": ("GPT2LMHeadModel", WORDS | {
        "n_embd": 16, "n_layer": 2, "n_head": 2, "n_inner": 16, "n_positions": 32, "activation_function": "relu",
        "scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False,
    }),
    "llama": ("LlamaForCausalLM", WORDS | ENCODER | {
        "num_key_value_heads": 1, "attention_bias": True, "mlp_bias": True, "max_position_embeddings": 128,
        "rope_theta": 100.0, "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 48},
    }),
    "t5": ("T5ForConditionalGeneration", WORDS | {
        "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2,
        "feed_forward_proj": "gated-gelu", "decoder_start_token_id": 0,
        "relative_attention_num_buckets": 8, "relative_attention_max_distance": 6,
    }),
    "mt5": ("MT5ForConditionalGeneration", WORDS | {
        "model_type": "mt5", "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "tie_word_embeddings": True,
    }),
    "whisper": ("WhisperForConditionalGeneration", WORDS | {
        "d_model": 16, "num_mel_bins": 4, "max_source_positions": 5, "max_target_positions": 32,
        "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16, "tie_word_embeddings": False,
        "decoder_layers": 2, "decoder_attention_heads": 2, "decoder_ffn_dim": 16,
        "decoder_start_token_id": 3, "begin_suppress_tokens": None,
    }),
    "camembert": ("CamembertForMaskedLM", WORDS | ENCODER | {"max_position_embeddings": 8}),
    "roberta": ("RobertaForMaskedLM", WORDS | ENCODER | {"max_position_embeddings": 8, "model_type": "roberta"}),
    "xlm-roberta": ("XLMRobertaForMaskedLM", WORDS | ENCODER | {"max_position_embeddings": 8, "model_type": "xlm-roberta"}),
    "vit": ("ViTForImageClassification", ENCODER | {"image_size": 4, "patch_size": 2, "qkv_bias": False, "num_labels": 3}),
    "resnet": ("ResNetForImageClassification", {
        "embedding_size": 4, "hidden_sizes": [8], "depths": [1], "num_labels": 1, "hidden_act": "silu",
        "downsample_in_first_stage": True, "downsample_in_bottleneck": True,
    }),
}  # fmt: skip

FORWARD: dict[str, Json] = {
    "gpt2": RIGHT | LABELS | {"token_type_ids": [[0, 0, 1, 1, 1]] * 2},
    "llama": RIGHT | LABELS | {"position_ids": [[0, 20, 40, 60, 80]] * 2},
    "t5": RIGHT | LABELS,
    "mt5": RIGHT | LABELS,
    "roberta": RIGHT | LABELS,
    "xlm-roberta": RIGHT | LABELS,
    "whisper": SOUND | LABELS,
    "camembert": RIGHT | LABELS | {"token_type_ids": [[0, 0, 1, 1, 1]] * 2},
    "vit": {"pixel_values": {"wave": [2, 3, 6, 8]}, "interpolate_pos_encoding": True, "labels": {"wave": [2, 3]}},
    "resnet": {"pixel_values": {"wave": [2, 3, 16, 16]}, "labels": {"wave": [2]}},
}

MULTILINGUAL = {
    "is_multilingual": True, "lang_to_id": {"<|en|>": 18, "<|fr|>": 19, "<|hi|>": 17}, "no_timestamps_token_id": 22,
    "task_to_id": {"transcribe": 20, "translate": 21}, "suppress_tokens": [18, 19, 20, 21, 22],
}  # fmt: skip
PENALTIES = {"repetition_penalty": 1.7, "suppress_tokens": [4], "min_new_tokens": 4}


def stored_settings(name: str) -> list[Json]:
    """Each setting by itself, aimed at the tokens that the model writes without it."""
    first, second = build(*MODELS[name]).generate(**tensors(IDS), max_new_tokens=9)[:, -9:].tolist()
    return [
        {"sequence_bias": [[[8], 1.5], [[first[0], 17], 30.0], [[17, 8, 19], 9.0], [[first[0], 17, 16], 40.0]]},
        {"bad_words_ids": [[second[0]], first[1:3], [2]]},
        {"encoder_repetition_penalty": 8.0}, {"no_repeat_ngram_size": 1}, {"no_repeat_ngram_size": 2},
        {"encoder_no_repeat_ngram_size": 1, "encoder_repetition_penalty": 8.0},
        {"encoder_no_repeat_ngram_size": 2, "sequence_bias": [[[6], 30.0]]},
        {"eos_token_id": first[0], "min_length": 7}, {"eos_token_id": first[0], "min_length": 9, "min_new_tokens": 1},
        {"forced_bos_token_id": 13, "forced_eos_token_id": [15, 16], "begin_suppress_tokens": [13, *first]},
        {"exponential_decay_length_penalty": [2, 3.0], "remove_invalid_values": True},
        {"min_p": 0.3, "typical_p": 0.5, "top_h": 0.4, "top_p": 0.5, "length_penalty": 2.0},
    ]  # fmt: skip


def generations() -> list[Json]:
    runs = [
        ("gpt2", IDS, {}, {}), ("gpt2", LEFT, {}, {}), ("gpt2", IDS, PENALTIES, {}), ("llama", LEFT, PENALTIES, {}),
        ("t5", RIGHT, PENALTIES, {}), ("whisper", SOUND, PENALTIES, {}),
        ("whisper", SOUND, {}, MULTILINGUAL), ("whisper", SOUND, {"language": "fr", "task": "translate"}, MULTILINGUAL),
        ("whisper", SOUND, {"language": "Hindi"}, MULTILINGUAL), ("whisper", SOUND, {"language": ["french", "hi"]}, MULTILINGUAL),
        *((name, IDS, {}, stored) for name in ("gpt2", "t5") for stored in stored_settings(name)),
    ]  # fmt: skip
    cases = []
    for name, inputs, given, stored in runs:
        model = build(*MODELS[name])
        model.generation_config._from_model_config = False
        for key, value in stored.items():
            setattr(model.generation_config, key, value)
        options = given | {"max_new_tokens": 9}
        for _ in range(1 if stored else 2):
            tokens = model.generate(**tensors(inputs), **options).tolist()
            cases.append({"model": name, "inputs": inputs, "options": options, "stored": stored, "tokens": tokens})
            # The second run ends at a token that the first one wrote.
            options = options | {"eos_token_id": next(iter(tokens[1][-4:]), None)}
    return cases


def sampling() -> list[Json]:
    logits = build(*MODELS["gpt2"])(**tensors(IDS)).logits[:1, -1]
    cases = []
    for options in ({"temperature": 2.0, "top_k": 0}, {"temperature": 1.5, "top_k": 4}, {"temperature": 3.0, "top_p": 0.6}):
        scores = transformers.TemperatureLogitsWarper(options["temperature"])(None, logits)
        scores = transformers.TopKLogitsWarper(options.get("top_k") or 50)(None, scores)
        scores = transformers.TopPLogitsWarper(options.get("top_p", 1.0))(None, scores)
        cases.append({"options": options, "prompt": IDS["input_ids"][:1], "chances": scores.softmax(-1)[0].tolist()})
    return cases


def warping() -> list[Json]:
    """The chances after each way of narrowing the choice, for logits with and without ties."""
    logits = torch.stack([3 * wave([12], 1), (2 * wave([12], 2)).round(), torch.zeros(12)])
    model = build(*MODELS["gpt2"])
    cases = []
    for options in (
        {"top_k": 3}, {"top_p": 0.55}, {"top_k": 2, "top_p": 0.7}, {"top_p": 0.0}, {"min_p": 0.2, "temperature": 0.7},
        {"typical_p": 0.6}, {"top_k": 5, "typical_p": 0.3}, {"epsilon_cutoff": 0.09}, {"top_k": 9, "eta_cutoff": 0.1},
    ):  # fmt: skip
        config = transformers.GenerationConfig(do_sample=True, **options)
        scores = model._get_logits_processor(config, 1, device="cpu")(None, logits)
        cases.append({"options": options, "logits": logits.tolist(), "chances": scores.softmax(-1).tolist()})
    return cases


def old_settings() -> list[Json]:
    """Settings of `generate` in a config.json, beside each kind of generation_config.json."""
    model = build(*MODELS["gpt2"])
    end = model.generate(**tensors(IDS), max_new_tokens=4)[0, -1].item()
    old = {"repetition_penalty": 5.0, "max_new_tokens": 7, "eos_token_id": end}

    def case(file: Json, writer: Any) -> Json:
        return {"old": old, "file": file, "tokens": writer.generate(**tensors(IDS)).tolist()}

    cases = [case("constructed", build("GPT2LMHeadModel", MODELS["gpt2"][1] | old))]
    for file in (None, {"max_new_tokens": 6}):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            model.save_pretrained(folder)
            (folder / "config.json").write_text(json.dumps(model.config.to_dict() | old))
            (folder / "generation_config.json").unlink()
            if file:
                (folder / "generation_config.json").write_text(json.dumps(file))
            cases.append(case(file, type(model).from_pretrained(folder)))
    return cases


def overflow() -> Json:
    """T5 in float16, whose feed-forward layers give more than float16 holds: as loaded, and as cast."""
    model = build(*MODELS["t5"])
    for key, parameter in model.named_parameters():
        parameter *= 20000 if key.endswith("wo.weight") else 1
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        loaded = type(model).from_pretrained(folder, dtype=torch.float16)
    return {name: half(**tensors(FORWARD["t5"])).logits.tolist() for name, half in (("loaded", loaded), ("cast", model.half()))}


def tokenizer() -> Json:
    texts = ["Le camembert est délicieux, n'est-ce pas ?", "one 🧀"]
    pipeline = tokenizers.ByteLevelBPETokenizer()
    pipeline.train_from_iterator(texts[:1] * 3, vocab_size=275, special_tokens=["<s>", "<pad>", "</s>"], show_progress=False)
    pipeline.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    config = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer.from_str(pipeline.to_str()), **config)
    batches = [
        {"padding": True}, {"padding": True, "padding_side": "left", "add_special_tokens": False},
        {"padding": "max_length", "max_length": 12, "truncation": True},
    ]  # fmt: skip
    encoded = [{"options": options, **fast(texts, return_token_type_ids=False, **options)} for options in batches]
    return {"file": pipeline.to_str(), "config": config, "texts": texts, "batches": encoded}


def companions() -> Json:
    sound = wave([1400], 2) * torch.linspace(0, 1, 1400) ** 4
    whisper = transformers.WhisperFeatureExtractor()(sound.numpy(), sampling_rate=16000, max_length=1920, return_tensors="pt")
    filters = audio_utils.mel_filter_bank(201, 12, 0.0, 8000.0, 16000)
    mels = audio_utils.spectrogram(sound.numpy(), audio_utils.window_function(400), 400, 200, power=2.0, mel_filters=filters)
    # torchvision's resize of a tensor is this call.
    resized = F.interpolate(wave([1, 3, 7, 11], 3), size=(4, 6), mode="bilinear", antialias=True)
    return {"whisper": whisper.input_features[0].tolist(), "mels": mels.tolist(), "resized": resized[0].tolist()}


def forward(name: str) -> Json:
    model = build(*MODELS[name])
    result = model(**tensors(FORWARD[name]))
    about = {"model": name, "inputs": FORWARD[name], "parameters": [key for key, _ in model.named_parameters()]}
    return about | {"logits": result.logits.tolist(), "loss": result.loss.item()}


@torch.no_grad()
def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # The configs come first, since transformers writes into the dictionaries that it is given.
    models = json.loads(json.dumps(MODELS))
    recorded = {
        "models": models, "forward": [forward(name) for name in FORWARD], "generations": generations(),
        "sampling": sampling(), "tokenizer": tokenizer(), "companions": companions(),
        "warping": warping(), "old_settings": old_settings(), "overflow": overflow(),
    }  # fmt: skip
    OUTPUT.write_bytes(gzip.compress(json.dumps(recorded).encode(), mtime=0))


if __name__ == "__main__":
    main()
