# GPT-2
#
# Train a small GPT-2 on the sonnets, and sample from it with a cache
# of keys and values.
import torch
from brazier import playground as play
from transformers import GPT2Config, GPT2LMHeadModel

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


# For the published weights, which are a download of 350 MB:
# GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
config = GPT2Config(
    vocab_size=len(letters),
    n_positions=length,
    n_embd=48,
    n_head=4,
    n_layer=layers,
    eos_token_id=None,
)
model = GPT2LMHeadModel(config)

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
