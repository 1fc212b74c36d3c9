"""Records transformers, peft and gguf for the tests of engine/models. Usage: python scripts/record/families.py"""

import base64
import copy
import gzip
import json
import tempfile
import zlib
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import peft
import torch
import transformers
from safetensors.torch import load_file, save_file
from zoo import (
    IDS,
    LABELS,
    LEFT,
    MODELS,
    MULTILINGUAL,
    RIGHT,
    SOUND,
    WORDS,
    Json,
    build,
    tensors,
    wave,
)

OUTPUT = Path(__file__).parents[2] / "engine/models/testing/families.json.gz"

ENCODER = WORDS | {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
DECODER = ENCODER | {"num_key_value_heads": 1, "max_position_embeddings": 64, "rms_norm_eps": 1e-3}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LONG = {"type": "longrope", "short_factor": [1.0, 1.5], "long_factor": [2.0, 9.0]}
GEMMA = DECODER | {
    "model_type": "gemma3_text", "head_dim": 4, "sliding_window": 3, "sliding_window_pattern": 2,
    "query_pre_attn_scalar": 7, "rope_theta": 50.0, "rope_local_base_freq": 9.0,
    "rope_scaling": {"rope_type": "linear", "factor": 2.0},
}  # fmt: skip
DISTIL = WORDS | {"model_type": "distilbert", "dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24}

# As transformers 4 wrote them, which is how the Hub has most. What version 5 saves of each is tested too.
DECODERS: dict[str, Json] = {
    "llama with YaRN": DECODER | {"model_type": "llama", "rope_theta": 30.0, "rope_scaling": YARN | {"beta_fast": 2.0}},
    "mistral": DECODER | {"model_type": "mistral", "sliding_window": 3, "head_dim": 6},
    "qwen2": DECODER | {
        "model_type": "qwen2", "use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1,
        "tie_word_embeddings": True, "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16},
    },
    "qwen3": DECODER | {"model_type": "qwen3", "head_dim": 12, "attention_bias": True, "rope_theta": 100.0},
    "gemma3": GEMMA | {"final_logit_softcapping": 3.0},
    "phi3": DECODER | {"model_type": "phi3", "sliding_window": 4, "original_max_position_embeddings": 64},
    "phi3 with LongRoPE": DECODER | {
        "model_type": "phi3", "partial_rotary_factor": 0.5, "original_max_position_embeddings": 4, "rope_scaling": LONG,
    },
    "smollm3": DECODER | {"model_type": "smollm3", "no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 3},
}  # fmt: skip
ENCODERS: dict[str, Json] = {
    "bert": ENCODER | {"model_type": "bert", "hidden_act": "gelu_new", "layer_norm_eps": 1e-3, "type_vocab_size": 3},
    "roberta": ENCODER | {"model_type": "roberta", "max_position_embeddings": 8},
    "distilbert": DISTIL | {"activation": "relu", "max_position_embeddings": 8},
}
CLASSES = {"labels": [2, 0]}
HEADS = {
    "": {},
    "ForMaskedLM": LABELS,
    "ForSequenceClassification": CLASSES,
    "ForTokenClassification": {"labels": [[0, 1, 2, 1, 0], [2, 2, 1, -100, -100]]},
    "ForQuestionAnswering": {"start_positions": [1, 0], "end_positions": [3, 9]},
}


def saved(auto: str, config: Json, folder: Path) -> tuple[Any, Json]:
    """Has transformers save a model, and load it again with weights that the test can make from their names."""
    (folder / "config.json").write_text(json.dumps(config))
    loader = getattr(transformers, auto)
    loader.from_config(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    shapes = {key: list(value.shape) for key, value in load_file(folder / "model.safetensors").items()}
    weights = {key: wave(shape, zlib.crc32(key.encode()) % 1000) for key, shape in shapes.items()}
    is_gain = {key: len(shape) == 1 and key.endswith("weight") for key, shape in shapes.items()}
    scaled = {key: 1 + 0.3 * x if is_gain[key] else 0.4 * x for key, x in weights.items()}
    save_file(scaled, folder / "model.safetensors", {"format": "pt"})
    about = {"auto": auto, "shapes": shapes, "configs": [config, json.loads((folder / "config.json").read_text())]}
    return loader.from_pretrained(folder, attn_implementation="eager"), about


def rounded(value: Any) -> Json:
    stacked = torch.stack(value) if isinstance(value, tuple) else value
    return stacked.double().round(decimals=6).tolist()


def forward(name: str, auto: str, config: Json, inputs: Json) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        model, about = saved(auto, config, Path(folder))
    inner = {"output_hidden_states": True, "output_attentions": True} if auto == "AutoModel" else {}
    result = model(**tensors(inputs | inner))
    outputs = {key: rounded(value) for key, value in result.items() if key != "past_key_values" and value != ()}
    case = about | {"name": name, "class": type(model).__name__, "inputs": inputs | inner, "outputs": outputs}
    if auto == "AutoModelForCausalLM":
        case["written"] = model.generate(**tensors(LEFT), max_new_tokens=9, min_new_tokens=9).tolist()
    return case


def forwards() -> list[Json]:
    labelled = {"id2label": {"0": "a", "1": "b", "2": "c"}}
    cases = [forward(name, "AutoModelForCausalLM", config, IDS | LABELS) for name, config in DECODERS.items()]
    for name, config in ENCODERS.items():
        inputs = RIGHT | ({"token_type_ids": [[0, 0, 1, 2, 1]] * 2} if name == "bert" else {})
        for head, more in HEADS.items():
            labels = labelled if head.endswith("Classification") else {}
            cases.append(forward(name, f"AutoModel{head}", config | labels, inputs | more))
    others = {name: MODELS[name][1] | {"model_type": name} for name in ("gpt2", "t5", "whisper", "vit")}
    for name, config in [("qwen3", DECODERS["qwen3"]), ("gemma3", GEMMA), ("gpt2", others["gpt2"])]:
        cases.append(forward(name, "AutoModel", config, IDS))
        cases.append(forward(name, "AutoModelForSequenceClassification", config | labelled, RIGHT | CLASSES))
    start = {"decoder_input_ids": [[3, 8, 12], [3, 7, 15]]}
    for name, inputs in [("t5", RIGHT | start), ("whisper", SOUND | start), ("vit", {"pixel_values": {"wave": [2, 3, 4, 4]}})]:
        cases.append(forward(name, "AutoModel", others[name], inputs))
    return cases


def searches() -> list[Json]:
    runs = [
        ("gpt2", IDS, {"output_scores": True, "output_logits": True, "repetition_penalty": 1.5, "max_new_tokens": 3}),
        ("llama", LEFT, {"num_beams": 3, "num_return_sequences": 2}),
        ("llama", IDS, {"num_beams": 2, "no_repeat_ngram_size": 2, "length_penalty": 0.3, "eos_token_id": [2, 17, 5]}),
        ("gpt2", IDS, {"num_beams": 4, "early_stopping": True, "eos_token_id": [3, 4, 9, 11, 13, 16]}),
        ("gpt2", LEFT, {"num_beams": 2, "early_stopping": "never", "length_penalty": 2.0, "eos_token_id": [8, 12]}),
        ("t5", RIGHT, {"num_beams": 3, "repetition_penalty": 1.4}),
    ]
    cases = []
    for name, inputs, given in runs:
        options = {"max_new_tokens": 7, "return_dict_in_generate": True, "output_scores": True} | given
        result = build(*copy.deepcopy(MODELS[name])).generate(**tensors(inputs), **options)
        kept = ("sequences_scores", "beam_indices") if "num_beams" in given else ("scores", "logits")
        outputs = {key: rounded(result[key]) for key in ("sequences", *kept)}
        cases.append({"model": name, "inputs": inputs, "options": options, "outputs": outputs})
    return cases


def transcript() -> Json:
    """Two recordings of several windows. Tokens from 23 on are timestamps."""
    more = {"vocab_size": 29}
    stored = MULTILINGUAL | {"max_initial_timestamp_index": 2, "suppress_tokens": [17, 18, 19, 20, 21]}
    model = build(MODELS["whisper"][0], MODELS["whisper"][1] | more)
    model.generation_config._from_model_config = False
    for key, value in stored.items():
        setattr(model.generation_config, key, value)
    inputs = {"input_features": {"wave": [2, 4, 34]}, "attention_mask": [[1] * 34, [1] * 22 + [0] * 12]}
    options = {"return_timestamps": True, "return_segments": True, "max_new_tokens": 6, "language": "fr"}
    found = model.generate(**tensors(inputs), **options)["segments"]
    segments = [[{key: rounded(torch.as_tensor(s[key])) for key in ("start", "end", "tokens")} for s in own] for own in found]
    return {"more": more, "stored": stored, "inputs": inputs, "options": options, "segments": segments}


def adapter(name: str, settings: Json) -> Json:
    """Five steps of SGD from the files that peft wrote."""
    torch.manual_seed(0)
    model = peft.get_peft_model(build(*copy.deepcopy(MODELS[name])), peft.LoraConfig(**settings))
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        files = {path.name: base64.b64encode(path.read_bytes()).decode() for path in Path(folder).glob("adapter_*")}
    optimizer = torch.optim.SGD([weight for weight in model.parameters() if weight.requires_grad], lr=0.1)
    inputs, losses = IDS | LABELS, []
    for _ in range(5):
        with torch.enable_grad():
            loss = model(**tensors(inputs)).loss
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    counts = model.get_nb_trainable_parameters()
    return {"model": name, "settings": settings, "files": files, "inputs": inputs, "losses": losses, "counts": counts}


def blocks() -> list[Json]:
    """Random blocks of each type, and the checksum of their weights, in which -0 counts as 0."""
    random, cases = np.random.default_rng(0), []
    for name in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"):
        kind = gguf.GGMLQuantizationType[name]
        each, size = gguf.GGML_QUANT_SIZES[kind]
        for length in (96, 192, 256) if name == "Q5_0" else (512,):
            data = random.integers(0, 256, (2, length // each * size), np.uint8)
            # Scales below 2, and so finite.
            start = {"Q2_K": 80, "Q3_K": 108, "Q6_K": 208}.get(name, 0)
            data.reshape(-1, size)[:, start + 1 : start + 4 : 2] &= 0xBF
            weights = gguf.dequantize(data, kind) + np.float32(0)
            encoded = base64.b64encode(data.tobytes()).decode()
            cases.append({"type": name, "length": length, "bytes": encoded, "checksum": zlib.crc32(weights.tobytes())})
    return cases


def chats() -> list[Json]:
    template = (
        "{{ bos_token }}{% if tools %}{{ tools | tojson }}\n{% endif %}\n  {% for message in messages %}\n"
        "{% if message.role == 'tool' %}{{ raise_exception('No tools here') }}{% endif %}"
        "<{{ message['role'] | upper }}>{{ message.content.split('</think>')[-1] | trim }}{{ eos_token }}\n{% endfor %}\n"
        "{% if add_generation_prompt %}<ASSISTANT>{% if enable_thinking is defined %}…{% endif %}{% endif %}\n"
    )
    messages = [{"role": "user", "content": " Où est-ce ? "}, {"role": "assistant", "content": "Ici,"}]
    tokenizer = transformers.GPT2Tokenizer(bos_token="<s>", eos_token="</s>", chat_template=template)
    settings: list[Json] = [
        {}, {"add_generation_prompt": True, "enable_thinking": False}, {"continue_final_message": True},
        {"tools": [{"name": "é<", "parameters": {"a": [1, None, True]}}]},
    ]  # fmt: skip
    texts = [tokenizer.apply_chat_template(messages, tokenize=False, **each) for each in settings]
    return [{"template": template, "messages": messages, "options": a, "text": b} for a, b in zip(settings, texts)]


@torch.no_grad()
def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    adapters = [
        adapter("llama", {"r": 2, "lora_alpha": 6, "target_modules": "all-linear", "use_rslora": True}),
        adapter("gpt2", {"r": 3, "fan_in_fan_out": True, "modules_to_save": ["ln_f"]}),
        adapter("t5", {"r": 2}),
    ]
    recorded = {
        "forward": forwards(), "searches": searches(), "transcript": transcript(),
        "adapters": adapters, "blocks": blocks(), "chats": chats(),
    }  # fmt: skip
    OUTPUT.write_bytes(gzip.compress(json.dumps(recorded).encode(), mtime=0))


if __name__ == "__main__":
    main()
