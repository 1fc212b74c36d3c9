# Fine-tune with LoRA
#
# Teach SmolLM2-135M (a download of 271 MB) the style of a text file
# that you drop onto the page, or else that of Shakespeare's sonnets.
#
# The model stays frozen in 4 bits. The adapter is saved into the
# project, in files that Python's peft loads.
from pathlib import Path

import torch
from brazier import playground as play
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
steps, batch, length = play.by_size(
    tiny=(1, 1, 8), small=(30, 1, 48), large=(200, 4, 128)
)
torch.set_default_device(play.current_device())

files = [x for x in Path().iterdir() if x.suffix.lower() in (".txt", ".md")]
text = min(files).read_text("utf-8-sig") if files else play.sonnets()
print(f"Loading {name}: 271 MB, once")
tokenizer = AutoTokenizer.from_pretrained(name)
tokens = torch.tensor(tokenizer.encode(text))
print(f"{min(files, default='The sonnets')}: {len(tokens)} tokens")
if len(tokens) <= length:
    raise ValueError(f"The text needs more than {length} tokens.")

base = AutoModelForCausalLM.from_pretrained(name, quantization="int4")
torch.manual_seed(0)
config = LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")
model = get_peft_model(base, config)
model.print_trainable_parameters()


def write(title: str) -> None:
    written = model.eval().generate(
        tokens[None, :6], max_new_tokens=length, repetition_penalty=1.3
    )
    print(f"\n{title}\n{tokenizer.decode(written[0])}")


write("Before:")

# Each layer keeps only its input, and runs again going backward.
model.train().gradient_checkpointing_enable()
trained = [each for each in model.parameters() if each.requires_grad]
optimizer = torch.optim.AdamW(trained, lr=1e-3)
for step in range(steps):
    starts = torch.randint(len(tokens) - length, (batch, 1))
    ids = tokens[starts + torch.arange(length)]
    loss = model(ids, labels=ids).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    play.plot("Loss", step, loss.item(), x_label="step")
    play.progress(step + 1, steps)

write("After:")
model.save_pretrained(".")
print("\nThe adapter is in the Files panel.")
