// nanoGPT
//
// Speed up a character-level GPT as PyTorch 2.0 did, a rung at a time:
// attention by hand, SDPA, compiled, mixed precision. Then train it on
// Shakespeare and let it write. After Andrej Karpathy's nanoGPT.
//
// Press Run. Then choose Inspect, and click any line of a forward()
// method: its graph nodes and its kernels light up.
import * as torch from "brazier";
import { nn, type Tensor } from "brazier";
import * as play from "brazier/playground";

const F = nn.functional;
const started = performance.now();

// The model is sized to the device: large on a GPU, small on a CPU.
const { n_layer, n_head, n_embd, block_size } = play.bySize({
  tiny: { n_layer: 1, n_head: 2, n_embd: 16, block_size: 8 },
  small: { n_layer: 2, n_head: 4, n_embd: 64, block_size: 32 },
  large: { n_layer: 4, n_head: 4, n_embd: 128, block_size: 128 },
});
const batch_size = play.bySize({ tiny: 4, small: 16, large: 16 });

// ---- The model ----

class CausalSelfAttention extends nn.Module {
  // Fields register themselves, as attributes do in PyTorch.
  c_attn = new nn.Linear(n_embd, 3 * n_embd);
  c_proj = new nn.Linear(n_embd, n_embd);
  future = this.register_buffer(
    "future",
    torch.ones(block_size, block_size, { dtype: torch.bool }).triu(1),
  );
  flash = false;

  forward(x: Tensor): Tensor {
    const [B, T, C] = x.shape;
    // One projection gives the queries, keys and values of all heads.
    const [q, k, v] = this.c_attn(x)
      .split(n_embd, 2)
      .map((t) => t.view(B, T, n_head, C / n_head).transpose(1, 2));
    let y: Tensor;
    if (this.flash) {
      // One kernel, in which the T × T scores never reach memory.
      y = F.scaled_dot_product_attention(q, k, v, { is_causal: true });
    } else {
      // By hand, each line is a kernel that writes them all out.
      let att = q.matmul(k.transpose(-2, -1));
      att = att.div(Math.sqrt(C / n_head));
      att = att.masked_fill(this.future.get(`:${T}`, `:${T}`), -Infinity);
      att = F.softmax(att, -1);
      y = att.matmul(v);
    }
    return this.c_proj(y.transpose(1, 2).contiguous().view(B, T, C));
  }
}

class MLP extends nn.Module {
  c_fc = new nn.Linear(n_embd, 4 * n_embd);
  c_proj = new nn.Linear(4 * n_embd, n_embd);

  forward(x: Tensor): Tensor {
    x = this.c_fc(x);
    // Compiled, this has no kernel of its own: it joins the matmul.
    x = F.gelu(x, { approximate: "tanh" });
    return this.c_proj(x);
  }
}

class Block extends nn.Module {
  ln_1 = new nn.LayerNorm(n_embd);
  attn = new CausalSelfAttention();
  ln_2 = new nn.LayerNorm(n_embd);
  mlp = new MLP();

  forward(x: Tensor): Tensor {
    // JavaScript has no operator overloading, so x + y is x.add(y).
    x = x.add(this.attn(this.ln_1(x)));
    return x.add(this.mlp(this.ln_2(x)));
  }
}

class GPT extends nn.Module {
  wte = new nn.Embedding(vocab_size, n_embd);
  wpe = new nn.Embedding(block_size, n_embd);
  h = new nn.ModuleList(Array.from({ length: n_layer }, () => new Block()));
  ln_f = new nn.LayerNorm(n_embd);
  lm_head = new nn.Linear(n_embd, vocab_size, { bias: false });

  forward(idx: Tensor): Tensor {
    const pos = torch.arange(idx.shape[1]);
    let x = this.wte(idx).add(this.wpe(pos));
    for (const block of this.h) x = block(x);
    return this.lm_head(this.ln_f(x));
  }
}

// ---- The data ----

// The sonnets come with the app. For more text, drop a .txt file onto
// the page, or set this to true to download Tiny Shakespeare (1 MB).
const tiny_shakespeare = false;
const source = tiny_shakespeare
  ? "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
  : play.listFiles().find((name) => /\.txt$/i.test(name));
const text = await (source ? play.readText(source) : play.sonnets());

const chars = [...new Set(text)].sort();
const vocab_size = chars.length;
const stoi = new Map(chars.map((char, i) => [char, i]));
const data = Array.from(text, (char) => stoi.get(char) ?? 0);
const split = Math.floor(0.9 * data.length);
const [train_data, val_data] = [data.slice(0, split), data.slice(split)];
if (val_data.length <= block_size) {
  throw new Error(`${source} is too short: ${data.length} characters.`);
}
console.log(`${data.length} characters of text, of ${vocab_size} kinds`);

// Random windows of the text, and the same windows one step later.
async function get_batch(tokens: number[]): Promise<Tensor[]> {
  const draw = torch.randint(tokens.length - block_size, [batch_size], {
    device: "cpu",
  });
  const starts = await draw.tolist();
  return [0, 1].map((shift) =>
    torch.tensor(
      starts.map((i) => tokens.slice(i + shift, i + shift + block_size)),
      { dtype: torch.int64 },
    ),
  );
}

// ---- The ladder ----

function gpt_loss(model: GPT, x: Tensor, y: Tensor): Tensor {
  return F.cross_entropy(model(x).view(-1, vocab_size), y.view(-1));
}

type Rung = { model: GPT; step(x: Tensor, y: Tensor): Tensor };

// Each rung trains a model of its own, from the same weights.
function rung({ flash = false, compile = false, amp = false }): Rung {
  torch.manual_seed(1337);
  const model = new GPT();
  for (const block of model.h) block.attn.flash = flash;
  const optimizer = new torch.optim.AdamW(model.parameters(), { lr: 3e-3 });
  // Scaling the loss keeps small float16 gradients from vanishing.
  const scaler = new torch.amp.GradScaler({ enabled: amp });

  function step(x: Tensor, y: Tensor): Tensor {
    const loss = torch.autocast({ dtype: torch.float16, enabled: amp }, () =>
      gpt_loss(model, x, y),
    );
    optimizer.zero_grad();
    scaler.scale(loss).backward();
    scaler.step(optimizer);
    scaler.update();
    return loss;
  }

  // The whole step is compiled: forward, backward and the optimizer.
  return { model, step: compile ? torch.compile(step) : step };
}

const rungs: Record<string, ReturnType<typeof rung>> = {
  "by hand": rung({}),
  "+ SDPA": rung({ flash: true }),
  "+ compile": rung({ flash: true, compile: true }),
};
// WebAssembly has no float16 arithmetic, so only a GPU can gain by it.
if (play.currentDevice().name !== "cpu") {
  rungs["+ float16"] = rung({ flash: true, compile: true, amp: true });
}

// They take turns on the same batches, so that a busy moment slows all
// alike. timed() waits for the device, and compares each loss with the
// first rung's. A wrong gradient or update would show in the next one.
const turns = play.bySize({ tiny: 8, small: 40, large: 17 });
// A GPU works while the next step is prepared, so a turn is several.
const steps = play.bySize({ tiny: 1, small: 1, large: 8 });
const max_iters = play.bySize({ tiny: 12, small: 300, large: 1000 });

for (let iter = 0; iter < turns * steps; iter += steps) {
  const batches: Tensor[][] = [];
  while (batches.length < steps) batches.push(await get_batch(train_data));
  for (const [name, { step }] of Object.entries(rungs)) {
    // The scope is optional. It frees the step's tensors at once, so
    // that no garbage collection falls into the next one's time.
    const loss = await play.timed(
      "Step time",
      name,
      (i) => torch.scope(() => step(batches[i][0], batches[i][1])),
      { compare: true, steps },
    );
    if (name !== "by hand") continue;
    play.plot("Loss", iter + steps - 1, { train: loss }, { xLabel: "step" });
  }
  play.progress(iter + steps, max_iters, "climbing the ladder");
}

// ---- Training ----

// Small models do not gain from every rung, so the measurement chooses.
const winner = play.fastest("Step time");
const { model, step } = rungs[winner];
console.log(`Training goes on with the fastest rung: ${winner}`);

// Raise max_iters and these seconds for better verse.
const deadline = started + 11_000;
for (let iter = turns * steps, last = false; !last; iter++) {
  const [x, y] = await get_batch(train_data);
  // Only reading a value needs an await.
  const train = await torch.scope(() => step(x, y)).item();
  play.plot("Loss", iter, { train });
  play.progress(iter + 1, max_iters, `step ${iter + 1}`);

  last = iter === max_iters - 1 || performance.now() > deadline;
  if (iter % 50 === 0 || last) {
    const [x, y] = await get_batch(val_data);
    const val = await torch.no_grad(() => gpt_loss(model, x, y)).item();
    play.plot("Loss", iter, { val });
    console.log(
      `step ${iter}: train ${train.toFixed(3)}, val ${val.toFixed(3)}`,
    );
  }
}

// ---- Sampling ----

const temperature = 0.8;
const tokens = val_data.slice(0, block_size);
model.eval();
play.write("\n");
for (let i = play.bySize({ tiny: 4, small: 300, large: 500 }); i > 0; i--) {
  const next = torch.no_grad(() => {
    const idx = torch.tensor([tokens.slice(-block_size)], {
      dtype: torch.int64,
    });
    const logits = model(idx).get(":", -1).div(temperature);
    return torch.multinomial(F.softmax(logits, -1), 1);
  });
  tokens.push(await next.item());
  play.write(chars[tokens[tokens.length - 1]]);
}
