/** What programs ported from PyTorch do as a matter of course. */
import { describe, expect, test, vi } from "vitest";
import * as torch from "../../index.ts";
import { expectClose, SETUPS } from "../../testing/index.ts";

const { nn, optim } = torch;
const F = nn.functional;

test("a shape takes negative indices, and is a plain array", () => {
  const x = torch.zeros(2, 3, 4);
  expect([x.shape[-1], x.shape[-3], x.size()[-2]]).toEqual([4, 2, 3]);
  expect(x.shape).toStrictEqual([2, 3, 4]);
  expect(() => x.view(5, -1)).toThrow("shape [5, -1] is invalid for 24 elements");
});

test.each(SETUPS)("a gradient penalty passes operators in place, on $device, $mode", async ({ device, wrap }) => {
  const x = torch.tensor([1, -1], { device, requires_grad: true });
  const critic = wrap((input: torch.Tensor) => F.leaky_relu(input.mul(2), 0.5, true).abs_().square().sum());
  const [slope] = torch.autograd.grad(critic(x), x, { create_graph: true, only_inputs: true });
  await expectClose(torch.autograd.grad(slope.square().sum(), x)[0], [128, -8]);
});

describe("deepcopy", () => {
  test("keeps the best weights while training goes on", async () => {
    const model = new nn.PReLU();
    const best = nn.utils.deepcopy({ model: model.state_dict(), epoch: 1 });
    nn.init.zeros_(model.weight);
    const [missing, unexpected] = model.load_state_dict(best.model);
    expect([missing, unexpected, await model.weight.item()]).toEqual([[], [], 0.25]);
  });

  test("keeps hooks, as does a quantized layer", async () => {
    const model = new nn.Sequential(new nn.Linear(1, 1));
    model[0].register_forward_hook((_module, _args, output) => output.mul(0).add(7));
    for (const copy of [nn.utils.deepcopy(model), torch.quantization.quantize_dynamic(model)])
      await expectClose(copy(torch.ones(1, 1)), [7]);
  });

  test("never leaves weights shared", () => {
    const model = Object.assign(new nn.Module(), { layers: new Set([new nn.PReLU()]) });
    expect(nn.utils.deepcopy(model).parameters()[0] === model.parameters()[0]).toBe(false);
    expect(() => nn.utils.deepcopy(new optim.SGD(model.parameters()))).toThrow("state_dict()");
    class Bound extends nn.Module {
      layer = new nn.PReLU();
      block = (x: torch.Tensor) => this.layer(x);
    }
    expect(() => nn.utils.deepcopy(new Bound())).toThrow("Bound.block would still use the original");
  });
});

test("hooks may be prepended or async, and may fill a Map", async () => {
  const [model, seen] = [new nn.Identity(), new Map()];
  model.register_forward_hook((_module, _args, output) => output.add(1));
  model.register_forward_hook((_module, _args, output) => output.mul(3), { prepend: true });
  model.register_forward_hook((module, _args, output) => seen.set(module, output));
  model.register_forward_hook(async () => {});
  const x = torch.ones(1, { requires_grad: true });
  x.register_hook(async () => {});
  model(x).backward();
  await expectClose(torch.cat([seen.get(model), x.grad]), [4, 3]);
  expect(() => model.register_forward_hook(() => {}, { with_kwargs: true } as object)).toThrow("with_kwargs");
});

test("a container's parameters keep their order under numeric names", () => {
  const heads = new nn.ModuleDict(["10", "2"].map((name) => [name, new nn.PReLU()] as const));
  expect(heads.named_parameters().map(([name]) => name)).toEqual(["10.weight", "2.weight"]);
});

test("a recurrent layer takes its state by name, and names a wrong width", async () => {
  const [gru, x, hx] = [new nn.GRU(2, 1), torch.ones(1, 2), torch.ones(1, 1)];
  await expectClose(gru(x, { hx })[0], await gru(x, hx)[0].tolist());
  expect(() => gru(torch.ones(1, 3))).toThrow("last size is 3, but input_size is 2");
});

test("a loss warns when it pairs every prediction with every target", () => {
  const warn = vi.spyOn(console, "warn").mockImplementation(() => {});
  F.mse_loss(torch.ones(3, 1), torch.ones(3, 1));
  F.mse_loss(torch.ones(3, 1), torch.ones(3));
  expect(warn.mock.calls).toEqual([[expect.stringContaining("input [3, 1] and its target [3] to [3, 3]")]]);
  warn.mockRestore();
});

test("sdp_kernel switches implementations off", () => {
  const [q, attn_mask] = [torch.ones(1, 1, 2, 2), torch.ones(2, 2)];
  const attend = () => F.scaled_dot_product_attention(q, q, q, { attn_mask }).shape;
  const { sdp_kernel } = torch.backends.cuda;
  expect(sdp_kernel({ enable_math: false }, attend)).toEqual([1, 1, 2, 2]);
  expect(() => sdp_kernel({ enable_math: false, enable_mem_efficient: false }, attend)).toThrow("takes no attn_mask");
});

describe("resuming", () => {
  test("MultiStepLR takes PyTorch's state", () => {
    const scheduler = new optim.lr_scheduler.MultiStepLR(new optim.SGD([torch.ones(1)], 1), [9], 0.5);
    scheduler.load_state_dict({ milestones: { 1: 1, 3: 2 }, last_epoch: 2 });
    scheduler.step();
    expect(scheduler.get_last_lr()).toEqual([0.25]);
    expect(() => scheduler.load_state_dict({ scheduler: {} })).toThrow("a scheduler's state_dict");
  });

  test("AdamW still decouples its decay after Adam's state, and refuses SGD's", async () => {
    const weight = torch.ones(1, { requires_grad: true });
    const optimizer = new optim.AdamW([weight]);
    expect(() => optimizer.load_state_dict(new optim.SGD([weight]).state_dict())).toThrow("another optimizer's");
    optimizer.load_state_dict(new optim.Adam([weight], { lr: 0.5, weight_decay: 0.5 }).state_dict());
    weight.grad = torch.zeros(1);
    optimizer.step();
    await expectClose(weight, [0.75]);
    expect(() => optimizer.step(async () => {})).toThrow("cannot be async");
    optimizer.param_groups[0].lr = NaN;
    expect(() => optimizer.step()).toThrow("lr must be a number");
  });
});

test("a container follows assignments to its indices and fields", async () => {
  const model = new nn.Sequential({ first: new nn.Tanh(), last: new nn.Tanh() });
  [model[0], model[-1]] = [new nn.Identity(), new nn.PReLU()];
  Object.assign(model, { again: new nn.PReLU() });
  await expectClose(nn.utils.deepcopy(model)(torch.tensor([-16])), [-1]);
  expect(Object.keys(model.state_dict())).toEqual(["last.weight", "again.weight"]);
  expect(() => (model[3] = new nn.Tanh())).toThrow("index 3 is out of range");
  expect(Object.assign(new nn.ModuleDict(), { head: new nn.Tanh() }).keys()).toEqual(["head"]);
});

describe("a parameter's field", () => {
  class Scale extends nn.Module {
    weight = new nn.Parameter(torch.ones(1));
  }

  test.each([
    ["a layer", () => new nn.Linear(1, 1)],
    ["a user's module", () => new Scale()],
    ["a copy", () => nn.utils.deepcopy(new Scale())],
    ["a compiled module", () => torch.compile(new nn.PReLU())],
    ["a layer whose norm was removed", () => nn.utils.remove_weight_norm(nn.utils.weight_norm(new nn.Linear(1, 1)))],
  ])("of %s takes only a parameter or null", (_, create) => {
    const module = create() as torch.nn.Module & { weight: torch.Tensor };
    const { weight } = module;
    expect(() => (module.weight = weight.mul(0.5))).toThrow(/cannot assign .* as parameter "weight"/);
    expect(module.get_parameter("weight") === weight).toBe(true);
    module.weight = new nn.Parameter(weight.mul(0.5));
    expect("weight" in module.state_dict()).toBe(true);
    expect("weight" in Object.assign(module, { weight: null }).state_dict()).toBe(false);
    expect(() => (module.weight = weight.mul(0.5))).toThrow(/cannot assign .* as parameter "weight"/);
  });

  test.each([
    ["bias", () => new nn.Linear(1, 1, false)],
    ["bias", () => nn.utils.deepcopy(new nn.Conv2d(1, 1, 1, { bias: false }))],
    ["weight", () => new nn.LayerNorm(1, { elementwise_affine: false })],
    ["weight", () => new nn.BatchNorm1d(1, { affine: false })],
    ["bias_ih", () => new nn.GRUCell(1, 1, false)],
    ["q_proj_weight", () => new nn.MultiheadAttention(2, 1)],
    ["gain", () => ((module) => (module.register_parameter("gain", null), module))(new nn.Module())],
  ])("%s refuses a plain tensor while it is null", (name, create) => {
    const module = create();
    expect(() => Reflect.set(module, name, torch.ones(1))).toThrow(`as parameter "${name}"`);
    Reflect.set(module, name, new nn.Parameter(torch.ones(1)));
    expect(name in module.state_dict()).toBe(true);
    Reflect.deleteProperty(module, name);
    Reflect.set(module, name, torch.ones(1));
    expect(name in module.state_dict()).toBe(false);
  });

  test("of a list or a dictionary makes a parameter of a plain tensor", async () => {
    const list = new nn.ParameterList(torch.zeros(300, 1).unbind());
    const dictionary = new nn.ParameterDict({ gain: torch.zeros(1) });
    list[0] = list[-299] = dictionary.gain = torch.ones(1) as torch.nn.Parameter;
    const held = [...list.parameters().slice(0, 3), ...dictionary.parameters()];
    expect([list.length, await torch.cat(held).tolist()]).toEqual([300, [1, 1, 0, 1]]);
    expect(held.every(({ requires_grad }) => requires_grad)).toBe(true);
  });

  test("that is a buffer takes only tensors, and nn.Buffer makes one", () => {
    class Counter extends nn.Module {
      saved = new nn.Buffer(torch.ones(1));
      scratch = new nn.Buffer(torch.ones(1), { persistent: false });
    }
    const module = new Counter();
    expect([module.buffers().length, Object.keys(module.state_dict())]).toEqual([2, ["saved"]]);
    expect(() => Reflect.set(module, "saved", 3)).toThrow('as buffer "saved"');
    Reflect.set(module, "saved", torch.zeros(1));
    Reflect.set(module, "scratch", new nn.Parameter(torch.ones(1)));
    expect([module.buffers().length, Object.keys(module.state_dict())]).toEqual([1, ["scratch", "saved"]]);
  });

  test("is still guarded after functional_call, and after a load that assigns", () => {
    const norm = new nn.BatchNorm1d(1).eval();
    const given = { weight: torch.ones(1), running_mean: new nn.Parameter(torch.ones(1), false) };
    torch.func.functional_call(norm, given, torch.ones(1, 1));
    norm.load_state_dict(nn.utils.deepcopy(norm.state_dict()), { assign: true });
    expect(norm.named_parameters().map(([name]) => name)).toEqual(["weight", "bias"]);
    expect(() => (norm.weight = given.weight)).toThrow("cannot assign");
  });
});

test("a slice of a Sequential is indexed by position, and keeps its names", async () => {
  const tail = new nn.Sequential(new nn.ReLU(), new nn.Tanh(), new nn.GELU()).slice(1);
  expect([tail[0], tail[1], tail[2], tail[-1]].map((item) => item?.constructor.name)).toEqual([
    "Tanh",
    "GELU",
    undefined,
    "GELU",
  ]);
  expect(String(tail)).toBe("Sequential(\n  (1): Tanh()\n  (2): GELU(approximate='none')\n)");
  tail[1] = new nn.SiLU();
  expect(String(tail.slice(1))).toBe("Sequential(\n  (2): SiLU()\n)");

  const slopes = nn.utils.deepcopy(new nn.Sequential(new nn.ReLU(), new nn.PReLU(1, 0.5), new nn.PReLU()).slice(1));
  expect(Object.keys(slopes.state_dict())).toEqual(["1.weight", "2.weight"]);
  await expectClose(torch.func.functional_call(slopes, { "1.weight": torch.tensor([2]) }, torch.tensor([-1])), [-0.5]);
});

test("filling and indexing a ModuleList take work in proportion to its length", () => {
  const workFor = (length: number) => {
    let looks = 0;
    class Counting extends nn.ModuleList {
      protected override isItem(value: unknown) {
        looks++;
        return super.isItem(value);
      }
    }
    const list = new Counting(Array.from({ length }, () => new nn.Tanh()));
    for (let i = 0; i < list.length; i++) list[i] = list.at(i) && list[-1];
    expect([...list].length).toBe(length);
    return looks;
  };
  expect(workFor(1000)).toBeLessThanOrEqual(10 * workFor(100));
});

test("a buffer that forward replaces outlives the scope", async () => {
  class Total extends nn.Module {
    sum = this.register_buffer("sum", torch.zeros(1));
    override forward(x: torch.Tensor): void {
      this.sum = this.sum.add(x);
    }
  }
  const total = new Total();
  for (const value of [1, 2]) torch.scope(() => total(torch.tensor([value])));
  await expectClose(total.sum, [3]);
});

test("a batch norm loads a state from before it counted its batches", () => {
  const { num_batches_tracked: _, ...old } = new nn.BatchNorm1d(1).state_dict();
  expect(new nn.BatchNorm1d(1).load_state_dict(old).missing_keys).toEqual([]);
});

test("weight_norm counts a negative dim from the end", async () => {
  const layer = new nn.Linear(3, 2);
  layer.weight = new nn.Parameter(torch.arange(6).float().view(2, 3));
  await expectClose(nn.utils.weight_norm(layer, { dim: -2 }).get_parameter("weight_g"), [2.236068, 7.071068]);
});
