/** Scripts as people write them, with no call of the playground's. */

export const CNN = `import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

device = "cuda" if torch.cuda.is_available() else "cpu"

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 8, 3, padding=1)
        self.drop = nn.Dropout(0.1)
        self.head = nn.Linear(8 * 6 * 6, 10)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv(x)), 2)
        return self.head(self.drop(x.flatten(1)))

def train(net, loader, optimizer):
    for data, target in loader:
        data, target = data.to(device), target.to(device)
        optimizer.zero_grad()
        output = net(data)
        loss = F.cross_entropy(output, target)
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.3f}")

def main():
    data = TensorDataset(torch.randn(256, 1, 12, 12), torch.randint(10, (256,)))
    model = Net().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.save(model.state_dict(), "start.pt")
    for epoch in range(4):
        train(model, DataLoader(data, batch_size=16, shuffle=True), optimizer)

if __name__ == "__main__":
    main()
`;

export const TRANSFORMER = `from torch import nn, optim, randint, cuda

device = "cuda" if cuda.is_available() else "cpu"
model = nn.Sequential(
    nn.Embedding(64, 32),
    nn.TransformerEncoderLayer(32, 2, 64, dropout=0.0, batch_first=True),
    nn.Linear(32, 64),
).to(device)
criterion = nn.CrossEntropyLoss()
opt = optim.AdamW(model.parameters(), lr=1e-3)
for step in range(60):
    tokens = randint(64, (4, 17)).to(device)
    logits = model(tokens[:, :-1])
    loss = criterion(
        logits.flatten(0, 1), tokens[:, 1:].flatten()
    )
    opt.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    opt.step()
`;

export const RNN = `import random
import torch

class Forecaster(torch.nn.Module):
  def __init__(self):
    super().__init__()
    self.lstm = torch.nn.LSTM(1, 16, batch_first=True)
    self.out = torch.nn.Linear(16, 1)

  def forward(self, x):
    return self.out(self.lstm(x)[0])

model = Forecaster()
optimizer = torch.optim.Adam(model.parameters())
for i in range(60):
  wave = torch.sin(torch.arange(9.0) / 2 + random.random()).view(1, -1, 1)
  optimizer.zero_grad()
  torch.nn.functional.mse_loss(model(wave[:, :-1]), wave[:, 1:]).backward()
  optimizer.step()
`;

export const TRAINING = `// A training loop
import * as torch from "brazier";
import { nn } from "brazier";

const model = new nn.Sequential(
  new nn.Linear(32, 64),
  new nn.GELU(),
  new nn.Linear(64, 4),
);
const optimizer = new torch.optim.Adam(model.parameters());
for (let step = 0; step < 150; step++) {
  const x = torch.randn([64, 32]).mul(Math.random());
  const loss = nn.functional.mse_loss(model(x), x.get(":", ":4"));
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
  if (step % 50 === 0) console.log(await loss.item());
}
`;

export const INFERENCE = `// An inference loop
import * as torch from "brazier";

class Mixer extends torch.nn.Module {
  qkv = new torch.nn.Linear(32, 96);
  forward(x: torch.Tensor) {
    const [q, k, v] = this.qkv(x).unsqueeze(1).chunk(3, -1);
    return torch.nn.functional.scaled_dot_product_attention(q, k, v);
  }
}
const mixer = new Mixer().eval();
for (let batch = 0; batch < 150; batch++) {
  const x = torch.randn([2, 32, 32]);
  await torch.no_grad(() => mixer(x)).sum().item();
}
`;
