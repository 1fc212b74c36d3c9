import * as torch from "../index.ts";

const { nn } = torch;
const F = nn.functional;

export interface GptConfig {
  readonly layers: number;
  readonly heads: number;
  readonly width: number;
  readonly block: number;
  readonly vocabulary: number;
  readonly bias: boolean;
  /** Whether the head shares the token embedding's weight. */
  readonly tied: boolean;
  readonly gelu: "none" | "tanh";
}

class Block extends nn.Module {
  readonly config: GptConfig;
  readonly ln_1: torch.nn.LayerNorm;
  readonly c_attn: torch.nn.Linear;
  readonly c_proj: torch.nn.Linear;
  readonly ln_2: torch.nn.LayerNorm;
  readonly c_fc: torch.nn.Linear;
  readonly c_out: torch.nn.Linear;

  constructor(config: GptConfig) {
    super();
    const { width, bias } = config;
    this.config = config;
    this.ln_1 = new nn.LayerNorm(width, { bias });
    this.c_attn = new nn.Linear(width, 3 * width, { bias });
    this.c_proj = new nn.Linear(width, width, { bias });
    this.ln_2 = new nn.LayerNorm(width, { bias });
    this.c_fc = new nn.Linear(width, 4 * width, { bias });
    this.c_out = new nn.Linear(4 * width, width, { bias });
  }

  override forward(x: torch.Tensor): torch.Tensor {
    const [batch, length, width] = x.shape;
    const { heads, gelu } = this.config;
    const [q, k, v] = this.c_attn(this.ln_1(x))
      .split(width, 2)
      .map((part) => part.view(batch, length, heads, width / heads).transpose(1, 2));
    const attended = F.scaled_dot_product_attention(q, k, v, { is_causal: true });
    x = x.add(this.c_proj(attended.transpose(1, 2).reshape(batch, length, width)));
    return x.add(this.c_out(F.gelu(this.c_fc(this.ln_2(x)), { approximate: gelu })));
  }
}

/** nanoGPT's model, with PyTorch's default initialisation and no dropout. */
export class Gpt extends nn.Module {
  readonly wte: torch.nn.Embedding;
  readonly wpe: torch.nn.Embedding;
  readonly h: torch.nn.Sequential;
  readonly ln_f: torch.nn.LayerNorm;
  readonly lm_head: torch.nn.Linear | null;

  constructor(config: GptConfig) {
    super();
    const { layers, width, block, vocabulary, bias, tied } = config;
    this.wte = new nn.Embedding(vocabulary, width);
    this.wpe = new nn.Embedding(block, width);
    this.h = new nn.Sequential(...Array.from({ length: layers }, () => new Block(config)));
    this.ln_f = new nn.LayerNorm(width, { bias });
    this.lm_head = tied ? null : new nn.Linear(width, vocabulary, { bias });
  }

  /** The logits, or with `targets` the loss. */
  override forward(tokens: torch.Tensor, targets?: torch.Tensor): torch.Tensor {
    const positions = torch.arange(tokens.shape[1], { device: tokens.device });
    const x = this.ln_f(this.h(this.wte(tokens).add(this.wpe(positions))));
    const logits = this.lm_head ? this.lm_head(x) : F.linear(x, this.wte.weight);
    return targets ? F.cross_entropy(logits.flatten(0, 1), targets.flatten()) : logits;
  }
}
