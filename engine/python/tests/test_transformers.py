"""The package `transformers`, against what scripts/record/families.py and zoo.py recorded of the real one."""

import gzip
import json
import math
import threading
import zlib
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.brazier

FOLDER = Path(__file__).parents[2] / "models/testing"
FAMILIES, ZOO = (json.loads(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes())) for name in ("families", "zoo"))
PROMPTS = next(case["inputs"] for case in ZOO["generations"] if case["model"] == "llama")


@pytest.fixture
def hf():
    return pytest.importorskip("transformers")


def tensors(inputs, device="cpu"):
    return {name: torch.tensor(x, device=device) if isinstance(x, list) else x for name, x in inputs.items()}


def saved(name, auto):
    """Writes the recorded checkpoint into the folder "model"."""
    case = next(case for case in FAMILIES["forward"] if (case["name"], case["auto"]) == (name, auto))
    weights = {}
    for key, shape in case["shapes"].items():
        steps = torch.arange(math.prod(shape), dtype=torch.float64)
        wave = torch.sin(steps * steps * 0.37 + steps * 1.3 + zlib.crc32(key.encode()) % 1000).float().reshape(shape)
        weights[key] = 1 + 0.3 * wave if len(shape) == 1 and key.endswith("weight") else 0.4 * wave
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(case["configs"][0]))
    torch.save(weights, "model/pytorch_model.bin")
    return case


def test_a_model_moves_writes_trains_and_is_saved(hf, device):
    case = saved("qwen2", "AutoModelForCausalLM")
    model = hf.AutoModelForCausalLM.from_pretrained("model").to(device)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    written = model.generate(**tensors(PROMPTS, device), max_new_tokens=9, min_new_tokens=9)
    assert written.tolist() == case["written"]

    inputs = tensors(case["inputs"], device)
    output = model(**inputs)
    torch.testing.assert_close(output.logits.cpu(), torch.tensor(case["outputs"]["logits"]), atol=1e-4, rtol=1e-4)
    assert output[0].item() == pytest.approx(case["outputs"]["loss"], abs=1e-4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    output.loss.backward()
    optimizer.step()
    trained = model(**inputs).loss.item()
    assert trained < output.loss.item()
    model.save_pretrained("again")
    again = hf.Qwen2ForCausalLM.from_pretrained(Path("again"), device_map=device)
    assert again(**inputs).loss.item() == trained


def test_a_model_is_made_of_a_config(hf):
    config = hf.GPT2Config(vocab_size=11, n_embd=8, n_head=2, n_layer=1)
    assert (config.model_type, config.n_positions) == ("gpt2", 1024)
    for model in (hf.GPT2LMHeadModel(config), hf.AutoModelForCausalLM.from_config(config)):
        assert (model.training, model.num_parameters()) == (True, 9168)
        assert model(torch.tensor([[1, 2]])).logits.shape == (1, 2, 11)


def test_checkpointing_gives_the_same_gradients(hf):
    case = saved("qwen2", "AutoModelForCausalLM")
    plain, frugal = (hf.AutoModelForCausalLM.from_pretrained("model").train() for _ in range(2))
    frugal.gradient_checkpointing_enable()
    for model in (plain, frugal):
        model(**tensors(case["inputs"])).loss.backward()
    torch.testing.assert_close(*([weight.grad for weight in model.parameters()] for model in (plain, frugal)))


def test_lora_trains_is_saved_and_is_merged(hf):
    peft, case = pytest.importorskip("peft"), saved("qwen2", "AutoModelForCausalLM")
    inputs, load = tensors(case["inputs"]), lambda: hf.AutoModelForCausalLM.from_pretrained("model")
    model = peft.get_peft_model(load(), peft.LoraConfig(r=2, task_type=peft.TaskType.CAUSAL_LM))
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    assert next(iter(trained)) == "base_model.model.model.layers.0.self_attn.q_proj.lora_A.default.weight"
    model(**inputs).loss.backward()
    torch.optim.SGD(trained.values(), lr=0.1).step()
    loss = model(**inputs).loss.item()
    with model.disable_adapter():
        assert loss < model(**inputs).loss.item() == pytest.approx(case["outputs"]["loss"], abs=1e-4)
    model.save_pretrained("adapter")
    assert peft.PeftModel.from_pretrained(load(), "adapter")(**inputs).loss.item() == loss
    merged = model.merge_and_unload()
    assert merged(**inputs).loss.item() == pytest.approx(loss, abs=1e-4)
    assert merged.state_dict().keys() == load().state_dict().keys()


def test_a_quantized_model_moves(hf, device):
    saved("qwen3", "AutoModelForCausalLM")
    model = hf.AutoModelForCausalLM.from_pretrained("model", quantization="int8")
    ids = torch.tensor(PROMPTS["input_ids"])
    expected = model(ids).logits
    torch.testing.assert_close(model.to(device)(ids.to(device)).logits.cpu(), expected, atol=1e-4, rtol=1e-4)


def test_an_encoder_is_part_of_a_module(hf):
    case = saved("bert", "AutoModel")
    model = torch.nn.ModuleDict({"bert": hf.AutoModel.from_pretrained("model")})
    output = model["bert"](**tensors(case["inputs"]))
    expected = torch.tensor(case["outputs"]["hidden_states"])
    torch.testing.assert_close(torch.stack(output.hidden_states), expected, atol=1e-4, rtol=1e-4)
    assert sorted(model.state_dict()) == sorted(f"bert.{key}" for key in case["shapes"])
    assert not torch.equal(model.train()["bert"](**tensors(case["inputs"]))[0], output[0])
    with pytest.raises(NotImplementedError, match="cannot be replaced"):
        model["bert"].pooler = torch.nn.Identity()
    with pytest.raises(NotImplementedError, match="would not run"):
        model["bert"].pooler.register_full_backward_hook(print)


def test_settings_reach_the_model(hf):
    case = saved("bert", "AutoModel")
    model, inputs = hf.AutoModel.from_pretrained("model"), {"input_ids": torch.tensor(case["inputs"]["input_ids"])}
    expected = model(**inputs).last_hidden_state
    model.config.output_hidden_states = True
    assert torch.equal(model(**inputs).hidden_states[-1], expected)
    assert model.encoder.layer[-1].output.dense.out_features == model.config.hidden_size
    assert len(list(model.encoder.layer)) == model.config.num_hidden_layers
    for part in model.train().modules():
        if hasattr(part, "p"):
            part.p = 0.0
        elif isinstance(getattr(part, "dropout", None), float):
            part.dropout = 0.0
    torch.testing.assert_close(model(**inputs).last_hidden_state, expected)


def test_generate_calls_back_and_keeps_a_cache(hf):
    saved("mistral", "AutoModelForCausalLM")
    model, cache, seen = hf.AutoModelForCausalLM.from_pretrained("model"), hf.DynamicCache(), []
    streamer = type("Streamer", (), {"put": lambda _, x: seen.append(x.tolist()), "end": lambda _: seen.append(None)})
    result = model.generate(
        torch.tensor([[5]]),
        logits_processor=[lambda ids, scores: scores.index_fill(1, ids[0, -1:] + 1, 1e9)],
        stopping_criteria=[lambda ids, _: ids[:, -1] == 8],
        streamer=streamer(),
        past_key_values=cache,
        return_dict_in_generate=True,
    )
    assert (result.sequences.tolist(), seen) == ([[5, 6, 7, 8]], [[[5]], [6], [7], [8], None])
    assert result.past_key_values.get_seq_length() == 3
    with torch.no_grad():
        last = model(torch.tensor([[8]]), past_key_values=cache).logits[0, -1]
        torch.testing.assert_close(last, model(result.sequences).logits[0, -1], atol=1e-4, rtol=1e-4)


def test_a_tokenizer(hf, capsys):
    recorded = ZOO["tokenizer"]
    Path("tokenizer.json").write_text(recorded["file"])
    Path("tokenizer_config.json").write_text(json.dumps(recorded["config"]))
    tokenizer, texts = hf.AutoTokenizer.from_pretrained("."), recorded["texts"]
    for batch in recorded["batches"]:
        expected = {name: batch[name] for name in ("input_ids", "attention_mask")}
        assert tokenizer(texts, **batch["options"]) == expected
        assert tokenizer(texts, return_tensors="pt", **batch["options"]).input_ids.tolist() == batch["input_ids"]
    ids = tokenizer(texts).input_ids
    assert (ids[1], tokenizer.batch_decode(ids, skip_special_tokens=True)) == (tokenizer.encode(texts[1]), texts)
    tokenizer.pad_token = tokenizer.eos_token
    assert tokenizer.pad_token_id == 2
    for chat in FAMILIES["chats"]:
        tokenizer.chat_template = chat["template"]
        assert tokenizer.apply_chat_template(chat["messages"], tokenize=False, **chat["options"]) == chat["text"]
    streamer = hf.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    for token in ids[1]:
        streamer.put(torch.tensor([token]))
    streamer.end()
    assert capsys.readouterr().out == f"{texts[1]}\n"
    pieces = hf.TextIteratorStreamer(tokenizer, skip_special_tokens=True)
    threading.Thread(target=lambda: (pieces.put(torch.tensor(ids[1])), pieces.end())).start()
    assert "".join(pieces) == texts[1]


def test_whisper_features(hf):
    Path("config.json").write_text('{"model_type": "whisper"}')
    Path("tokenizer.json").write_text(ZOO["tokenizer"]["file"])
    steps = torch.arange(1400, dtype=torch.float64)
    sound = torch.sin(steps * steps * 0.37 + steps * 1.3 + 2).float() * torch.linspace(0, 1, 1400) ** 4
    features = hf.AutoProcessor.from_pretrained(".")(sound.numpy(), sampling_rate=16000).input_features
    assert features.shape == (1, 80, 3000)
    torch.testing.assert_close(features[0, :, :12], torch.tensor(ZOO["companions"]["whisper"]), atol=1e-4, rtol=1e-4)


def test_what_is_missing_is_named(hf):
    with pytest.raises(OSError, match=r"no config\.json"):
        hf.AutoModel.from_pretrained(".")
    with pytest.raises(AttributeError, match=r"transformers\.Trainer"):
        _ = hf.Trainer
