import { expect, it } from "vitest";
import * as torch from "../../engine/index.ts";
import { HOOKS } from "../../engine/protocol/index.ts";
import { installHooks } from "../../engine/worker/hooks.ts";
import { buildScript } from "./transform.ts";

installHooks([], {});

function run(source) {
  const [code] = buildScript({ "main.ts": source }, "main.ts").modules[0].pieces;
  const body = `const x = torch.ones(2); return (async () => {${code}\n})()`;
  return new Function(HOOKS, "torch", body)({ ...globalThis[HOOKS], due: () => false }, torch);
}

it.each([
  ["if (x.sum().gt(0)) ;", "tensor"],
  ["while (!torch.any(x)) ;", "tensor"],
  ["x.get(0) ? 1 : 2", "tensor"],
  ["if (x.ndim > 1 || x?.any()) ;", "tensor"],
  ["x.all() && x.zero_()", "tensor"],
  ["let done = x.all(); while (!done) done = x.any()", "tensor"],
  ["if (torch.allclose(x, x)) ;", "promise"],
  ["const value = x.sum().item(); if (value) ;", "promise"],
  ["async function ready() {} if (ready()) ;", "promise"],
])("%s throws", async (source, kind) => {
  await expect(run(source)).rejects.toThrow(`A ${kind} is always true`);
});

it.each([
  "const layer = new torch.nn.Linear(1, 1); if (layer.bias) ;",
  "let total = null; for (const i of [0, 1]) total = total ? total.add(1) : x.sum()",
  "let total; total = x.sum(); if (total) ;",
  "const f = (mask) => mask ? 1 : 0; { const mask = x.gt(0); f(mask) }",
  "const cache = new Map([[0, x], [1, x.tolist()]]); if (cache.get(0) && cache.get(1)) ;",
  "const mask = x?.unsqueeze(0); if (mask) ;",
  "const maybe = () => x.neg(); const y = maybe() || x; if (maybe()) ;",
  "if (await x.sum().item()) ;",
])("%s runs", async (source) => {
  await expect(run(source)).resolves.toBeUndefined();
});
