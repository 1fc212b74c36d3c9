"""peft's side of the LoRA check. Usage: python lora_in_peft.py train|load MODEL FOLDER"""

import json
import sys

import peft
import torch
import transformers
from record import STORY

STEPS, LENGTH, RATE = 20, 32, 1e-3


def main(job: str, name: str, folder: str) -> object:
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ids = transformers.AutoTokenizer.from_pretrained(name).encode(STORY)
    batches = [[ids[3 * step : 3 * step + LENGTH]] for step in range(STEPS)]
    if job == "load":
        first = torch.tensor(batches[0])
        return peft.PeftModel.from_pretrained(base, folder)(first, labels=first).loss.item()
    torch.manual_seed(0)
    targets = ["q_proj", "v_proj", "down_proj"]
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=16, target_modules=targets))
    model.save_pretrained(folder)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=RATE)
    losses = []
    for batch in map(torch.tensor, batches):
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return {"batches": batches, "lr": RATE, "losses": losses}


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    print(json.dumps(main(*sys.argv[1:])))
