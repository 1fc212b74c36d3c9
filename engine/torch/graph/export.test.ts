import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import { countDispatches, expectClose } from "../../testing/index.ts";

const { nn } = torch;

describe("export", () => {
  it("runs without the body, on the module's own weights", async () => {
    const layer = new nn.Linear(2, 1, { bias: false });
    let calls = 0;
    const program = torch.export((x) => (calls++, { y: layer(x).relu() }), [torch.ones(1, 2)]);
    torch.no_grad(() => layer.weight.fill_(2));
    const { y } = program(torch.tensor([[1, 2]]));
    y.sum().backward();
    await expectClose(y, [6]);
    await expectClose(layer.weight.grad, [1, 2]);
    expect(calls).toBe(1);
    expect(() => program(torch.ones(3, 2))).toThrow(/exported as float32\[1, 2\], but is float32\[3, 2\]/);
  });

  it("follows sizes that are computed from dynamic ones", async () => {
    const body = (x) =>
      x
        .view(x.size(0) * x.size(1))
        .narrow(0, 1, x.size(1) - 1)
        .add(torch.arange(x.size(1) - 1));
    const length = new torch.export.Dim("length", { max: 9 });
    const program = torch.export(body, [torch.ones(2, 6)], { dynamic_shapes: [{ 0: "batch", 1: length }] });
    await expectClose(program(torch.ones(7, 4)), [1, 2, 3]);
    expect(() => program(torch.ones(2, 10))).toThrow(/length .* must be in \[0, 9\]/);
  });

  it("keeps a Function's backward pass, and throws where it was not recorded", async () => {
    class Scale extends torch.autograd.Function {
      static forward(_ctx, x, weight) {
        return x.mul(weight);
      }
      static backward(_ctx, grad) {
        return [grad.mul(5), grad.mul(7)];
      }
    }
    const body = (x, weight) => Scale.apply(x, weight).add(x).sum();
    const [fixed, free] = [() => torch.ones(2), () => torch.ones(2).requires_grad_()];
    const gradients = (program, ...args) =>
      torch.autograd.grad(
        [program(...args)],
        args.filter((arg) => arg.requires_grad),
      );

    await expectClose(torch.cat(gradients(torch.export(body, [free(), free()]), free(), free())), [6, 6, 7, 7]);
    const forWeight = torch.export(body, [fixed(), free()]);
    await expectClose(gradients(forWeight, fixed(), free())[0], [7, 7]);
    expect(() => gradients(forWeight, free(), free())).toThrow("lacks the backward pass of Scale");

    const loaded = torch.jit.load(await torch.jit.save(torch.export(body, [fixed(), fixed()])));
    await expectClose(loaded(fixed(), fixed()), 4);
    expect(() => gradients(loaded, free(), fixed())).toThrow("lacks the backward pass of Scale");
  });

  it("refuses what it would freeze wrongly", () => {
    const dynamic_shapes = [["n"]];
    const exporting = (body) => () => torch.export(body, [torch.ones(5)], { dynamic_shapes });
    expect(exporting((x) => x.div(x.size(0) + 0.5))).toThrow(/a number passed to div/);
    expect(exporting((x) => x.div(torch.tensor(x.size(0))))).toThrow(/made on the host/);
    class Total extends nn.Module {
      sum = torch.zeros(1);
      forward(x: torch.Tensor) {
        return (this.sum = this.sum.add(x.sum()));
      }
    }
    expect(exporting(new Total())).toThrow(/replaces the tensor in the field sum/);
    expect(() => torch.export((x) => x.sum().item(), [torch.ones(5)])).toThrow(/one graph: item\(\)/);
  });

  it("follows a size that is used as a number, and holds only as far as the function's branches do", async () => {
    const body = (x) => [torch.cat(x.split(16)).sum().div(x.size(0)), x.size(0) > 2 ? x.size(0) : 0];
    const program = torch.export(body, [torch.ones(8)], { dynamic_shapes: [["n"]] });
    const [mean, count] = program(torch.arange(5).float());
    await expectClose(mean, 2);
    expect(count).toBe(5);
    expect(program.range_constraints).toEqual({ s0: { min: 3, max: 16 } });
  });

  it("takes a module that computes a field anew on each call", async () => {
    const layer = nn.utils.spectral_norm(new nn.Linear(1, 1, { bias: false }));
    await expectClose(
      torch
        .export(layer, [torch.ones(1)])(torch.tensor([3]))
        .abs(),
      [3],
    );
  });

  it("binds the fields of an argument by name, also from a file", async () => {
    const [a, b] = [torch.tensor([5]), torch.tensor([3])];
    const program = torch.export((given) => given.a.sub(given.b), [{ a, b }]);
    await expectClose(program({ b, a }), [2]);
    await expectClose(torch.jit.load<[object]>(await torch.jit.save(program))({ b, a }), [2]);
    expect(() => program({ a, c: b })).toThrow(/argument 0.b, but got 0.a, 0.c/);
  });

  it("holds the calls that torch.func makes, and refuses to save them", async () => {
    const program = torch.export(torch.vmap(torch.func.grad((x) => x.square().sum())), [torch.ones(2, 1)]);
    await expectClose(program(torch.tensor([[1], [3]])), [2, 6]);
    expect(() => torch.jit.save(program)).toThrow(/a file does not hold/);
  });

  it("changes no buffer while tracing, and does when it runs", async () => {
    const counter = torch.zeros(1);
    const program = torch.export((x) => torch.tensor([1]).add_(x).add(counter.add_(1)), [torch.ones(1)]);
    await expectClose(torch.cat([counter.clone(), program(torch.ones(1)), program(torch.ones(1))]), [0, 3, 4]);
  });
});

describe("the sizes of a program", () => {
  const periodic = (x) => (x.size(0) % 16 === 0 ? x.mul(2) : x.add(5));
  const exported = (fn, limits) =>
    torch.export(fn, [torch.ones(3)], { dynamic_shapes: [{ 0: new torch.export.Dim("n", limits) }] });
  const reloaded = async (program) => torch.jit.load(await torch.jit.save(program));

  it.each([
    ["export", () => exported(periodic)],
    ["jit.trace", () => torch.jit.trace(periodic, [torch.ones(3)])],
  ])("are each checked against the function once, by %s", async (_, make) => {
    const program = make();
    await expectClose(program(torch.ones(5)), Array(5).fill(6));
    expect(() => program(torch.ones(16))).toThrow(/does other work where .* = 16/);
    const loaded = await reloaded(program);
    expect(() => loaded(torch.ones(48))).toThrow(/never checked/);
  });

  it("do not run the function again", () => {
    let calls = 0;
    const program = exported((x) => (calls++, x.mul(2)));
    program(torch.ones(37));
    const before = calls;
    program(torch.ones(37));
    expect(calls).toBe(before);
  });

  it("are, in a file, those that were checked or declared", async () => {
    const open = exported((x) => x.mul(2));
    open(torch.ones(37));
    const loaded = await reloaded(open);
    expect(loaded(torch.ones(37)).shape).toEqual([37]);
    expect(() => loaded(torch.ones(38))).toThrow(/never checked where n = 38/);
    expect((await reloaded(exported((x) => x.mul(2), { max: 100 })))(torch.ones(38)).shape).toEqual([38]);
    const refuted = await reloaded(exported(periodic, { max: 100 }));
    expect(() => refuted(torch.ones(48))).toThrow(/never checked/);
  });

  it.each([1, 2])("hold in a file of version %i", async (version) => {
    const program = torch.jit.load(readFileSync(`engine/torch/serialization/fixtures/program-${version}.safetensors`));
    const result = program(
      torch
        .tensor([
          [1, 1],
          [4, 5],
        ])
        .float(),
    );
    expect(result.shape).toEqual([2, 1, 2]);
    await expectClose(result, [4, 0, 15, 12]);
  });
});

describe("jit", () => {
  it("freezes, and prepares to quantize, a batch norm that has no running statistics", async () => {
    const norm = new nn.BatchNorm1d(1, { track_running_stats: false, eps: 1e-12 }).eval();
    const x = torch.tensor([[1.5], [3.5]]);
    await expectClose(torch.jit.freeze(torch.jit.trace(norm, [x]))(x), [-1, 1]);
    const { get_default_qconfig_mapping, quantize_fx } = torch.ao.quantization;
    await expectClose(quantize_fx.prepare_fx(norm, get_default_qconfig_mapping(), [x])(x), [-1, 1]);
  });

  it("freezes a convolution and its batch norm into one kernel, for any batch", async () => {
    const model = new nn.Sequential(new nn.Conv2d(2, 3, 3), new nn.BatchNorm2d(3), new nn.ReLU({ inplace: true }));
    model(torch.randn(4, 2, 5, 5).add(1));
    expect(() => torch.jit.freeze(torch.jit.trace(model, torch.ones(2, 2, 5, 5)))).toThrow(/eval\(\)/);
    const frozen = torch.jit.freeze(torch.jit.trace(model.eval(), torch.ones(1, 2, 5, 5)));
    const x = torch.randn(3, 2, 5, 5);
    const want = await model(x).tolist();
    torch.no_grad(() => model.parameters().forEach((parameter) => parameter.zero_()));
    await expectClose(frozen(x), want, { atol: 1e-5 });
    expect(frozen.code).not.toContain("batch_norm(");
    expect(countDispatches("cpu", () => frozen(x))).toBe(1);
  });
});

describe("a frozen residual block", () => {
  torch.manual_seed(0);
  const branch = new nn.Sequential(
    ...[new nn.Conv2d(4, 4, 3, { padding: 1, bias: false }), new nn.BatchNorm2d(4), new nn.ReLU()],
    ...[new nn.Conv2d(4, 4, 3, { padding: 1, bias: false }), new nn.BatchNorm2d(4)],
  );
  const x = torch.randn(2, 4, 6, 6);
  branch(x.add(1));
  const block = (input: torch.Tensor) => branch.eval()(input).add_(input).relu();
  const weightTypes = ({ state_dict }: { state_dict: Record<string, torch.Tensor> }) =>
    Object.values(state_dict).flatMap((tensor) => (tensor.ndim === 4 ? tensor.dtype : []));

  it("is one kernel for each convolution, and runs from a file", async () => {
    torch.jit.enable_onednn_fusion(true);
    const frozen = torch.jit.freeze(torch.jit.trace((input) => block(input).view(input.size(0), -1), x));
    expect(countDispatches("cpu", () => frozen(x))).toBe(2);
    const one = x.narrow(0, 0, 1);
    await expectClose(torch.jit.load(await torch.jit.save(frozen))(one), await block(one).tolist(), { atol: 1e-5 });
  });

  it("keeps bfloat16 weights for fast math, with float32 results", async () => {
    const frozen = torch.jit.freeze(torch.jit.trace(block, x), { fast_math: true });
    expect([...weightTypes(frozen), frozen(x).dtype]).toEqual(["bfloat16", "bfloat16", "float32"]);
    expect(countDispatches("cpu", () => frozen(x))).toBe(2);
    await expectClose(frozen(x), await block(x).tolist(), { atol: 0.02 });
  });

  it("casts its weights once if it was traced under autocast", async () => {
    const frozen = torch.cpu.amp.autocast(() => torch.jit.freeze(torch.jit.trace(block, x)));
    expect([...weightTypes(frozen), frozen(x).dtype]).toEqual(["bfloat16", "bfloat16", "bfloat16"]);
    await expectClose(frozen(x), await block(x).tolist(), { rtol: 0.02, atol: 0.03 });
  });
});

describe("the minifier", () => {
  const body = (x) => {
    let y = x;
    for (let step = 0; step < 50; step++) y = (step === 31 ? y.cos().abs() : y.sin().add(0.5)).mul(1.01).add(x);
    return y;
  };

  it("cuts a planted fault in 200 nodes to the calls that cause it", async () => {
    // Wrong only where abs follows cos.
    const backend = (module) => {
      for (const node of module.graph.nodes)
        if (node.target === "abs" && node.args.input.node.target === "cos") node.target = "exp";
      return module.forward;
    };
    const x = torch.tensor([0.1, 0.7], { requires_grad: true });
    const { calls, script } = await torch.compiler.minify(body, [x], { backend, rtol: 1e-6, atol: 1e-7 });
    expect(calls).toBe(2);
    expect(script).toMatch(/torch\.cos\(x\w*\)[^]*torch\.abs\(cos\)/);
    expect(x.grad).toBeNull();
  });

  it("finds a fault in any graph of a training step, with the options that it was compiled with", async () => {
    const weight = torch.ones([2], { requires_grad: true });
    const backend: torch.compiler.CustomBackend = ({ graph, forward }) => {
      for (const node of graph.nodes) if (node.op === "call_function" && node.target === "sin") node.target = "cos";
      return forward;
    };
    const step = async (x: torch.Tensor) => {
      weight.mul(x).sum().backward();
      torch.no_grad(() => weight.sub_(weight.grad.exp().sin()));
      await weight.sum().item();
    };
    const found = await torch.compiler.minify(torch.compile(step, { backend }), [torch.ones(2)]);
    expect(found?.calls).toBe(1);
    expect(found?.script).toContain("torch.sin(");
    await expectClose(weight, [1, 1]);
  });

  it("finds nothing in a sound compile", async () => {
    expect(await torch.compiler.minify(body, [torch.ones(2)])).toBeNull();
  });
});
