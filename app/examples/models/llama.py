# Llama
#
# Train a small Llama, with rotary positions and grouped-query
# attention, on the sonnets.
import torch
from brazier import playground as play
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
torch.set_default_device(play.current_device())
batch, length, layers, steps = play.by_size(
    tiny=(2, 8, 1, 1), small=(8, 48, 2, 200), large=(32, 96, 4, 200)
)

text = play.sonnets()
letters = sorted(set(text))
numbers = {letter: number for number, letter in enumerate(letters)}
data = torch.tensor([numbers[letter] for letter in text])


def windows(count: int, length: int) -> torch.Tensor:
    starts = torch.randint(len(data) - length, (count, 1))
    return data[starts + torch.arange(length)]


config = LlamaConfig(
    vocab_size=len(letters),
    hidden_size=48,
    intermediate_size=128,
    num_attention_heads=4,
    num_key_value_heads=2,
    num_hidden_layers=layers,
    eos_token_id=None,
)
model = LlamaForCausalLM(config)

optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for step in range(steps):
    ids = windows(batch, length)
    loss = model(ids, labels=ids).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    play.plot("Loss", step, loss.item(), x_label="step")
    play.progress(step + 1, steps)
model.eval()

# Each new token reuses the keys and values of those before it.
written = model.generate(
    windows(1, 4), max_length=length, do_sample=True, temperature=0.8
)
print("".join(letters[number] for number in written[0].tolist()))
