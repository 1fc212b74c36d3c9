"""Whole programs, as people write them."""

from typing import Any

import torch
import torch.nn.functional as F
from support import compiled, data, filled, ints, refuses, show, wait
from torch import Tensor, nn


def classifier_step_returns_its_logits() -> None:
    model = filled(
        nn.Sequential(nn.Conv2d(1, 2, 3, bias=False), nn.BatchNorm2d(2), nn.ReLU(True), nn.Flatten(), nn.Linear(8, 3))
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
    dataset = torch.utils.data.TensorDataset(data(7, 1, 4, 4), ints([0, 1, 2, 1, 0, 2, 2]))

    def train(x: Tensor, y: Tensor) -> Any:
        optimizer.zero_grad(set_to_none=True)
        logits = model(x)
        loss = criterion(logits, y)
        loss.backward()
        optimizer.step()
        return wait(loss.item()), logits, wait((logits.argmax(1) == y).sum().item())

    step = compiled(train)
    for _ in range(3):
        for x, y in torch.utils.data.DataLoader(dataset, batch_size=4, num_workers=0, pin_memory=False):
            show(wait(step(x, y)))
        scheduler.step()
    model.eval()
    with torch.no_grad():
        show([wait(model(data(2, 1, 4, 4)).tolist()), model.state_dict(), scheduler.get_last_lr()])


def gan() -> None:
    generator = filled(nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 3), nn.Tanh()))
    critic = filled(nn.Sequential(nn.Linear(3, 5), nn.LeakyReLU(0.2, inplace=True), nn.Linear(5, 1), nn.Sigmoid()))
    for_generator = torch.optim.Adam(generator.parameters(), lr=0.02, betas=(0.5, 0.999))
    for_critic = torch.optim.Adam(critic.parameters(), lr=0.02, betas=(0.5, 0.999))
    criterion = nn.BCELoss()

    def train(real: Tensor, noise: Tensor) -> Any:
        label = torch.full((real.size(0),), 1.0, dtype=torch.float)
        critic.zero_grad()
        on_real = criterion(critic(real).view(-1), label)
        on_real.backward()
        fake = generator(noise)
        label.fill_(0)
        on_fake = criterion(critic(fake.detach()).view(-1), label)
        on_fake.backward()
        for_critic.step()
        generator.zero_grad()
        label.fill_(1)
        fooled = criterion(critic(fake).view(-1), label)
        fooled.backward()
        for_generator.step()
        return on_real + on_fake, fooled

    step = compiled(train)
    for turn in range(3):
        show(step(data(4, 3) + turn, data(4, 2) * turn))
    show([generator.state_dict(), critic.state_dict()])


def language_model_with_carried_state() -> None:
    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = nn.Embedding(5, 3, padding_idx=0)
            self.rnn = nn.LSTM(3, 3, num_layers=2, batch_first=True)
            self.decoder = nn.Linear(3, 5)
            self.decoder.weight = self.encoder.weight

        def forward(self, tokens: Tensor, hidden: Any) -> Any:
            output, hidden = self.rnn(self.encoder(tokens), hidden)
            return F.log_softmax(self.decoder(output).view(-1, 5), dim=1), hidden

    model = filled(Model())
    model.rnn.flatten_parameters()
    run, text = compiled(model), ints([[1, 2, 3, 4, 0, 1, 2], [4, 4, 2, 0, 3, 1, 1]])
    hidden = [model.encoder.weight.new_zeros(2, 2, 3), model.encoder.weight.new_zeros(2, 2, 3)]
    for start in [0, 2, 4]:
        model.zero_grad()
        output, hidden = run(text[:, start : start + 2], [h.detach() for h in hidden])
        loss = F.nll_loss(output, text[:, start + 1 : start + 3].reshape(-1))
        loss.backward()
        show([loss, nn.utils.clip_grad_norm_(model.parameters(), 0.25)])
        for p in model.parameters():
            p.data.add_(p.grad, alpha=-2)
    show([hidden, list(model.state_dict()), str(model)])


def packed_sequences_on_cpu() -> None:
    gru, cell = filled(nn.GRU(2, 3, bidirectional=True)), filled(nn.RNNCell(6, 2))
    padded = nn.utils.rnn.pad_sequence([data(2, 2), data(4, 2), data(1, 2)])
    output, last = gru(nn.utils.rnn.pack_padded_sequence(padded, ints([2, 4, 1]), enforce_sorted=False))
    output, lengths = nn.utils.rnn.pad_packed_sequence(output)
    state = None
    for frame in output:
        state = cell(frame, state)
    state.sum().backward()
    show([output, last, lengths, state, gru.weight_hh_l0_reverse.grad])


def accumulation_and_averaging() -> None:
    model, average = filled(nn.Linear(3, 2)), filled(nn.Linear(3, 2)).requires_grad_(False)
    groups = [{"params": [model.weight], "weight_decay": 0.1}, {"params": [model.bias], "lr": 0.05}]
    optimizer = torch.optim.AdamW(groups, lr=0.1, weight_decay=0, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (step + 1) / 4)

    def train(x: Tensor, turn: int) -> Tensor:
        loss = F.smooth_l1_loss(model(x), x[:, :2]) / 2
        loss.backward()
        if turn % 2 == 1:
            nn.utils.clip_grad_norm_(model.parameters(), max_norm=0.2)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad(set_to_none=False)
            with torch.no_grad():
                for name, p in model.named_parameters():
                    average.get_parameter(name).lerp_(p, 0.5)
        return loss.detach()

    step = compiled(train)
    show([step(data(4, 3) * (turn + 1), turn) for turn in range(6)])
    show([model.state_dict(), average.weight, optimizer.param_groups[1]["lr"]])


def attention_with_a_cache() -> None:
    class Head(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.qkv = nn.Linear(4, 12, bias=False)
            self.gain = nn.Parameter(torch.ones(4))
            self.register_buffer("mask", torch.tril(torch.ones(5, 5)), persistent=False)
            self.register_buffer("cache", torch.zeros(2, 5, 4))

        def forward(self, x: Tensor, at: int) -> Tensor:
            end = at + x.shape[0]
            q, k, v = self.qkv(x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.gain).chunk(3, dim=-1)
            self.cache[0, at:end] = torch.cat((-k[..., 2:], k[..., :2]), dim=-1)
            self.cache[1, at:end] = v
            scores = torch.einsum("td,sd->ts", q, self.cache[0, :end]) * 4**-0.5
            return scores.masked_fill(self.mask[at:end, :end] == 0, -1e9).softmax(-1) @ self.cache[1, :end]

    head = compiled(filled(Head()))
    with torch.inference_mode():
        x = head(data(2, 4), 0)
        for at in [2, 3, 4]:
            x = head(x[[-1], :], at)
            top = torch.topk(x, 2).values
            x[x < top[:, [-1]]] = -1
            show(x)


def loading_checkpoints() -> None:
    source, target = filled(nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))), nn.Sequential(nn.Linear(2, 3))
    refuses(lambda: target.load_state_dict(source.state_dict()))
    refuses(lambda: target.load_state_dict({"model": source.state_dict(), "epoch": 3}))
    refuses(lambda: target.load_state_dict({"0.weight": data(2, 3), "0.bias": data(3)}))
    show(target.load_state_dict(source.half().state_dict(), strict=False).unexpected_keys)
    show(target.state_dict())
    wrapped = {"module.0.weight": data(3, 2), "module.0.bias": data(3)}
    refuses(lambda: target.load_state_dict(wrapped))
    nn.modules.utils.consume_prefix_in_state_dict_if_present(wrapped, "module.")
    target.load_state_dict(wrapped, assign=True)
    show([target.state_dict(), [name for name, _ in source.named_parameters("net")], str(source)])
    for p in source[0].parameters():
        p.requires_grad = False
    source[1] = nn.Identity()
    show([[p.requires_grad for p in source.parameters()], source.train(mode=False).training, len(source)])


def normalized_weights() -> None:
    model = filled(nn.Sequential(nn.ConvTranspose1d(2, 3, 2), nn.Flatten(), nn.Linear(9, 2)))
    nn.utils.spectral_norm(model[0])
    nn.utils.weight_norm(model[2])
    model[0].weight_u.copy_(data(3))
    run = compiled(model)
    for _ in range(2):
        (run(data(2, 2, 2)) * run(data(1, 2, 2))).sum().backward()
    show([model.state_dict(), model[0].weight_orig.grad, model[2].weight_g.grad, model[2].weight_v.grad])
    nn.utils.remove_spectral_norm(model[0])
    nn.utils.remove_weight_norm(model[2])
    show([model.state_dict(), run(data(2, 2, 2))])


def autoencoder_with_skips() -> None:
    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.down = nn.ModuleList(
                [nn.Conv2d(1, 2, 3, padding="same"), nn.Conv2d(2, 2, kernel_size=(1, 3), padding=(0, 1))]
            )
            self.norm = nn.GroupNorm(num_groups=1, num_channels=2)
            self.up = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=False)
            self.head = nn.Conv2d(in_channels=4, out_channels=2, kernel_size=1)

        def forward(self, x: Tensor) -> Any:
            skip = F.silu(self.down[0](x))
            out = self.norm(self.down[-1](F.max_pool2d(skip, 2)))
            out += F.adaptive_avg_pool2d(skip, (1, 1))
            self.kl = (out * 2).pow(2).mean()
            return self.head(torch.cat([skip, self.up(F.relu(out + 1, inplace=True))], 1))

    def initialize(module: nn.Module) -> None:
        for p in module.parameters(recurse=False):
            if p.dim() == 1:
                nn.init.constant_(p, val=0.25)

    net = filled(Net()).apply(initialize)
    optimizer, run = torch.optim.RMSprop(net.parameters(), lr=0.01, eps=0.01), compiled(net)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0, factor=0.5)
    for size in [4, 6, 8]:
        target = F.one_hot((data(2, size, size) > 0).long(), 2).permute(0, 3, 1, 2).float()
        loss = F.binary_cross_entropy_with_logits(run(data(2, 1, size, size)), target, reduction="sum") + net.kl
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        plateau.step(wait((-loss).item()))
        show([loss, optimizer.param_groups[0]["lr"]])


def meta_learning_and_attacks() -> None:
    model = filled(nn.Linear(3, 2))

    def adapt(x: Tensor) -> Tensor:
        weights = list(model.parameters())
        for _ in range(2):
            inner = F.linear(x, weights[0], weights[1]).tanh().square().mean()
            grads = torch.autograd.grad(inner, weights, create_graph=True)
            weights = [w - 0.5 * grads[i] for i, w in enumerate(weights)]
        F.linear(x.flip(1), weights[0], weights[1]).sin().sum().backward()
        return inner

    def attack(x: Tensor) -> Tensor:
        delta = torch.zeros_like(x, requires_grad=True)
        for _ in range(2):
            F.cross_entropy(model(x + delta), ints([0, 1])).backward()
            delta.data = (delta + 0.1 * delta.grad.detach().sign()).clamp(-0.15, 0.15)
            delta.grad.zero_()
        return (x + delta).detach()

    steps = [compiled(adapt), compiled(attack)]
    for turn in range(3):
        show([step(data(2, 3) + turn) for step in steps])
    show(model.weight.grad)


def q_learning_with_a_target_network() -> None:
    online, target = filled(nn.Linear(2, 3)), filled(nn.Linear(2, 3))
    optimizer, losses = torch.optim.Adam(online.parameters(), lr=0.1), []

    def learn(state: Tensor, action: Tensor, alive: Tensor) -> Tensor:
        values = online(state).gather(1, action.unsqueeze(1))
        future = torch.zeros(4)
        with torch.no_grad():
            future[alive] = target(wait(state[alive]) * 2).max(1).values
        error = values.squeeze(1) - (future * 0.9 + 1)
        loss = F.huber_loss(error, torch.zeros_like(error))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_value_(online.parameters(), 0.3)
        optimizer.step()
        mixed = target.state_dict()
        for key in list(mixed):
            mixed[key] = online.state_dict()[key] * 0.5 + mixed[key] * 0.5
        target.load_state_dict(mixed)
        losses.append(loss.detach())
        return error.detach().abs()

    step = compiled(learn)
    for turn in range(4):
        show(wait(step(data(4, 2) * turn, ints([0, 2, 1, 1]), data(4) > -0.9 + 0.2 * turn)))
    show([torch.stack(losses), target.weight])


def closures_and_manual_updates() -> None:
    w, running, history = nn.Parameter(data(3)), torch.zeros([]), []

    def train(x: Tensor) -> Any:
        loss = (w * x).sin().sum()
        penalty = w.abs().sum()
        (loss + 0.1 * penalty).backward()
        running.add_(loss.detach())
        with torch.no_grad():
            w.sub_(w.grad, alpha=0.1)
            w.clamp_(-0.9, 0.9)
        w.grad = None
        history.append(running.clone())
        return {"sum": history[-1], "loss": loss, "penalty": penalty}

    step = compiled(train)
    for turn in range(3):
        show(step(data(3) + turn))
    show(history)
