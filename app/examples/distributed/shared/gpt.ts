// A plain GPT. Its code has the whole sizes, however the tensors are cut.
import * as torch from "brazier";
import { nn, type Tensor } from "brazier";

const F = nn.functional;

class Attention extends nn.Module {
  heads: number;
  qkv: torch.nn.Linear;
  out: torch.nn.Linear;

  constructor(width: number, heads: number) {
    super();
    this.heads = heads;
    this.qkv = new nn.Linear(width, 3 * width, { bias: false });
    this.out = new nn.Linear(width, width, { bias: false });
  }

  forward(x: Tensor): Tensor {
    const [q, k, v] = this.qkv(x)
      .chunk(3, -1)
      .map((t) => t.unflatten(-1, [this.heads, -1]).transpose(1, 2));
    const y = F.scaled_dot_product_attention(q, k, v, { is_causal: true });
    return this.out(y.transpose(1, 2).flatten(2));
  }
}

class Block extends nn.Module {
  ln_1: torch.nn.LayerNorm;
  attn: Attention;
  ln_2: torch.nn.LayerNorm;
  mlp: torch.nn.Sequential;

  constructor(width: number, heads: number) {
    super();
    this.ln_1 = new nn.LayerNorm(width);
    this.attn = new Attention(width, heads);
    this.ln_2 = new nn.LayerNorm(width);
    this.mlp = new nn.Sequential(
      new nn.Linear(width, 4 * width),
      new nn.GELU(),
      new nn.Linear(4 * width, width),
    );
  }

  forward(x: Tensor): Tensor {
    x = x.add(this.attn(this.ln_1(x)));
    return x.add(this.mlp(this.ln_2(x)));
  }
}

type Sizes = Record<
  "vocabulary" | "length" | "width" | "heads" | "layers",
  number
>;

export class GPT extends nn.Module {
  wte: torch.nn.Embedding;
  wpe: torch.nn.Embedding;
  h: torch.nn.ModuleList<Block>;
  ln_f: torch.nn.LayerNorm;
  lm_head: torch.nn.Linear;

  constructor({ vocabulary, length, width, heads, layers }: Sizes) {
    super();
    this.wte = new nn.Embedding(vocabulary, width);
    this.wpe = new nn.Embedding(length, width);
    this.h = new nn.ModuleList(
      Array.from({ length: layers }, () => new Block(width, heads)),
    );
    this.ln_f = new nn.LayerNorm(width);
    this.lm_head = new nn.Linear(width, vocabulary, { bias: false });
  }

  forward(tokens: Tensor, targets: Tensor): Tensor {
    const places = torch.arange(tokens.shape[1]);
    let x = this.wte(tokens).add(this.wpe(places));
    for (const block of this.h) x = block(x);
    const logits = this.lm_head(this.ln_f(x));
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten());
  }
}
