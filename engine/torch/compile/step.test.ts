import { describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import { countDispatches, DEVICES } from "../../testing/index.ts";
import { compareTraining } from "./testing/training.ts";

const { nn } = torch;

describe("a training step as one graph", () => {
  it.each([0, 1, 2])("gives what eager mode gives on random loops, part %i", async (part) => {
    for (let seed = 8 * part; seed < 8 * part + 8; seed++) expect(await compareTraining(seed)).toBeUndefined();
  });

  describe.each(DEVICES)("on %s", (device) => {
    const setUp = () => {
      const layer = new nn.Linear(8, 6, { bias: false }).to(device);
      const [x, optimizer] = [torch.randn(5, 8, { device }), new torch.optim.SGD(layer.parameters(), { lr: 0.5 })];
      return { layer, x, optimizer, loss: () => layer(x).sum() };
    };
    const learn = (optimizer, loss) => {
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
    };

    it("updates a weight in the product that makes its gradient, though only the model is compiled", async () => {
      const { layer, x, optimizer, loss } = setUp();
      const compiled = torch.compile(loss);
      learn(optimizer, compiled());
      const [before, value] = [await layer.weight.tolist(), compiled()];
      const seed = torch.ones([], { device });
      optimizer.zero_grad();
      const count = await countDispatches(device, () => (value.backward(seed), optimizer.step()));
      expect(count).toBe(1);
      const [rows, after] = [await x.tolist(), await layer.weight.tolist()];
      for (let column = 0; column < 8; column++) {
        const gradient = rows.reduce((sum, row) => sum + row[column], 0);
        expect(after[3][column]).toBeCloseTo(before[3][column] - 0.5 * gradient, 4);
      }
    });

    it("joins the optimizer of an async function too, and explains the step", async () => {
      const { optimizer, loss } = setUp();
      const { graphs } = await torch.compiler.explain(async () => {
        await null;
        learn(optimizer, loss());
      });
      expect(graphs[0].passes["step: joined"]).toMatch(/sub|add/);
      expect(graphs[0].step_kernels.filter(({ kind }) => kind === "pointwise")).toEqual([]);
    });

    const onGpu = it.runIf(device !== "cpu");

    onGpu.each(["eager", "model", "step"])(
      "writes the half copy of a weight, and none goes stale: %s",
      async (mode) => {
        const { layer, x, optimizer, loss } = setUp();
        const scaler = new torch.amp.GradScaler({ init_scale: 4 });
        const mixed = () => torch.autocast({ device_type: device, dtype: torch.float16 }, loss);
        const forward = mode === "model" ? torch.compile(mixed) : mixed;
        const body = () => {
          const value = forward();
          optimizer.zero_grad();
          scaler.scale(value).backward();
          scaler.step(optimizer);
          scaler.update();
          return value.detach();
        };
        const step = mode === "step" ? torch.compile(body) : body;
        const changes = [
          () => {},
          () => torch.no_grad(() => layer.weight.mul_(-2)),
          () => torch.scope(() => void layer.weight.data.get(1).fill_(3)),
          () => torch.scope(() => void layer.load_state_dict({ weight: torch.randn(6, 8) })),
          () => torch.compile(() => void torch.no_grad(() => layer.weight.add_(1)))(),
          () => torch.compile(body).warmup(),
        ];
        step();
        for (const change of changes) {
          expect(layer.weight.storage.half.copy.dtype).toBe("float16");
          await change();
          const expected = await torch.no_grad(() => nn.functional.linear(x.half(), layer.weight.half()).sum()).item();
          expect(Math.abs((await step().item()) / expected - 1)).toBeLessThan(5e-3);
        }
      },
    );

    onGpu("frees a half copy with its weight", () => {
      const weight = torch.randn(4, 4, { device, requires_grad: true });
      new torch.optim.SGD([weight], { lr: 1 });
      torch.scope(() => void torch.autocast({ device_type: device, dtype: torch.float16 }, () => weight.mm(weight)));
      const { copy } = weight.storage.half;
      expect(copy.hasElements).toBe(true);
      weight.dispose();
      expect(copy.hasElements).toBe(false);
    });

    it("runs a backward pass that nothing follows", async () => {
      const { layer, x, loss } = setUp();
      torch.compile(loss)().backward();
      const expected = await x.sum(0).tolist();
      (await layer.weight.grad.tolist())[0].forEach((value, at) => expect(value).toBeCloseTo(expected[at], 4));
    });
  });
});
