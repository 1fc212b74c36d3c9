/** A small model with two modules, run eagerly and compiled. */
export const MLP = `class Mlp extends torch.nn.Module {
  up = new torch.nn.Linear(16, 32);
  down = new torch.nn.Linear(32, 8);
  forward(x: torch.Tensor) {
    const hidden = this.up(x);
    const active = hidden.tanh().mul(2);
    const scores = this.down(active);
    return scores.softmax(-1).square().sum();
  }
}
const model = new Mlp();
const modes = { eager: model, compiled: torch.compile(model) };
const x = torch.randn([64, 16]);
for (const [name, run] of Object.entries(modes)) {
  await play.profile(name, () => { for (let i = 0; i < 50; i++) run(x).backward(); });
}`;

export const SWEEP = `const f = (x: torch.Tensor) => x.sin().mul(x).add(1);
await play.benchmark("Chain", {
  sizes: [1000, 10000],
  inputs: (n) => [torch.randn([n])],
  variants: {
    eager: f,
    compiled: torch.compile(f),
    half: { run: f, dtype: torch.float16 },
    "=wrong": (x) => x.cos(),
    broken: () => { throw new Error("no such luck"); },
  },
});
play.plot("Curve", [0, 1, 2], { squares: [0, 1, 4] });`;

export const ON_GPU = { settings: { device: "webgpu", size: "tiny" } } as const;

export const LARGE_GRAPH = `torch.compile((x: torch.Tensor) => {
  for (let i = 0; i < 2500; i++) x = x.sin().add(x);
  return x.erf();
})(torch.ones([4]));`;
