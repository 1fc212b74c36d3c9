import ts from "typescript";
import { expect, it } from "vitest";
import { findPitfalls } from "./pitfalls.ts";

const TYPES = `interface Tensor { mul(n): Tensor; float(): Tensor; detach(): Tensor; register_hook(f: (t: Tensor) => unknown) }
declare const x: Tensor, torch: { arange(...n): Tensor }, module: { register_forward_hook(f) }, acts;
interface Block { div(n): Block }
declare const n: Block;
let calls = 0;`;

function flagged(line) {
  const text = `${TYPES}\n${line}`;
  const host = {
    ...ts.createCompilerHost({}),
    getSourceFile: (name) => ts.createSourceFile(name, text, ts.ScriptTarget.ESNext, true),
  };
  const program = ts.createProgram(["main.ts"], { noLib: true, types: [] }, host);
  return findPitfalls(ts, program, "main.ts").map(({ start, length }) => text.slice(start, start + length));
}

it.each([
  ["torch.arange(3.0)", ["3.0"]],
  ["n.div(2.0); n.div(2)", ["2.0"]],
  ["x.mul(-2.)", ["2."]],
  ["torch.arange(0, 3.0, 0.5); torch.arange(3.0, { dtype: 'float32' })", []],
  ["x.float().mul(2.0); x.mul(2); x.mul(2.5); new Set().add(2.0)", []],
  ["module.register_forward_hook((m, i, o) => acts.a = o.detach())", ["acts.a = o.detach()"]],
  ["x.register_hook((grad) => (acts.g = grad))", ["acts.g = grad"]],
  [
    "x.register_hook((grad) => { acts.g = grad }); x.register_hook(() => calls += 1); x.register_hook((g) => g.mul(2))",
    [],
  ],
])("in %s, flags %j", (line, expected) => expect(flagged(line)).toEqual(expected));
