import { beforeAll, expect, it } from "vitest";
import { decodeElements } from "../core/host-array.ts";
import * as torch from "../index.ts";
import { hash } from "../bench/problems.ts";
import { captureShader } from "./race.ts";

beforeAll(async () => {
  await torch.init();
  torch.set_default_device("webgpu");
  torch.manual_seed(0);
});

/** Each makes its inputs, and gives the call whose first kernel is raced. */
const SUBJECTS = {
  gelu:
    (x = torch.randn([4099])) =>
    () =>
      torch.nn.functional.gelu(x, { approximate: "tanh" }),
  masked:
    (x = torch.randn([40, 40]), mask = torch.ones([40, 40]).triu(1).bool()) =>
    () =>
      x.mul(0.125).masked_fill(mask, -1e9),
  argmax:
    (x = torch.randn([6, 3000])) =>
    () =>
      x.argmax(1),
  softmax:
    (x = torch.randn([12, 50])) =>
    () =>
      x.softmax(1),
  half:
    (x = torch.randn([600]).half()) =>
    () =>
      x.sigmoid().mul(x).add(0.5),
  norm:
    (x = torch.randn([12, 40])) =>
    () =>
      torch.nn.functional.layer_norm(x, [40]),
  moments:
    (x = torch.randn([12, 40])) =>
    () =>
      x.square().mean(1).sub(x.mean(1).square()),
  polynomial:
    (x = torch.randn([999])) =>
    () =>
      [3, -2, 5, 7, -4, 6, 2, 9, -3].reduce((y, c) => y.mul(x).add(c), x),
  integers:
    (x = torch.randint(0, 50_000, [33, 21])) =>
    () =>
      x.t().mul(3).add(x.t().flip(0)).sub(7).contiguous(),
  sum:
    (x = torch.rand([300_000])) =>
    () =>
      x.square().sum(),
  adam:
    ([p, g] = [torch.randn([700]), torch.randn([700])], [m, v] = [torch.zeros([700]), torch.zeros([700])]) =>
    () => {
      m.mul_(0.9).add_(g.mul(0.1));
      v.mul_(0.999).add_(g.square().mul(0.001));
      p.sub_(m.mul(10).div(v.mul(1000).sqrt().add(1e-8)).mul(1e-4));
    },
};

async function open(name: string) {
  let isReady = false;
  const captured = await captureShader(
    () => isReady,
    async () => {
      const call = torch.compile(SUBJECTS[name]());
      isReady = true;
      call();
    },
  );
  const { recipe, track } = captured;
  const [first, ...rest] = recipe.dispatches;
  const launchOf = (code: string) => captured.launchOf([{ ...first, shader: { ...first.shader, code } }, ...rest]);
  return { track, code: first.shader.code, launchOf };
}

it.each(Object.keys(SUBJECTS))("%s agrees with itself", async (name) => {
  const { track, code, launchOf } = await open(name);
  expect(await track.check(launchOf(`${code}\n// the same`))).toEqual({ agrees: true, error: 0 });
});

const WITHOUT_STATE = /select\(vec4f\(0\.0\), inout[02]\[.*/g;

it.each([
  ["gelu", "no store", /.*out1\[x\] =.*/, "", undefined],
  ["gelu", "a quarter of the threads", "@workgroup_size(64)", "@workgroup_size(16)", undefined],
  ["masked", "a scale of 0", "uniforms.scalar1", "0.0", undefined],
  ["argmax", "the next index", /(out1\[group\] = \w+\(\w+)/, "$1 + 1", undefined],
  ["sum", "no store of its partial sums", /.*scratch2\[\w+\] =.*/, "", undefined],
  ["adam", "no moments", WITHOUT_STATE, "vec4f(0.0);", "a later call"],
  ["adam", "no step", /(inout3\[x >> 2\] =) \w+/, "$1 loaded_2", undefined],
])("%s with %s differs", async (name, _, from, to, trial) => {
  const { track, code, launchOf } = await open(name);
  const edited = launchOf(code.replace(from, to));
  await edited.ready;
  const { agrees, trial: where } = await track.check(edited);
  expect([agrees, where]).toEqual([false, trial]);
});

it.each([
  ["gelu", /divide\(1\.0, (\w+)\)/, "1.0 / $1"],
  ["softmax", /(loaded_\d) - current_1/g, "$1"],
  ["adam", /divide_x4\((v\d+), (v\d+)\)/, "$1 * (1.0 / $2)"],
])("%s agrees with an edit that only rounds otherwise", async (name, from, to) => {
  const { track, code, launchOf } = await open(name);
  expect(code).toMatch(from);
  expect(await track.check(launchOf(code.replace(from, to)))).toEqual({ agrees: true, error: expect.any(Number) });
});

const MUTATIONS: [RegExp, (found: string) => string][] = [
  [/ \+ /g, () => " - "],
  [/ [-*] /g, () => " + "],
  [/ <=? /g, () => " > "],
  [/(?<![\w.])\d+\.\d+/g, (found) => (1.5 * Number(found) + 0.25).toFixed(4)],
  [/(?<![\w.])\d+(?![\w.])/g, (found) => String(Number(found) + 1)],
  [/(?<![\w.])\d\d+(?![\w.])/g, (found) => String(Number(found) >> 2)],
  [/uniforms\.scalar\d/g, () => "0.5"],
  [/^ *if .*}$|^ *(total\w*|scratch\w*\[\w+\]) = .*$/gm, () => ""],
  [/(?<== )(exponential|square_root)4?(?=\()/g, () => "abs"],
];

/** Every edit of one token or line of `main`, but for the heads of loops, which might then never end. */
function mutantsOf(code: string): string[] {
  const start = code.indexOf("@compute");
  const end = code.indexOf("\n}", start);
  const inLoopHead = (at: number) => /^\s*for /.test(code.slice(code.lastIndexOf("\n", at) + 1));
  return MUTATIONS.flatMap(([pattern, change]) =>
    [...code.matchAll(pattern)]
      .filter(({ index }) => index > start && index < end && !inLoopHead(index))
      .map(({ 0: found, index }) => code.slice(0, index) + change(found) + code.slice(index + found.length)),
  );
}

/** By a rule of its own: an integer is another, or a float has moved by a twentieth and by more than rounding. */
function isChanged(clean, result): boolean {
  return clean.some(({ data, dtype }, output) => {
    const [want, got] = [data, result[output].data].map((values) => Array.from(decodeElements(values, dtype), Number));
    const [share, least] = { float32: [0.05, 1e-3], float16: [0.05, 0.05] }[dtype] ?? [0, 0];
    return want.some((value, index) => !(Math.abs(value - got[index]) <= share * Math.abs(value) + least));
  });
}

it("rejects each of 200 seeded edits that change a kernel's result", async () => {
  const mutants = [];
  for (const name of Object.keys(SUBJECTS)) {
    const subject = await open(name);
    const clean = await subject.track.resultOf(subject.launchOf(subject.code));
    const all = [...new Set(mutantsOf(subject.code))].map((code, index) => ({
      ...subject,
      clean,
      code,
      place: hash(16, index),
    }));
    // These take the software adapter ten times as long to build.
    const isSlow = /workgroupBarrier|float16/.test(subject.code);
    mutants.push(...all.sort((a, b) => a.place - b.place).slice(0, isSlow ? 8 : undefined));
  }
  const accepted: string[] = [];
  let changed = 0;
  for (const { track, launchOf, clean, code } of mutants.sort((a, b) => a.place - b.place)) {
    const launch = launchOf(code);
    const isValid = await launch.ready.then(
      () => true,
      () => false,
    );
    if (!isValid || !isChanged(clean, await track.resultOf(launch))) continue;
    if ((await track.check(launch)).agrees) accepted.push(code);
    if (++changed === 200) break;
  }
  expect(accepted).toEqual([]);
  expect(changed).toBe(200);
}, 600_000);
