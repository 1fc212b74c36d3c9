# Llama
#
# Train a small Llama, with rotary positions and grouped-query
# attention, on the sonnets.
import torch
from brazier import playground as play
from shared.sonnets import length, letters, loss_on_sonnets, spell, windows
from shared.training import train
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
torch.set_default_device(play.current_device())
layers, steps = play.by_size(tiny=(1, 1), small=(2, 200), large=(4, 200))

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
train(model, lambda: loss_on_sonnets(model), steps)

# Two heads share each key and value, so the cache is half the size.
for ids in model.generate(
    windows(2, 4), max_length=length, do_sample=True, top_k=5
):
    print(spell(ids))
