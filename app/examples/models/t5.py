# T5
#
# Teach a small encoder and decoder to sort lists of digits.
import torch
from brazier import playground as play
from shared.training import train
from transformers import T5Config, T5ForConditionalGeneration

torch.manual_seed(0)
torch.set_default_device(play.current_device())
batch, layers, steps = play.by_size(
    tiny=(2, 1, 1), small=(16, 2, 300), large=(64, 2, 300)
)
config = T5Config(
    vocab_size=10,
    d_model=32,
    d_kv=8,
    d_ff=64,
    num_heads=4,
    num_layers=layers,
    dropout_rate=0,
)
model = T5ForConditionalGeneration(config)


def loss_of_batch() -> torch.Tensor:
    # Tokens 0 and 1 are the padding and the end.
    ids = torch.randint(2, 10, (batch, 6))
    return model(ids, labels=ids.sort(1).values).loss


train(model, loss_of_batch, steps)

given = torch.randint(2, 10, (1, 6))
print("given:", given[0].tolist())
print("sorted:", model.generate(given, max_new_tokens=6)[0, 1:].tolist())
