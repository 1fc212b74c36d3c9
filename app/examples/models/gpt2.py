# GPT-2
#
# Train a small GPT-2 on the sonnets, and sample from it with a cache
# of keys and values.
import torch
from brazier import playground as play
from shared.sonnets import length, letters, loss_on_sonnets, spell, windows
from shared.training import train
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
torch.set_default_device(play.current_device())
layers, steps = play.by_size(tiny=(1, 1), small=(2, 200), large=(4, 200))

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
train(model, lambda: loss_on_sonnets(model), steps)

# Each new token reuses the keys and values of those before it.
written = model.generate(
    windows(1, 4), max_length=length, do_sample=True, temperature=0.8
)
print(spell(written[0]))
