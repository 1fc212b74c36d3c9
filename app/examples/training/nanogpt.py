# nanoGPT
#
# Speed up a character-level GPT as PyTorch 2.0 did, a rung at a time:
# attention by hand, SDPA, compiled, mixed precision. Then train it on
# Shakespeare and let it write. After Andrej Karpathy's nanoGPT.
#
# Press Run. Then choose Inspect, and click any line of a forward()
# method: its graph nodes and its kernels light up.
import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from brazier import playground as play
from torch import Tensor, nn

started = time.monotonic()
device = "cuda" if torch.cuda.is_available() else "cpu"

# The model is sized to the device: large on a GPU, small on a CPU.
n_layer, n_head, n_embd, block_size, batch_size = play.by_size(
    tiny=(1, 2, 16, 8, 4),
    small=(2, 4, 64, 32, 16),
    large=(4, 4, 128, 128, 16),
)

# ---- The model ----


class CausalSelfAttention(nn.Module):
    future: Tensor

    def __init__(self, flash: bool) -> None:
        super().__init__()
        self.flash = flash
        self.c_attn = nn.Linear(n_embd, 3 * n_embd)
        self.c_proj = nn.Linear(n_embd, n_embd)
        ones = torch.ones(block_size, block_size, dtype=torch.bool)
        self.register_buffer("future", ones.triu(1))

    def forward(self, x: Tensor) -> Tensor:
        B, T, C = x.shape
        # One projection gives the queries, keys and values of all heads.
        qkv = self.c_attn(x).view(B, T, 3, n_head, C // n_head)
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind()
        if self.flash:
            # One kernel, in which the T x T scores never reach memory.
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            # By hand, each line is a kernel that writes them all out.
            att = q @ k.transpose(-2, -1)
            att = att / math.sqrt(C // n_head)
            att = att.masked_fill(self.future[:T, :T], -math.inf)
            att = F.softmax(att, dim=-1)
            y = att @ v
        return self.c_proj(y.transpose(1, 2).contiguous().view(B, T, C))


class MLP(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.c_fc = nn.Linear(n_embd, 4 * n_embd)
        self.c_proj = nn.Linear(4 * n_embd, n_embd)

    def forward(self, x: Tensor) -> Tensor:
        x = self.c_fc(x)
        # Compiled, this has no kernel of its own: it joins the matmul.
        x = F.gelu(x, approximate="tanh")
        return self.c_proj(x)


class Block(nn.Module):
    def __init__(self, flash: bool) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(n_embd)
        self.attn = CausalSelfAttention(flash)
        self.ln_2 = nn.LayerNorm(n_embd)
        self.mlp = MLP()

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class GPT(nn.Module):
    def __init__(self, flash: bool) -> None:
        super().__init__()
        self.wte = nn.Embedding(vocab_size, n_embd)
        self.wpe = nn.Embedding(block_size, n_embd)
        self.h = nn.ModuleList(Block(flash) for _ in range(n_layer))
        self.ln_f = nn.LayerNorm(n_embd)
        self.lm_head = nn.Linear(n_embd, vocab_size, bias=False)

    def forward(self, idx: Tensor) -> Tensor:
        pos = torch.arange(idx.size(1), device=idx.device)
        x = self.wte(idx) + self.wpe(pos)
        for block in self.h:
            x = block(x)
        return self.lm_head(self.ln_f(x))


# ---- The data ----

# The sonnets come with the app. For more text, drop a .txt file onto
# the page.
dropped = sorted(Path().glob("*.[tT][xX][tT]"))
text = play.read_text(str(dropped[0])) if dropped else play.sonnets()

chars = sorted(set(text))
vocab_size = len(chars)
stoi = {char: i for i, char in enumerate(chars)}
data = torch.tensor([stoi[char] for char in text])
split = int(0.9 * len(data))
train_data, val_data = data[:split], data[split:]
if len(val_data) <= block_size:
    raise ValueError(f"The text is too short: {len(data)} characters.")
print(f"{len(data)} characters of text, of {vocab_size} kinds")


def get_batch(tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Random windows of the text, and the same windows one step later."""
    starts = torch.randint(len(tokens) - block_size, (batch_size, 1))
    places = starts + torch.arange(block_size)
    return tokens[places].to(device), tokens[places + 1].to(device)


# ---- The ladder ----


def gpt_loss(model: GPT, x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(model(x).view(-1, vocab_size), y.view(-1))


def rung(
    flash: bool = False, compiled: bool = False, amp: bool = False
) -> tuple[GPT, Callable[[Tensor, Tensor], Tensor]]:
    """Each rung trains a model of its own, from the same weights."""
    torch.manual_seed(1337)
    model = GPT(flash).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    # Scaling the loss keeps small float16 gradients from vanishing.
    scaler = torch.amp.GradScaler(device, enabled=amp)

    def step(x: Tensor, y: Tensor) -> Tensor:
        with torch.autocast(device, torch.float16, enabled=amp):
            loss = gpt_loss(model, x, y)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    # The whole step is compiled: forward, backward and the optimizer.
    return model, torch.compile(step) if compiled else step


rungs = {
    "by hand": rung(),
    "+ SDPA": rung(flash=True),
    "+ compile": rung(flash=True, compiled=True),
}
# WebAssembly has no float16 arithmetic, so only a GPU can gain by it.
if device == "cuda":
    rungs["+ float16"] = rung(flash=True, compiled=True, amp=True)

# They take turns on the same batches, so that a busy moment slows all
# alike. timed() waits for the device, and compares each loss with the
# first rung's. A wrong gradient or update would show in the next one.
turns = play.by_size(tiny=8, small=40, large=17)
# A GPU works while the next step is prepared, so a turn is several.
steps = play.by_size(tiny=1, small=1, large=8)
max_iters = play.by_size(tiny=12, small=300, large=1000)


def take_turn(name: str, batches: list[tuple[Tensor, Tensor]]) -> Tensor:
    _, step = rungs[name]
    return play.timed(
        "Step time", name, lambda i: step(*batches[i]), compare=True, steps=steps
    )


for i in range(0, turns * steps, steps):
    batches = [get_batch(train_data) for _ in range(steps)]
    losses = [take_turn(name, batches) for name in rungs]
    play.plot("Loss", i + steps - 1, {"train": losses[0]}, x_label="step")
    play.progress(i + steps, max_iters, "climbing the ladder")

# ---- Training ----

# Small models do not gain from every rung, so the measurement chooses.
winner = play.fastest("Step time")
model, step = rungs[winner]
print(f"Training goes on with the fastest rung: {winner}")

# Raise max_iters and these seconds for better verse.
deadline = started + 11
for i in range(turns * steps, max_iters):
    train = step(*get_batch(train_data)).item()
    play.plot("Loss", i, {"train": train})
    play.progress(i + 1, max_iters, f"step {i + 1}")

    last = i == max_iters - 1 or time.monotonic() > deadline
    if i % 50 == 0 or last:
        with torch.no_grad():
            val = gpt_loss(model, *get_batch(val_data)).item()
        play.plot("Loss", i, {"val": val})
        print(f"step {i}: train {train:.3f}, val {val:.3f}")
    if last:
        break

# ---- Sampling ----

temperature = 0.8
tokens = val_data[:block_size].tolist()
model.eval()
print()
with torch.no_grad():
    for _ in range(play.by_size(tiny=4, small=300, large=500)):
        idx = torch.tensor([tokens[-block_size:]], device=device)
        odds = F.softmax(model(idx)[:, -1] / temperature, dim=-1)
        tokens.append(torch.multinomial(odds, 1).item())
        print(chars[tokens[-1]], end="", flush=True)
