# Shakespeare's sonnets, with a token for each character.
import torch
from brazier import playground as play

text = play.sonnets()
letters = sorted(set(text))
numbers = {letter: number for number, letter in enumerate(letters)}
data = torch.tensor([numbers[letter] for letter in text]).to(
    play.current_device()
)
batch, length = play.by_size(tiny=(2, 8), small=(8, 48), large=(32, 96))


def windows(count: int, length: int) -> torch.Tensor:
    """Random stretches of the text, as [count, length]."""
    starts = torch.randint(len(data) - length, (count, 1))
    return data[starts + torch.arange(length)]


def loss_on_sonnets(model: torch.nn.Module) -> torch.Tensor:
    ids = windows(batch, length)
    loss: torch.Tensor = model(ids, labels=ids).loss
    return loss


def spell(ids: torch.Tensor) -> str:
    return "".join(letters[number] for number in ids.tolist())
