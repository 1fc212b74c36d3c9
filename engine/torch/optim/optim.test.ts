import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import * as torch from "../../index.ts";
import { countDispatches, DEVICES, SETUPS } from "../../testing/index.ts";

const { nn, optim } = torch;
const recorded = JSON.parse(gunzipSync(readFileSync(new URL("testing/recorded.json.gz", import.meta.url))).toString());
const start = () => torch.tensor(recorded.start, { requires_grad: true });
const close = (values: number[], digits: number) => values.map((value) => expect.closeTo(value, digits));

type Case = { name: string; settings: object; ends: number[][]; keys: string[]; history: number[][] };
const newOptimizer = ({ name, settings }: Case, parameters: torch.Tensor[]) =>
  new optim[name as "SGD"](parameters, settings);

function descend(optimizer: torch.optim.Optimizer, parameters: torch.Tensor[], step: number) {
  optimizer.zero_grad();
  for (const parameter of parameters.slice(0, step < 3 ? 1 : 2)) parameter.add(step).sin().sum().backward();
  optimizer.step();
}

describe("optimizers", () => {
  test.each(recorded.optimizers as Case[])("$name $settings follows PyTorch, across a checkpoint", async (given) => {
    const parameters = [start(), start()];
    let optimizer = newOptimizer(given, parameters);
    for (let step = 0; step < 10; step++) {
      torch.scope(() => descend(optimizer, parameters, step));
      if (step !== 5) continue;
      const saved = optimizer.state_dict();
      expect(Object.keys(saved.state[0] ?? {}).sort()).toEqual(given.keys);
      optimizer = newOptimizer({ ...given, settings: {} }, parameters);
      optimizer.load_state_dict(saved);
    }
    expect(await torch.stack(parameters).tolist()).toEqual(given.ends.map((end) => close(end, 5)));
  });

  test.each(DEVICES)(
    "on %s, a step takes no more than a dispatch for each parameter, and a new rate builds nothing",
    (device) => {
      const parameters = Array.from({ length: 12 }, (_, i) => torch.ones([i + 2, 3], { device, requires_grad: true }));
      const optimizer = new optim.AdamW(parameters);
      for (const parameter of parameters) parameter.grad = torch.ones_like(parameter);
      optimizer.step();
      const built = torch.stats(device).kernels_built;
      for (const lr of [1, 0.5, 0]) {
        optimizer.param_groups[0].lr = lr;
        // A GPU bundles as many parameters as its limit on buffers allows.
        expect(countDispatches(device, () => optimizer.step())).toBeLessThanOrEqual(device === "cpu" ? 12 : 6);
      }
      expect(torch.stats(device).kernels_built).toBe(built);
    },
  );

  test("PyTorch's state, whose step is a tensor, loads; one that does not fit changes nothing", () => {
    const optimizer = new optim.Adam([start()]);
    const state = (size: number) => ({
      state: { 0: { step: torch.tensor(7), exp_avg: torch.ones(size), exp_avg_sq: torch.ones(size) } },
      param_groups: [{ lr: 0.5, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0, params: [0] }],
    });
    expect(() => optimizer.load_state_dict(state(4))).toThrow(/exp_avg has shape \[4\]/);
    expect(optimizer.param_groups[0].lr).toBe(1e-3);
    optimizer.load_state_dict(state(3));
    expect([optimizer.state_dict().state[0].step, optimizer.param_groups[0].lr]).toEqual([7, 0.5]);
  });

  test("adding groups and stepping them take work in proportion to their number", () => {
    const workFor = (count: number) => {
      let reads = 0;
      const counted = (holder: object, name: string, value: unknown) =>
        Object.defineProperty(holder, name, { get: () => (reads++, value) });
      const optimizer = new optim.Adam([start()]);
      const parameters = Array.from({ length: count }, start);
      for (const parameter of parameters) {
        optimizer.add_param_group({ params: [parameter] });
        counted(optimizer.param_groups.at(-1)!, "params", [parameter]);
        parameter.grad = torch.ones_like(parameter);
      }
      optimizer.stepUnless(torch.tensor(0));
      for (const state of optimizer.state.values())
        Object.defineProperty(counted(state, "step", state.step), "step", { set: () => {} });
      optimizer.step();
      return reads;
    };
    expect(workFor(100)).toBeLessThanOrEqual(10 * workFor(10));
  });

  test("a parameter may join again once its group is gone", () => {
    const params = [start()];
    const optimizer = new optim.SGD([{ params: [start()] }, { params }]);
    optimizer.param_groups.pop();
    optimizer.add_param_group({ params });
    expect(() => optimizer.add_param_group({ params })).toThrow(/twice/);
  });

  test("bad arguments are named", () => {
    const parameter = start();
    expect(() => new optim.SGD([])).toThrow(/empty list/);
    expect(() => new optim.SGD([parameter], { learning_rate: 1 } as object)).toThrow(
      /unknown argument "learning_rate"/,
    );
    expect(() => new optim.SGD([parameter], torch.ones(2))).toThrow(/a tensor lr must be one float/);
    expect(() => new optim.SGD([parameter], torch.tensor(-1))).toThrow(/lr must be at least 0/);
    expect(() => new optim.SGD([parameter], -1)).toThrow(/lr must be/);
    expect(() => new optim.SGD([parameter], { nesterov: true })).toThrow(/needs a momentum/);
    expect(() => new optim.Adam([parameter], { betas: [0.9, 1] })).toThrow(/betas/);
    expect(() => new optim.Adam([{ params: [parameter] }, { params: [parameter] }])).toThrow(/twice/);
    expect(() => new optim.Adam([parameter.mul(2)])).toThrow(/leaf/);
  });
});

describe.each(SETUPS)("a tensor as lr, on $device, $mode", ({ device, wrap }) => {
  // PyTorch's parameters after the same three steps.
  const ends = {
    SGD: [0.883876, -1.897613],
    AdamW: [0.808323, -1.793042],
    NAdam: [0.83409, -1.842278],
    RAdam: [0.885703, -1.895213],
    Adamax: [0.828765, -1.832951],
    Adagrad: [0.847586, -1.855164],
    Adadelta: [0.999439, -1.999439],
    RMSprop: [-0.570094, -1.33949],
  };

  test.each(Object.entries(ends).slice(0, device === "cpu" ? undefined : 2))(
    "%s follows a scheduler",
    async (name, end) => {
      const weight = torch.tensor([1, -2], { device, requires_grad: true });
      const lr = torch.tensor(0.1, { device: name === "SGD" ? "cpu" : device });
      const optimizer = new optim[name as "SGD"]([weight], { lr, weight_decay: 0.1 });
      const scheduler = new optim.lr_scheduler.ExponentialLR(optimizer, 0.5);
      const step = wrap(() => optimizer.step());
      for (let turn = 0; turn < 3; turn++) {
        optimizer.zero_grad();
        weight.sin().sum().backward();
        step();
        scheduler.step();
      }
      expect([await weight.tolist(), await lr.item()]).toEqual([close(end, 5), expect.closeTo(0.0125, 7)]);

      optimizer.load_state_dict(optimizer.state_dict());
      scheduler.step();
      const rates = torch.stack([lr, optimizer.param_groups[0].lr as never]);
      expect(await rates.tolist()).toEqual(close([0.0125, 0.00625], 7));
    },
  );
});

describe("schedulers", () => {
  const sgd = () => new optim.SGD([start()], 0.1, 0.9);

  test.each(recorded.schedulers as Case[])("$name $settings follows PyTorch, across a checkpoint", (given) => {
    const create = (optimizer: torch.optim.Optimizer) =>
      new optim.lr_scheduler[given.name as "LinearLR"](optimizer, given.settings);
    let optimizer = sgd();
    let scheduler = create(optimizer);
    given.history.forEach((expected, epoch) => {
      const [{ lr, momentum }] = optimizer.param_groups;
      expect([lr, momentum]).toEqual(close(expected, 12));
      scheduler.step(given.name === "ReduceLROnPlateau" ? 1 : undefined);
      if (epoch !== 3) return;
      const saved = [optimizer.state_dict(), scheduler.state_dict()] as const;
      scheduler = create((optimizer = sgd()));
      optimizer.load_state_dict(saved[0]);
      scheduler.load_state_dict(saved[1]);
    });
  });

  test.each([
    ["OneCycleLR", [0.5, 12, { pct_start: 0.5 }], ["_schedule_phases", "_anneal_func_type"], [0.1, 99]],
    ["CyclicLR", [0.1, 0.5, 2, 5], ["max_lrs", "total_size", "step_ratio", "_scale_fn_custom"], [0.1, 0.2]],
  ])("%s goes on from its state, with PyTorch's keys or without", (name, args, keys, otherArgs) => {
    for (const dropped of [[], keys]) {
      const [first, second] = [args, otherArgs].map((given) =>
        Reflect.construct(optim.lr_scheduler[name], [sgd(), ...given]),
      );
      first.step();
      const [state, optimizerState] = [first.state_dict(), first.optimizer.state_dict()];
      expect(Object.keys(state)).toEqual(expect.arrayContaining(keys));
      for (const key of dropped) delete state[key];
      for (const key of dropped.length > 0 ? ["max_lr", "min_lr", "max_momentum", "base_momentum"] : [])
        delete optimizerState.param_groups[0][key];
      second.optimizer.load_state_dict(optimizerState);
      second.load_state_dict(state);
      const rates = (scheduler) => Array.from({ length: 8 }, () => (scheduler.step(), scheduler.get_last_lr()[0]));
      expect(rates(second)).toEqual(rates(first));
    }
  });

  test("combinations give the rates in PyTorch's documentation", () => {
    const { ChainedScheduler, ConstantLR, ExponentialLR, SequentialLR } = optim.lr_scheduler;
    const rates = (
      combine: (parts: torch.optim.lr_scheduler.LRScheduler[]) => torch.optim.lr_scheduler.LRScheduler,
    ) => {
      const optimizer = new optim.SGD([start()], 1);
      const scheduler = combine([new ConstantLR(optimizer, 0.1, 2), new ExponentialLR(optimizer, 0.9)]);
      return [0, 1, 2, 3, 4].map(() => [scheduler.get_last_lr()[0], scheduler.step()][0]);
    };
    expect(rates((parts) => new SequentialLR(parts[0].optimizer, parts, [2]))).toEqual(
      close([0.1, 0.1, 1, 0.9, 0.81], 12),
    );
    expect(rates((parts) => new ChainedScheduler(parts))).toEqual(close([0.1, 0.09, 0.81, 0.729, 0.6561], 12));
  });
});

describe("clipping", () => {
  const withGrads = (...grads: number[][]) =>
    grads.map((grad) => Object.assign(torch.zeros(grad.length, { requires_grad: true }), { grad: torch.tensor(grad) }));
  const gradsOf = (parameters: torch.Tensor[]) => torch.cat(parameters.map(({ grad }) => grad!)).tolist();

  test.each([
    [2, 13],
    [1, 19],
    [Infinity, 12],
  ])("by the %d-norm", async (order, norm) => {
    const parameters = withGrads([3, -4], [12]);
    expect(await nn.utils.clip_grad_norm_(parameters, 100, order).item()).toBe(norm);
    expect(await gradsOf(parameters)).toEqual([3, -4, 12]);
    nn.utils.clip_grad_norm_(parameters, { max_norm: norm / 2, norm_type: order });
    expect(await gradsOf(parameters)).toEqual(close([1.5, -2, 6], 5));
  });

  test("by value", async () => {
    const parameters = withGrads([3, -4], [0.5]);
    nn.utils.clip_grad_value_(parameters, 1);
    expect(await gradsOf(parameters)).toEqual([1, -1, 0.5]);
  });
});

test.each(SETUPS)(
  "SparseAdam moves a row that was looked up for no gradient: $device, $mode",
  async ({ device, wrap }) => {
    const weight = torch.arange(8, { dtype: "float32", device }).view(4, 2).clone().requires_grad_();
    const optimizer = new optim.SparseAdam([weight], { lr: 0.1 });
    const lossOf = wrap((ids, mask) =>
      nn.functional.embedding(ids, weight, { padding_idx: 3, sparse: true }).sum(1).mul(mask).sum(),
    );
    for (const [ids, mask] of [
      [
        [0, 1, 2, 3],
        [1, 1, 1, 1],
      ],
      [
        [0, 1, 3],
        [1, 0, 1],
      ],
    ]) {
      optimizer.zero_grad();
      lossOf(
        torch.tensor(ids, { dtype: "int64", device }),
        torch.tensor(mask, { dtype: "float32", device }),
      ).backward();
      expect(await weight.grad.count_nonzero().item()).toBe(mask.length === 4 ? 6 : 2);
      optimizer.step();
    }
    // From PyTorch 2.14.
    expect(await weight.flatten().tolist()).toEqual(close([-0.2, 0.8, 1.832994, 2.832994, 3.9, 4.9, 6, 7], 5));
  },
);

test("a sparse table that is freed leaves no bytes behind", () => {
  const before = torch.stats().bytes_allocated;
  torch.scope(() => {
    const weight = torch.ones(4096, 2, { requires_grad: true });
    nn.functional
      .embedding(torch.tensor([7n]), weight, { sparse: true })
      .sum()
      .backward();
  });
  expect(torch.stats().bytes_allocated).toBeLessThanOrEqual(before);
});

test("SparseAdam sees the lookups of a module that was traced before it", async () => {
  const table = nn.Embedding.from_pretrained(torch.zeros(2, 1), { freeze: false, sparse: true });
  const traced = torch.jit.trace(table, [torch.tensor([0n])]);
  const optimizer = new optim.SparseAdam(table.parameters(), { lr: 0.1 });
  for (const scale of [1, 0]) {
    optimizer.zero_grad();
    traced(torch.tensor([0n]))
      .mul(scale)
      .sum()
      .backward();
    optimizer.step();
  }
  // From PyTorch 2.14.
  expect(await table.weight.flatten().tolist()).toEqual(close([-0.167006, 0], 5));
});
