import { expect, it } from "vitest";
import { ArgumentError } from "../../core/errors.ts";
import { Definition } from "./definition.ts";
import * as tl from "./index.ts";
import { JavaScriptTrace } from "./javascript.ts";

type Body = (args: { x: tl.Pointer; half: tl.Pointer; n: tl.Block }) => unknown;

const trace = (body: Body) =>
  new Definition(
    "probe",
    { x: tl.pointer, half: tl.pointer, n: tl.int32 },
    body,
    "JavaScript",
    JavaScriptTrace,
  ).program({
    dtypes: ["float32", "float16"],
    constants: [],
    gridRank: 1,
    threads: 32,
  });

function escapeFromLoop({ x, n }: Parameters<Body>[0]) {
  let total = tl.zeros([]);
  for (const i of tl.range(n)) total = total.add(i);
  tl.store(x, total);
}

function advancePointer({ x, n }: Parameters<Body>[0]) {
  for (const i of tl.range(n)) {
    for (const j of tl.range(i)) tl.store(x, j);
    x = x.add(i);
  }
}

function countInJavaScript({ x, n }: Parameters<Body>[0]) {
  let offset = 5;
  for (const i of tl.range(n)) tl.store(x.add(offset++), i);
}

function breakOutOfLoop({ n }: Parameters<Body>[0]) {
  for (const i of tl.range(n)) if (i) break;
}

function throwInLoop({ n }: Parameters<Body>[0]) {
  for (const i of tl.range(n)) i.unsqueeze(3);
}

function testVariable({ x, n }: Parameters<Body>[0]) {
  const found = tl.variable(false);
  found.set(n.gt(0));
  if (found) tl.store(x, 1);
}

it.each<[string, Body]>([
  ["power of two, but is 100", () => tl.arange(0, 100)],
  ["tl.constexpr", ({ n }) => tl.arange(0, n as never)],
  ["cannot broadcast the shapes [8] and [16]", () => tl.arange(0, 8).add(tl.arange(0, 16))],
  ["cannot turn [2, 2] into [8]", () => tl.reshape(tl.zeros([2, 2]), [8])],
  ["directly in a tl.range loop", ({ n }) => tl.break_if(n.eq(0))],
  ["atomic_or needs integers", ({ x }) => tl.atomic_or(x, 1)],
  ["more than 65536 elements", () => tl.arange(0, 1024).unsqueeze(1).add(tl.arange(0, 1024))],
  ["write x.add(y)", ({ n }) => (n as never as number) + 1],
  ["write pointer.add(offsets)", ({ x }) => (x as never as number) + 1],
  ["read it with tl.load", ({ x, n }) => n.add(x as never)],
  ["an offset must be an integer, but is float32", ({ x }) => x.add(0.5)],
  ["takes a pointer first", ({ n }) => tl.load(n as never)],
  ["load takes options such as { mask, other }", ({ x, n }) => tl.load(x, n.lt(3) as never)],
  ["no option masks", ({ x }) => tl.load(x, { masks: true } as never)],
  ["a mask must be bool", ({ x, n }) => tl.load(x, { mask: n })],
  ["has the shape [8], which does not broadcast to []", ({ x }) => tl.store(x, tl.zeros([8]))],
  ["32 bits or more, but got float16", ({ half }) => tl.atomic_add(half, 1)],
  ["[M, K] and [K, N], but got [8, 16] and [8, 16]", () => tl.dot(tl.zeros([8, 16]), tl.zeros([8, 16]))],
  ["an axis from -1 to 0 here, but got 1", () => tl.sum(tl.zeros([8]), 1)],
  ["must be a scalar, but has the shape [8]", () => tl.when(tl.zeros([8]).lt(1), () => {})],
  ["a variable of int32 cannot take float32", () => tl.variable(0).set(0.5)],
  ["step must not be zero", () => tl.range(4, 0, 0)],
  ["3000000000 does not fit in int32", ({ n }) => n.lt(3e9)],
  ["but got a block of bool[]", ({ x, n }) => tl.store(x, 1, n.lt(3) as never)],
  ["outside the iteration or branch", escapeFromLoop],
  ["outside the iteration or branch", advancePointer],
  ["a JavaScript value changes", countInJavaScript],
  ["break and return cannot leave", breakOutOfLoop],
  ["unsqueeze takes an axis", throwInLoop],
  ["never used", ({ x }) => void (tl.program_id(0).eq(0) ? tl.store(x, 1) : tl.store(x, 2))],
  ["never used", ({ x, n }) => tl.store(x, 1, { mask: n.lt(3) && n.gt(0) })],
  ["never used", ({ x, n }) => tl.store(x, n.lt(3), { mask: !n.lt(3) })],
  ["never used", testVariable],
  ["1180591620717411303424 does not fit in int64", ({ n }) => n.add(2n ** 70n)],
  ["cannot be async", async () => {}],
  ["stores nothing", () => {}],
])("says: %s", (message, body) => {
  expect(() => trace(body)).toThrow(ArgumentError);
  expect(() => trace(body)).toThrow("In kernel probe: ");
  expect(() => trace(body)).toThrow(message);
});

it("throws while the offending line is running", () => {
  expect(() => trace(escapeFromLoop)).toThrow(
    expect.objectContaining({ stack: expect.stringContaining("escapeFromLoop") }),
  );
});

it("points at the line of a condition that is never used", () => {
  expect(() => trace(testVariable)).toThrow(
    expect.objectContaining({ stack: expect.stringContaining("testVariable") }),
  );
});

it("rejects a flag that JavaScript tests, and allows one that the body leaves alone", () => {
  const signature = { x: tl.pointer, flag: tl.bool } as const;
  const specialization = { dtypes: ["float32"], constants: [], gridRank: 1, threads: 32 } as const;
  const testing = new Definition(
    "probe",
    signature,
    ({ x, flag }) => tl.store(x, flag ? 1 : 2),
    "JavaScript",
    JavaScriptTrace,
  );
  expect(() => testing.program(specialization)).toThrow("never used");
  const ignoring = new Definition("probe", signature, ({ x }) => tl.store(x, 1), "JavaScript", JavaScriptTrace);
  expect(ignoring.program(specialization).scalars).toHaveLength(1);
});

it("rejects blocks outside a kernel, and those of another", () => {
  expect(() => tl.arange(0, 4)).toThrow("only inside the body");
  let kept: tl.Block;
  trace(({ x, n }) => tl.store(x, (kept = n)));
  expect(() => trace(({ x }) => tl.store(x, kept))).toThrow("another run");
});

const fromSource = (source: string): Body => new Function("tl", `return ${source}`)(tl);

it.each([
  "({ x, n }) => { const c = n.gt(0); if (c) tl.store(x, 1); tl.store(x, tl.where(c, 1, 2)); }",
  "({ x, n }) => { const a = n.gt(0), b = n.lt(9); tl.store(x, 1, { mask: a && b }); tl.store(x, a); }",
  "({ x, n }) => { const a = n.gt(0), b = n.lt(9); tl.store(x, b, { mask: a || b }); }",
  "({ x }) => { const pid = tl.program_id(0); tl.store(x.add(pid), !pid ? 1 : 2); }",
  "({ x }) => { const odd = tl.program_id(0).rem(2); if (1 < 2 && odd) { tl.store(x, 1); } }",
  "({ x, n }) => tl.store(x, n ? 1 : 2)",
  "function({x:e,n:t}){let o=t.gt(0);o&&tl.store(e,o)}",
])("rejects a block that is tested and also used: %s", (source) => {
  expect(() => trace(fromSource(source))).toThrow("is used as a condition");
});

it.each([
  "({ x, n }) => { const mask = 1 < 2 ? n.gt(0) : null; if (mask) tl.store(x, 1, { mask }); }",
  "({ x, n }) => { const m = n.gt(0); const put = (m) => tl.store(x, m ? m : 1); put(m); put(null); }",
  "({ x, n }) => { let m = n.gt(0); tl.store(x, m); m = null; if (!m) tl.store(x, 1); }",
  "({ x, n }) => { let a, m; a = 1, m = n.gt(0); if (m) tl.store(x, m); }",
  "({ x, n }) => { const c = n.gt(0); /* if (c) */ tl.store(x, { c: true }.c ? c : 'c ? 1' && 2); }",
  "({ x, n }) => { const size = Math.max(0, 1); if (size && n.type === 'i32' && !n.shape.length) tl.store(x, n); }",
  "({ x, n }) => { for (const [n] of [[0]]) if (!n) tl.store(x, 1); }",
])("allows a test of what may be no block: %s", (source) => {
  expect(trace(fromSource(source)).body.length).toBeGreaterThan(0);
});

it.each<[string, Body]>([
  ["a plain divisor", ({ x, n }) => tl.store(x, n.div(2.0))],
  ["a factor of 1.0", ({ x, n }) => tl.store(x, tl.program_id(0).mul(1.0).div(n))],
  ["a factor of 1.0 of an offset", ({ x, n }) => tl.store(x.add(n), n.mul(1.0).div(tl.program_id(0)))],
  ["a quotient that equals an offset", ({ x, n }) => tl.store(x.add(n.idiv(2)), n.div(2.0))],
  ["an added 1.0", ({ x, n }) => tl.store(x, n.add(1.0).div(n))],
  ["a plain dividend", ({ x, n }) => tl.store(x, tl.where(n.gt(0), 1.0, 0.0).div(n))],
  ["a count of ones", ({ x, n }) => tl.store(x, tl.sum(tl.where(tl.arange(0, 8).lt(n), 1.0, 0.0)).div(n))],
  ["a condition", ({ x, n }) => tl.store(x, 1, { mask: n.div(2.0).gt(1) })],
  ["an offset that is converted afterwards", ({ x, n }) => tl.store(x.add(n.div(2.0).mul(4).to(tl.int32)), 1)],
  [
    "a variable that starts at 0.0",
    ({ x, n }) => {
      const total = tl.variable(0.0);
      for (const i of tl.range(n)) total.set(total.add(i));
      tl.store(x, total.div(n));
    },
  ],
])("div does not cut off a fraction for %s", (_, body) => {
  expect(() => trace(body)).toThrow(/x\.to\(tl\.float32\)\.div\(y\) for floats, or x\.idiv\(y\) for integers/);
});

it.each<[string, string, Body]>([
  ["idiv", "i32", ({ x, n }) => tl.store(x, n.idiv(2))],
  ["a bigint", "i64", ({ x, n }) => tl.store(x, n.div(2n))],
  ["a float", "f32", ({ x, n }) => tl.store(x, n.to(tl.float32).div(2))],
  ["two integer blocks", "i32", ({ x, n }) => tl.store(x, tl.sum(tl.arange(2, 10)).div(n))],
  ["an offset that is written twice", "i32", ({ x, n }) => tl.store(x.add(n.div(2)), tl.load(x.add(n.div(2).add(1))))],
  ["a part of an offset", "i32", ({ x, n }) => tl.store(x.add(n.div(2).mul(4).add(1)), 1)],
  [
    "the bound of a loop",
    "i32",
    ({ x, n }) => {
      for (const i of tl.range(n.div(2))) tl.store(x, i);
    },
  ],
  [
    "an offset by a size",
    "i32",
    ({ x, n }) => {
      const at = tl.program_id(0).mul(8);
      tl.store(x.add(at), at.div(n));
    },
  ],
])("a quotient has one meaning for %s", (_, type, body) => {
  expect(trace(body).body.find(({ fn }) => fn === "div").type).toBe(type);
});
