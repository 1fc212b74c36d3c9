"""Records the Rust library `tokenizers` for engine/models/tokenizers.

Usage: python scripts/record/tokenizer_cases.py [--random N --output FILE]

With --random, N further pipelines and more texts are drawn, for the tests to replay from BRAZIER_TOKENIZER_CASES.
"""

import argparse
import base64
import gzip
import io
import itertools
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers
import transformers
from sentencepiece import sentencepiece_model_pb2
from tokenizers import models, pre_tokenizers, trainers

OUTPUT = Path(__file__).parents[2] / "engine/models/testing/tokenizers.json.gz"
Json = Any

TEXTS = [
    "", " ", "Hello, world!", "  two  spaces \t tab\r\nline\n\nend  ", "café cafe\u0301 naïve Straße İstanbul ǅ ﬁn",
    "I DON'T know, it's 3.14 or 12345; we'll n't do not ' s ?", "ΟΔΟΣ οδός Σ. Привет, мир", "你好，世界。𠀀 ｶﾞ１２ ①",
    "カーテンとひらがな 한국어 \u1112\u1161\u11ab", "مرحبا ٣٤ שָׁלוֹם", "नमस्ते दुनिया १२ สวัสดีครับ",
    "👩\u200d👩\u200d👧 🇫🇷 ❤\ufe0f🧀", "a\x00b\x07\x7f\x85c\xa0d\u200be\ufefff\ufffd\u2028g\u3000h\ue000\xad",
    "\ufeffx² ½ Ⅷ Ⓐ_b $5+^`|~ «so» — …!?", "▁mark ▁▁ ##ing </w> <0x41> a--b-", "\x07 <s>low <mask> er</s> New York<s> x",
    "wordy word, sword <unk> [X]  [X]NEW YORK",
]  # fmt: skip
CORPUS = [*TEXTS[2:7], "low lower lowest new newer the word words sing singing"] * 2
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
PATTERNS = [
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+| ?[^\s\p{L}\p{N}]++[\r\n]*", r" ?[^(\s|[.,!?…。，、।۔،])]+",
    r"[\p{Han}]+|[\p{L}&&[^\p{Han}]]+", r"\w+|[^\w\s]+", r"\W", r"\b", r"\d+|\h", r"^.|.$", r"\s*", r"[[:alpha:]]+|\x{1F9C0}",
    r"(?=(\d{3})+(?!\d))", r"\A\s|\s\z",
]  # fmt: skip
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
FLAG = [False, True]


def variants(kind: str, **choices: list[Json]) -> list[Json]:
    """The stage with each combination of its options."""
    return [{"type": kind, **dict(zip(choices, values, strict=True))} for values in itertools.product(*choices.values())]


def character_map() -> str:
    """A small table of SentencePiece's, with rules for single characters, for clusters, and that delete."""
    rules = {"e\u0301": "é", "ﬁ": "fi", "\t": " ", "\n": " ", "\r": " ", "\x07": "", "ｶ": "カ", "ｶﾞ": "ガ", "１": "1", "❤": "<3"}
    with tempfile.NamedTemporaryFile("w") as table:
        for pair in rules.items():
            print(*(" ".join(f"{ord(character):X}" for character in side) for side in pair), sep="\t", file=table, flush=True)
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["a b"]), model_writer=model, model_type="char", normalization_rule_tsv=table.name, minloglevel=2
        )
    spec = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue()).normalizer_spec
    return base64.b64encode(spec.precompiled_charsmap).decode()


def train(model: Any, trainer: Any) -> Json:
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_next")
    tokenizer.train_from_iterator([*CORPUS, *(text.replace(" ", "▁") for text in CORPUS)], trainer)
    return json.loads(tokenizer.to_str())["model"]


def trained_models() -> dict[str, Json]:
    size = {"vocab_size": 190, "show_progress": False, "special_tokens": ["<unk>"]}
    marks = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    plain = train(models.BPE(), trainers.BpeTrainer(**size))
    # Without 0xF0, an emoji is still unknown.
    for token in [*(byte for byte in BYTES if byte != "<0xF0>"), "Hello,"]:
        plain["vocab"].setdefault(token, len(plain["vocab"]))
    unigram = train(models.Unigram(), trainers.UnigramTrainer(**size, unk_token="<unk>"))
    unigram["vocab"] = [[text, round(score, 1)] for text, score in unigram["vocab"]] + [[byte, 0] for byte in BYTES[:0xF0]]
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    return {
        "pairs": plain,
        "marked": train(models.BPE(**marks), trainers.BpeTrainer(**size | {"vocab_size": 300}, **marks)),
        "pieces": train(models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**size | {"vocab_size": 250})),
        "words": train(models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer(**size)),
        "unigram": unigram,
        "bytes": {"type": "BPE", "vocab": {text: index for index, text in enumerate(alphabet)}, "merges": []},
        # It knows nothing, and so gives each word as it comes.
        "echo": {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0]]},
    }


METASPACES = variants("Metaspace", replacement=["▁"], prepend_scheme=["always", "first", "never"], split=FLAG)
OLD_METASPACE = {"type": "Metaspace", "replacement": "_", "add_prefix_space": True}
BYTE_LEVELS = variants("ByteLevel", add_prefix_space=FLAG, trim_offsets=[True], use_regex=FLAG)
REPLACES = variants(
    "Replace", pattern=[{"String": " "}, {"String": "."}, {"Regex": " {2,}"}, {"Regex": r"\s*"}], content=["▁", "", "$&"]
)
PRE_TOKENIZERS = [
    *({"type": kind} for kind in ("Whitespace", "WhitespaceSplit", "BertPreTokenizer", "UnicodeScripts")),
    *METASPACES, OLD_METASPACE, *BYTE_LEVELS, *variants("Punctuation", behavior=BEHAVIORS),
    *variants("Digits", individual_digits=FLAG), *variants("CharDelimiterSplit", delimiter=["-", "."]),
    *variants("FixedLength", length=[1, 4]),
    *variants("Split", pattern=[{"String": "-"}, {"Regex": r"\s"}, {"Regex": r"\s*"}], behavior=BEHAVIORS, invert=FLAG),
    *variants("Split", pattern=[{"Regex": pattern} for pattern in PATTERNS], behavior=["Isolated"], invert=[False]),
]  # fmt: skip
LLAMA_DECODER = {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0},
]}  # fmt: skip
DECODERS = [
    None, {"type": "ByteFallback"}, {"type": "Fuse"}, LLAMA_DECODER, BYTE_LEVELS[0], *METASPACES[::2], *REPLACES[:3],
    *variants("WordPiece", prefix=["##"], cleanup=FLAG), *variants("BPEDecoder", suffix=["</w>"]),
    *variants("CTC", pad_token=["<unk>"], word_delimiter_token=["▁"], cleanup=FLAG),
    *variants("Strip", content=[" "], start=[0, 2], stop=[0]),
    {"type": "Sequence", "decoders": [{"type": "Strip", "content": "w", "start": 0, "stop": 1}]},
]  # fmt: skip
TEMPLATE = {
    "type": "TemplateProcessing", "pair": [], "special_tokens": {"x": {"id": "x", "ids": [3, 4], "tokens": ["a", "b"]}},
    "single": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "x", "type_id": 0}}],
}  # fmt: skip
ENDS = {"sep": ["</s>", 2], "cls": ["<s>", 1]}
POST_PROCESSORS = [
    TEMPLATE, {"type": "BertProcessing"} | ENDS, {"type": "Sequence", "processors": [BYTE_LEVELS[0], TEMPLATE]},
    {"type": "RobertaProcessing", "trim_offsets": True, "add_prefix_space": True} | ENDS,
]  # fmt: skip
MODELS = [
    *(("pairs", options) for options in variants("BPE", unk_token=[None, "<unk>"], fuse_unk=FLAG, byte_fallback=FLAG)),
    ("pairs", {"ignore_merges": True}), ("pairs", {"dropout": 1.0}), ("marked", {"unk_token": "<unk>"}), ("pieces", {}),
    ("pieces", {"max_input_chars_per_word": 4}), ("words", {}), ("unigram", {}), ("unigram", {"byte_fallback": True}),
]  # fmt: skip


def normalizers() -> list[Json]:
    return [
        *({"type": kind} for kind in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "ByteLevel")),
        *variants("BertNormalizer", clean_text=FLAG, handle_chinese_chars=FLAG, strip_accents=[None, *FLAG], lowercase=FLAG),
        *variants("Strip", strip_left=FLAG, strip_right=FLAG), *variants("Prepend", prepend=["▁"]), *REPLACES,
        *variants("Precompiled", precompiled_charsmap=[character_map()]),
    ]  # fmt: skip


def added_tokens(**flags: bool) -> list[Json]:
    off = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return [{"id": 0, "content": text} | off | flags for text in ("<s>", "<mask>", "word", "wordy", "New York", "[X]")]


def pipelines(count: int) -> list[Json]:
    """Each stage with each of its options, and then `count` random combinations."""
    every = normalizers()
    words = {"pre_tokenizer": {"type": "WhitespaceSplit"}}
    flag_names = ("single_word", "lstrip", "rstrip", "normalized", "special")
    token_lists = [added_tokens(**dict(zip(flag_names, flags, strict=True))) for flags in itertools.product(FLAG, repeat=5)]
    lower = {"normalizer": {"type": "Lowercase"}, "pre_tokenizer": METASPACES[2]}
    cases = [
        *({"normalizer": stage} for stage in every),
        *({"pre_tokenizer": stage} for stage in PRE_TOKENIZERS),
        *({"model": model, "pre_tokenizer": stage} for model in MODELS for stage in (words["pre_tokenizer"], METASPACES[0])),
        *({"added_tokens": tokens} | lower for tokens in token_lists),
        *({"post_processor": stage} for stage in POST_PROCESSORS),
        *({"model": model, "decoder": stage} for stage in DECODERS for model in (MODELS[1], MODELS[10])),
        {"model": ("bytes", {}), "pre_tokenizer": BYTE_LEVELS[1], "decoder": BYTE_LEVELS[1], "added_tokens": token_lists[1]},
    ]
    for _ in range(count):
        cases.append({
            "normalizer": {"type": "Sequence", "normalizers": random.sample(every, random.randint(0, 3))},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": random.sample(PRE_TOKENIZERS, random.randint(0, 3))},
            "model": random.choice([*MODELS, ("echo", {})]), "added_tokens": random.choice(token_lists),
            "post_processor": random.choice(POST_PROCESSORS), "decoder": random.choice(DECODERS),
        })  # fmt: skip
    return [{"model": ("echo", {})} | case for case in cases]


def whole_file(stages: Json, trained: dict[str, Json]) -> Json:
    name, options = stages["model"]
    return stages | {"model": trained[name] | options}


def unless_it_panics(work: Any, *args: Any) -> Json:
    try:
        return work(*args)
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        return None


def record_pipeline(stages: Json, trained: dict[str, Json], texts: list[str]) -> Json:
    tokenizer = unless_it_panics(tokenizers.Tokenizer.from_str, json.dumps(whole_file(stages, trained)))

    def result(text: str) -> Json:
        ids = tokenizer.encode(text).ids
        tokens = tokenizer.encode(text, add_special_tokens=False).tokens
        # From the second token, a text may start inside a word or a character.
        return [ids, tokens, tokenizer.decode(ids, False), tokenizer.decode(ids[1:], True)]

    results = [unless_it_panics(result, text) for text in texts] if tokenizer else []
    return {"stages": stages, "results": results} if any(results) else None


def record_streams(trained: dict[str, Json]) -> list[Json]:
    cases = []
    for stages in (
        {"model": ("bytes", {}), "pre_tokenizer": BYTE_LEVELS[1], "decoder": BYTE_LEVELS[1]},
        {"model": MODELS[1], "pre_tokenizer": METASPACES[2], "decoder": LLAMA_DECODER},
        {"model": ("unigram", {}), "pre_tokenizer": METASPACES[1], "decoder": METASPACES[1]},
        {"model": ("pieces", {}), "pre_tokenizer": {"type": "BertPreTokenizer"}, "decoder": DECODERS[12]},
    ):
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(whole_file(stages, trained)))
        fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, clean_up_tokenization_spaces=True)
        for text in TEXTS[2:12]:
            ids, stream = tokenizer.encode(text).ids, tokenizers.decoders.DecodeStream(skip_special_tokens=False)
            steps = [stream.step(tokenizer, token) or "" for token in ids]
            cases.append({"stages": stages, "ids": ids, "steps": steps, "cleaned": fast.decode(ids)})
    return cases


def record_folders(trained: dict[str, Json]) -> list[Json]:
    """What transformers makes of the files beside a tokenizer.json."""
    vocabulary = trained["bytes"]["vocab"] | {text: 256 + i for i, text in enumerate(("<s>", "<pad>", "</s>", "<unk>", "<mask>"))}
    roberta = {"type": "RobertaProcessing", "sep": ["</s>", 258], "cls": ["<s>", 256], "trim_offsets": True, "add_prefix_space": False}
    stages = {
        "model": ("bytes", {"vocab": vocabulary}), "pre_tokenizer": BYTE_LEVELS[1], "decoder": BYTE_LEVELS[1],
        "post_processor": roberta, "added_tokens": [],
    }  # fmt: skip
    listed = {"261": {"content": "New York", "special": False}, "262": {"content": "[X]", "special": True, "lstrip": True}}
    model, plain = {"config.json": {"model_type": "roberta"}}, {"tokenizer_class": "PreTrainedTokenizerFast"}
    cases = []
    for files in (
        model | {"tokenizer_config.json": {"model_max_length": 512}},
        {"tokenizer_config.json": {"tokenizer_class": "RobertaTokenizerFast", "add_prefix_space": True}},
        {"tokenizer_config.json": plain | {"added_tokens_decoder": listed, "eos_token": "</s>"}},
        {"tokenizer_config.json": plain | {"pad_token": "[X]", "additional_special_tokens": ["word", "<s>"]}},
        {"tokenizer_config.json": plain | {"eos_token": "</s>", "split_special_tokens": True, "truncation_side": "left"}},
        model | {
            "added_tokens.json": {"New York": 261, "[X]": 262},
            "special_tokens_map.json": {"mask_token": {"content": "<mask>", "lstrip": True}, "pad_token": "[X]"},
        },
    ):  # fmt: skip
        with tempfile.TemporaryDirectory() as folder:
            for name, content in (files | {"tokenizer.json": whole_file(stages, trained)}).items():
                Path(folder, name).write_text(json.dumps(content))
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        text = "</s>" + "".join(TEXTS[-2:])
        ids = tokenizer.encode(text)
        roles = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "unk", "pad", "mask")}
        cases.append({
            "stages": stages, "files": files, "text": text, "ids": ids, "roles": roles,
            "decoded": tokenizer.decode(ids, skip_special_tokens=True), "cut": tokenizer.encode(text, truncation=True, max_length=5),
        })  # fmt: skip
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random", type=int, default=0)
    parser.add_argument("--output", type=Path, default=OUTPUT)
    args = parser.parse_args()
    random.seed(0)
    trained = trained_models()
    parts = [*"".join(TEXTS), *" ".join(TEXTS).split(" "), *[" "] * 100]
    texts = TEXTS + ["".join(random.choices(parts, k=random.randint(1, 12))) for _ in range(60 if args.random else 0)]
    recorded = {
        "models": trained, "texts": texts, "streams": record_streams(trained), "folders": record_folders(trained),
        "pipelines": [case for stages in pipelines(args.random or 25) if (case := record_pipeline(stages, trained, texts))],
    }  # fmt: skip
    args.output.write_bytes(gzip.compress(json.dumps(recorded, ensure_ascii=False, separators=(",", ":")).encode(), mtime=0))


if __name__ == "__main__":
    main()
