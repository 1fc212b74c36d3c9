// Handwritten digits
//
// Train a small convolutional network on MNIST, and watch it sort digits
// that it has never seen. Its mistakes are red.
//
// MNIST is by Yann LeCun and Corinna Cortes, from NIST's data, under
// CC BY-SA 3.0: https://creativecommons.org/licenses/by-sa/3.0/
import * as torch from "brazier";
import { nn, type Tensor } from "brazier";
import * as play from "brazier/playground";

const F = nn.functional;
const { DataLoader, TensorDataset } = torch.utils.data;
torch.manual_seed(0);

const { train_size, test_size, epochs } = play.bySize({
  tiny: { train_size: 128, test_size: 40, epochs: 1 },
  small: { train_size: 6000, test_size: 1000, epochs: 3 },
  large: { train_size: 6000, test_size: 1000, epochs: 6 },
});

// ---- The data ----

const { images, labels } = await play.mnist();
const pixels = images.unsqueeze(1).div(255);
const [train_x, train_y] = [pixels, labels].map((t) =>
  t.get(`:${train_size}`),
);
const [test_x, test_y] = [pixels, labels].map((t) => t.get(`${-test_size}:`));
const loader = new DataLoader(new TensorDataset(train_x, train_y), {
  batch_size: 64,
  shuffle: true,
});

// ---- The model ----

class Net extends nn.Module {
  conv1 = new nn.Conv2d(1, 8, 3, { padding: 1 });
  conv2 = new nn.Conv2d(8, 16, 3, { padding: 1 });
  head = new nn.Linear(16 * 7 * 7, 10);

  forward(x: Tensor): Tensor {
    // Each pool halves the image: 28 × 28, 14 × 14, then 7 × 7.
    x = F.max_pool2d(this.conv1(x).relu(), 2);
    x = F.max_pool2d(this.conv2(x).relu(), 2);
    return this.head(x.flatten(1));
  }
}

const net = new Net();
const model = torch.compile(net);
const optimizer = new torch.optim.Adam(net.parameters(), { lr: 3e-3 });
console.log(String(net));

// ---- Looking at its predictions ----

// Row d of the picture holds test digits that the model calls d.
function draw(guesses: Tensor): Tensor {
  const called = guesses.eq(torch.arange(10).unsqueeze(1)).float();
  const [found, picked] = called.sort({ descending: true, stable: true });
  const [shown, chosen] = [found, picked].map((t) => t.get(":", ":24"));
  const right = guesses.eq(test_y).float().get(chosen);
  // Red is always on; green and blue only where the guess is right.
  const tint = torch.stack([shown, right.mul(shown), right.mul(shown)]);
  const tiles = test_x
    .squeeze(1)
    .get(chosen)
    .mul(tint.view(3, 10, -1, 1, 1));
  return tiles.transpose(2, 3).reshape(3, 10 * 28, -1);
}

async function evaluate(step: number): Promise<number> {
  const guesses = torch.no_grad(() => net(test_x)).argmax(1);
  play.image("What it calls 0 to 9, row by row", draw(guesses));
  const accuracy = 100 * (await guesses.eq(test_y).float().mean().item());
  play.plot("Test accuracy", step, accuracy, { xLabel: "step", yLabel: "%" });
  return accuracy;
}

// ---- Training ----

let step = 0;
for (let epoch = 1; epoch <= epochs; epoch++) {
  for (const [x, y] of loader) {
    if (step % 20 === 0) await evaluate(step);
    const loss = F.cross_entropy(model(x), y);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    play.plot("Loss", ++step, await loss.item(), { xLabel: "step" });
    play.progress(step, epochs * loader.length, `epoch ${epoch}`);
  }
  console.log(`epoch ${epoch}: ${(await evaluate(step)).toFixed(1)}% right`);
}
