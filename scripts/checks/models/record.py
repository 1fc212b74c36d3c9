"""Runs real models in transformers, for `npm run check:models`. Usage: python record.py FOLDER NAME..."""

import json
import subprocess
import sys
import tempfile
import wave
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import save_file

Record = dict[str, Any]

TEXTS = [
    "The quick brown fox doesn't jump; it's 1,234.5 km from São Paulo to Zürich!",
    "  two  spaces,\ta tab,\nand a line\r\n",
    "naïve café, 東京は晴れ, Привет, 🙂👍🏽",
    "def add(a, b):\n    return a + b  # sum",
]
CHAT = [{"role": "user", "content": "Explain in a few sentences why the sky is blue."}]
STORY = (
    "The old lighthouse keeper climbed the stairs every evening at sunset. He carried a can of oil in one hand and a"
    " book in the other. From the top he could see the fishing boats coming home. When the wind was strong, the whole"
    " tower seemed to sing. His daughter wrote to him every week from the city. She said that the streets were never"
    " dark, and that she missed the stars. He kept her letters in a wooden box beside the lamp. One winter a great"
    " storm broke the window, and he held a lantern in his arms until the morning. No ship was lost that night."
)
GREEDY = {"do_sample": False, "num_beams": 1, "max_new_tokens": 64, "min_new_tokens": 64}
BEAMS = {"do_sample": False, "num_beams": 3, "max_new_tokens": 16, "no_repeat_ngram_size": 2}


def written(model: Any, inputs: Record, *settings: Record) -> list[Record]:
    return [{"options": each, "tokens": model.generate(**inputs, **each).tolist()} for each in settings]


def causal(name: str, tokenizer: Any) -> Record:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    chat = CHAT if tokenizer.chat_template else None
    text = STORY[:69]
    inputs = (
        tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        if chat
        else tokenizer(text, return_tensors="pt")
    )
    stops = {"do_sample": False, "max_new_tokens": 64, "stop_strings": [". ", "ight"]}
    stopped = {"options": stops, "tokens": model.generate(**inputs, **stops, tokenizer=tokenizer).tolist()}
    generations = [*written(model, inputs, GREEDY, BEAMS), stopped]
    return {"model": model, "chat": chat, "texts": [text], "inputs": inputs, "generations": generations}


def seq2seq(name: str, tokenizer: Any) -> Record:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
    texts = [f"translate English to German: {STORY[:290]}", f"summarize: {STORY}"]
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    generations = written(model, inputs, GREEDY, BEAMS)
    more = {"decoder_input_ids": torch.tensor(generations[0]["tokens"])[:, :12]}
    return {"model": model, "texts": texts, "inputs": inputs, "more": more, "generations": generations}


def masked(name: str, tokenizer: Any) -> Record:
    model = transformers.AutoModelForMaskedLM.from_pretrained(name, attn_implementation="eager")
    texts, pairs = [f"Paris is the {tokenizer.mask_token} of France.", TEXTS[0]], ["It lies on the Seine.", "Yes."]
    inputs = tokenizer(texts, pairs, padding=True, return_tensors="pt")
    inner = model(**inputs, output_hidden_states=True, output_attentions=True)
    tensors = {"hidden_states": torch.stack(inner.hidden_states), "attentions": torch.stack(inner.attentions)}
    return {"model": model, "texts": texts, "pairs": pairs, "inputs": inputs, "tensors": tensors}


def sentences(name: str, tokenizer: Any) -> Record:
    """The model's card gives this recipe for its vectors."""
    model = transformers.AutoModel.from_pretrained(name)
    texts = [text.strip() for text in TEXTS]
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    mask = inputs["attention_mask"].unsqueeze(-1)
    vectors = F.normalize((model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1))
    return {"model": model, "texts": texts, "inputs": inputs, "tensors": {"vectors": vectors}}


def spoken(text: str) -> torch.Tensor:
    """At 16 kHz."""
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", file.name, text], check=True)
        with wave.open(file.name) as sound:
            rate, data = sound.getframerate(), bytearray(sound.readframes(sound.getnframes()))
    samples = torch.frombuffer(data, dtype=torch.int16) / 32768
    return F.interpolate(samples[None, None], scale_factor=16000 / rate, mode="linear")[0, 0]


def speech(name: str, _tokenizer: Any) -> Record:
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    extract = transformers.WhisperFeatureExtractor.from_pretrained(name)
    sound = spoken(STORY)
    settings = {"sampling_rate": 16000, "return_tensors": "pt"}
    inputs = extract(sound.numpy(), **settings)
    whole = extract(sound.numpy(), truncation=False, padding="longest", **settings)
    parts = model.generate(**whole, return_timestamps=True, return_segments=True)["segments"][0]
    segments = [{key: torch.as_tensor(part[key]).tolist() for key in ("start", "end", "tokens")} for part in parts]
    generations = written(model, inputs, GREEDY, {"max_new_tokens": 24, "num_beams": 2, "language": "en"})
    more = {"decoder_input_ids": torch.tensor([[50258, 50259, 50359, 50363, *generations[0]["tokens"][0][:8]]])}
    return {
        "model": model, "inputs": inputs, "more": more, "generations": generations,
        "segments": segments, "tensors": {"sound": sound},
    }  # fmt: skip


def image(name: str, _tokenizer: Any) -> Record:
    """Random, with detail at several scales as in a photo."""
    torch.manual_seed(0)
    pixels = sum(F.interpolate(torch.randn(2, 3, side, side), 224, mode="bicubic") / 2 for side in (3, 14, 56))
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    return {"model": model, "inputs": {"pixel_values": pixels}}


KINDS = {each.__name__: each for each in (causal, seq2seq, masked, sentences, speech, image)}


@torch.no_grad()
def record(folder: Path, kind: str, name: str) -> None:
    tokenizer = None if kind == "image" else transformers.AutoTokenizer.from_pretrained(name)
    case = KINDS[kind](name, tokenizer)
    model, inputs, more = case.pop("model"), case.pop("inputs"), case.pop("more", {})
    tensors = {
        "output": model(**inputs, **more)[0],
        **case.pop("tensors", {}),
        **{f"input.{key}": value for key, value in inputs.items()},
        **{f"more.{key}": value for key, value in more.items()},
    }
    if tokenizer:
        ids = [tokenizer.encode(text) for text in TEXTS]
        case["tokenized"] = [{"text": text, "ids": own, "back": tokenizer.decode(own)} for text, own in zip(TEXTS, ids)]
    metadata = {"case": json.dumps(case | {"kind": kind, "name": name})}
    save_file({key: x.contiguous() for key, x in tensors.items()}, folder / f"{name.split('/')[1]}.safetensors", metadata)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for argument in sys.argv[2:]:
        record(Path(sys.argv[1]), *argument.split(":"))
