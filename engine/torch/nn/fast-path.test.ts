import { describe, expect, test } from "vitest";
import * as torch from "../../index.ts";
import { expectClose, SETUPS } from "../../testing/index.ts";

const { nn } = torch;
const encoder = (options = {}) =>
  new nn.TransformerEncoder(new nn.TransformerEncoderLayer(16, 2, 24, { batch_first: true, ...options }), 2).eval();
const paddingOf = (lengths: number[], length: number) => torch.arange(length).ge(torch.tensor(lengths).unsqueeze(1));

function slowly<T>(body: () => T): T {
  torch.backends.mha.set_fastpath_enabled(false);
  try {
    return torch.no_grad(body);
  } finally {
    torch.backends.mha.set_fastpath_enabled(true);
  }
}

describe.each(SETUPS)("on $device, $mode", ({ device, wrap }) => {
  test("tokens get what the ordinary path gives them, and padding gets zeros", () =>
    torch.device(device, async () => {
      const model = encoder({ activation: "gelu" });
      const run = wrap((x: torch.Tensor, mask: torch.Tensor) => model(x, null, mask));
      const x = torch.randn(4, 70, 16);
      for (const lengths of [
        [70, 3, 0, 33],
        [0, 0, 0, 0],
        [70, 70, 70, 70],
      ]) {
        const mask = paddingOf(lengths, 70);
        const expected = slowly(() => model(x, null, mask)).masked_fill(mask.unsqueeze(2), 0);
        const poisoned = x.masked_fill(mask.unsqueeze(2), NaN);
        await expectClose(
          torch.no_grad(() => run(poisoned, mask)),
          await expected.tolist(),
          { atol: 1e-4 },
        );
      }
      const holes = paddingOf([70, 3, 9, 33], 70).flip(1);
      await expectClose(
        torch.no_grad(() => run(x, holes)),
        await slowly(() => model(x, null, holes)).tolist(),
        { atol: 1e-4 },
      );
    }));
});

test("it is not taken in training, with gradients, with hooks or with the norms first", async () => {
  const [x, mask] = [torch.randn(2, 3, 16), paddingOf([3, 1], 3)];
  const isTaken = (model: torch.nn.TransformerEncoder) => model(x, null, mask).get(1, 2).eq(0).all().item();
  const hooked = encoder();
  hooked.layers[1].linear1.register_forward_hook(() => undefined);
  const models = [encoder(), encoder().train(), hooked, encoder({ norm_first: true })];
  expect(await Promise.all(torch.no_grad(() => models.map(isTaken)))).toEqual([true, false, false, false]);
  expect(await isTaken(encoder())).toBe(false);
});
