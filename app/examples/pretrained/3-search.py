# Semantic search
#
# Search a text by its meaning, with all-MiniLM-L6-v2 (a download of
# 91 MB). Drop a text file onto the page, or search the sonnets.
import re
from pathlib import Path

import torch
import torch.nn.functional as F
from brazier import playground as play
from transformers import AutoModel, AutoTokenizer

files = [x for x in Path().iterdir() if x.suffix.lower() in (".txt", ".md")]
text = min(files).read_text("utf-8-sig") if files else play.sonnets()

# A passage ends with its sentence or its paragraph.
pieces = re.split(r"(?<=[.!?])\s+|\n\s*\n", text)
every = [" ".join(piece.split()) for piece in pieces if piece.strip()]
passages = every[: play.by_size(tiny=8, small=500, large=20_000)]

name = "sentence-transformers/all-MiniLM-L6-v2"
print(f"Loading {name}: 91 MB, once")
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModel.from_pretrained(name, device_map=play.current_device())


@torch.no_grad()
def embed(texts: list[str]) -> torch.Tensor:
    batch = tokenizer(
        texts, padding=True, truncation=True, return_tensors="pt"
    ).to(model.device)
    # A text's vector is the mean of its tokens', at a length of 1.
    states = model(**batch).last_hidden_state
    return F.normalize((states * batch.attention_mask[..., None]).sum(1))


print(f"Reading {len(passages)} of {len(every)} passages")
starts = range(0, len(passages), 32)
vectors = torch.cat([embed(passages[at : at + 32]) for at in starts])

print('Try "growing old". An empty line ends the search.')
while query := input("Search: "):
    cosines, places = (vectors @ embed([query])[0]).topk(min(5, len(vectors)))
    rows = [
        {"cosine": cosine, "passage": passages[place]}
        for cosine, place in zip(cosines.tolist(), places.tolist())
    ]
    print(rows[0]["passage"])
    play.table("The nearest passages", rows)
