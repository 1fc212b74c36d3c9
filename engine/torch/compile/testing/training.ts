/** Random models under random training loops. Compiled, their steps are joined into one graph as far as each allows. */
import { Random } from "../../../../kernels/testing/index.ts";
import { range } from "../../../core/layout.ts";
import * as torch from "../../../index.ts";

type Tensor = torch.Tensor;
const { nn, optim } = torch;
const F = nn.functional;
const [BATCH, LENGTH, CLASSES, STEPS] = [2, 6, 5, 4];

/** Each maps [batch, length, width] to the same, and adds the modules that it needs. */
type Layer = (width: number, add: <M extends torch.nn.Module>(module: M) => M) => (x: Tensor) => Tensor;

const LAYERS: Layer[] = [
  (width, add) => add(new nn.Linear(width, width)),
  (width, add) => add(new nn.LayerNorm(width)),
  (width, add) => {
    const linear = add(new nn.Linear(width, width, { bias: false }));
    return (x) => x.add(linear(linear(x).tanh()));
  },
  (width, add) => {
    const [gate, up] = range(2).map(() => add(new nn.Linear(width, width)));
    return (x) => F.silu(gate(x)).mul(up(x));
  },
  (width, add) => {
    const project = add(new nn.Linear(width, 3 * width, { bias: false }));
    const turned = (x: Tensor): Tensor => torch.cat([x.chunk(2, -1)[1].neg(), x.chunk(2, -1)[0]], -1);
    return (x) => {
      const [q, k, v] = project(x)
        .chunk(3, -1)
        .map((part) => part.unflatten(-1, [2, -1]).transpose(1, 2));
      const attended = F.scaled_dot_product_attention(q.add(turned(q).mul(0.5)), k, v, { is_causal: true });
      return x.add(attended.transpose(1, 2).flatten(2));
    };
  },
  (width, add) => {
    const [convolution, norm] = [
      add(new nn.Conv2d(width, width, 3, { padding: 1, bias: false })),
      add(new nn.BatchNorm2d(width)),
    ];
    return (x) =>
      norm(convolution(x.transpose(1, 2).unflatten(2, [2, -1])))
        .flatten(2)
        .transpose(1, 2)
        .tanh();
  },
  (_, add) => add(new nn.Dropout(0.25)),
  // Deep enough for a GPU to split the second product.
  (width, add) => {
    const [up, down, norm] = [new nn.Linear(width, 128), new nn.Linear(128, width), new nn.LayerNorm(width)].map(add);
    return (x) => norm(x.add(down(up(x).tanh())));
  },
];

// A large eps keeps the rounding of a gradient that is all but 0 from deciding an update.
const OPTIMIZERS: ((parameters: Tensor[]) => torch.optim.Optimizer)[] = [
  (parameters) => new optim.SGD(parameters, { lr: 0.1 }),
  (parameters) => new optim.SGD(parameters, { lr: 0.1, momentum: 0.9, nesterov: true, weight_decay: 0.01 }),
  (parameters) => new optim.AdamW(parameters, { lr: 0.05, eps: 0.01 }),
  (parameters) => new optim.RMSprop(parameters, { lr: 0.01, eps: 0.01 }),
];

/** What a loop may do between `backward()` and the optimizer. It gives what the program goes on to look at. */
const BETWEEN: ((parameters: Tensor[], one: Tensor) => Tensor | null | void)[] = [
  (parameters) => nn.utils.clip_grad_norm_(parameters, 0.5),
  (parameters) => void nn.utils.clip_grad_value_(parameters, 0.05),
  (_, one) => one.grad?.square().sum(),
  (_, one) => void one.grad?.mul_(0.5),
  (_, one) => void (one.grad = null),
  (_, one) => one.detach().clone(),
  (_, one) => void torch.no_grad(() => one.mul_(0.9)),
];

const isMixed = (seed: number): boolean => seed % 4 === 3;

/** The losses, all that the loop looked at, and the model's state and gradients at the end. */
async function train(seed: number, compiles: boolean): Promise<number[]> {
  const random = new Random(seed);
  torch.manual_seed(seed);
  const width = random.pick([4, 8, 12]);
  const modules = new nn.ModuleList();
  const add = <M extends torch.nn.Module>(module: M): M => (modules.append(module), module);
  const embedding = add(new nn.Embedding(CLASSES, width));
  const layers = range(random.integer(1, 3)).map(() => random.pick(LAYERS)(width, add));
  const head = random.chance(0.5) ? (x: Tensor) => F.linear(x, embedding.weight) : add(new nn.Linear(width, CLASSES));
  const parameters = modules.parameters();
  if (random.chance(0.2)) random.pick(parameters).register_hook((grad) => grad.mul(2));
  const cut = random.chance(0.25) ? 1 : 0;
  const optimizers = [parameters.slice(0, cut), parameters.slice(cut)].flatMap((own) =>
    own.length > 0 ? [random.pick(OPTIMIZERS)(own)] : [],
  );
  const scaler = new torch.amp.GradScaler({ enabled: random.chance(0.4), init_scale: 64, growth_interval: 2 });
  const between = range(random.integer(0, 2)).map(
    () => [random.pick(BETWEEN), random.pick(parameters.slice(1).concat(parameters.slice(-1)))] as const,
  );
  const [passes, setsToNone, overflowsAt] = [random.pick([1, 1, 2]), random.chance(0.7), random.integer(0, 2 * STEPS)];
  const [compilesAll, isScoped] = [random.chance(0.5), random.chance(0.5)];

  // The eager loop rounds its weights anew each time, so that a stale copy shows.
  if (!compiles) for (const { storage } of parameters) storage.half = undefined;

  const forward = (tokens: Tensor): Tensor => {
    const logits = torch.autocast({ dtype: torch.float16, enabled: isMixed(seed) }, () =>
      head(layers.reduce((x, layer) => layer(x).float(), embedding(tokens))).float(),
    );
    return F.cross_entropy(logits.flatten(0, 1), tokens.roll(1, 1).flatten());
  };
  const lossOf = compiles && !compilesAll ? torch.compile(forward) : forward;
  const body = (tokens: Tensor, gain: Tensor): Tensor[] => {
    for (const optimizer of optimizers) optimizer.zero_grad(setsToNone);
    const losses = range(passes).map((pass) => {
      const loss = lossOf(tokens.roll(pass, 0));
      scaler.scale(loss.mul(gain)).backward();
      return loss.detach();
    });
    if (between.length > 0) for (const optimizer of optimizers) scaler.unscale_(optimizer);
    const seen = between.flatMap(([act, one]) => act(parameters, one) ?? []);
    for (const optimizer of optimizers) scaler.step(optimizer);
    scaler.update();
    return [...losses, ...seen];
  };
  const step = compiles && compilesAll ? torch.compile(body) : body;

  const results: Tensor[] = [];
  for (let count = 0; count < STEPS; count++) {
    const tokens = torch.randint(0, CLASSES, [BATCH, LENGTH]);
    const overflows = scaler.is_enabled() && count === overflowsAt && count < STEPS - 1 && between.length === 0;
    const gain = torch.tensor(overflows ? Infinity : 1.5);
    results.push(...(isScoped ? torch.scope(() => step(tokens, gain)) : step(tokens, gain)));
    if (count % 2 === 1) await results[results.length - 1].array();
  }
  const state = [...parameters, ...modules.buffers(), ...parameters.flatMap(({ grad }) => grad ?? [])];
  return [
    ...(await torch.cat([...results, ...state].map((tensor) => tensor.detach().float().flatten())).array()),
  ] as number[];
}

/** What differs between the eager loop and the compiled one, on the default device. */
export async function compareTraining(seed: number): Promise<string | undefined> {
  const [eager, compiled] = [await train(seed, false), await train(seed, true)];
  // Sums in another order can round to neighbouring halves, which are 1e-3 apart, and four steps compound that.
  const tolerance = isMixed(seed) ? 2e-2 : 2e-3;
  const at = eager.findIndex((want, index) => !(Math.abs(compiled[index] - want) <= tolerance * (1 + Math.abs(want))));
  if (at < 0 && eager.length === compiled.length) return undefined;
  return `seed ${seed}: element ${at} of ${eager.length} is ${compiled[at]} of ${compiled.length}, not ${eager[at]}`;
}
