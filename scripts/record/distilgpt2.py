"""Saves a full-size DistilGPT-2 with random weights, and its logits. Usage: python scripts/record/distilgpt2.py FOLDER"""

import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file


@torch.no_grad()
def main(folder: Path) -> None:
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).eval()
    # Norms and biases start as ones and zeros, which would hide a mix-up among them.
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(0.1 * torch.randn_like(parameter))
    input_ids = torch.randint(model.config.vocab_size, (1, 16))
    model.save_pretrained(folder)
    save_file({"input_ids": input_ids, "logits": model(input_ids).logits}, folder / "expected.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
