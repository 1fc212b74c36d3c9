/** A model with one of everything that an export has to put into Python. */
import * as torch from "../../index.ts";

const { nn } = torch;
const F = nn.functional;
type Tensor = torch.Tensor;

class Gate extends nn.Module {
  scale = new nn.Parameter(torch.ones(4));
  /** Its owner reads it afterwards. */
  penalty: Tensor | null = null;

  override forward(x: Tensor, mix: (x: Tensor) => Tensor): Tensor {
    this.penalty = x.square().mean();
    return F.dropout(mix(x).mul(this.scale), 0, this.training);
  }
}

export class Medley extends nn.Module {
  embed = new nn.Embedding(7, 4, { padding_idx: 0 });
  layers = [new nn.Linear(4, 4), new nn.Linear(4, 4)];
  heads = { lambda: new nn.Linear(4, 7, { bias: false }) };
  named = new nn.Sequential({ norm: new nn.LayerNorm(4), act: new nn.GELU({ approximate: "tanh" }) });
  rnn = new nn.LSTM(4, 4, { batch_first: true });
  gate = new Gate();
  calls = this.register_buffer("calls", torch.zeros([]));
  table = this.register_buffer("table", torch.randn(16, 4), { persistent: false });

  constructor() {
    super();
    this.heads.lambda.weight = this.embed.weight;
    this.layers[1].bias?.requires_grad_(false);
  }

  override forward(tokens: Tensor): { logits: Tensor; penalty: Tensor } {
    const [batch, length] = tokens.shape;
    let x = this.embed(tokens).add(this.table.get(`:${length}`));
    for (const layer of this.layers) x = layer(x);
    const [states, [last]] = this.rnn(this.named(x));
    const shift = last.view(batch, 1, 4).mul(torch.tensor([1, -2, 3, 0.5]));
    x = this.gate(states as Tensor, (y) => y.sub(shift.neg()));
    x = this.gate(x, (y) => torch.where(y.gt(0), 1, 0).add(y.get("...", [3, 2, 1, 0])));
    const steps = torch.no_grad(
      () => (
        this.calls.add_(1),
        x
          .abs()
          .amax(-1, true)
          .add(torch.full([length, 1], 2))
      ),
    );
    x = x
      .div(steps)
      .reshape(batch * length, 4)
      .clone();
    x.set([":", 0], 0.25);
    return { logits: this.heads.lambda(x), penalty: this.gate.penalty as Tensor };
  }
}
