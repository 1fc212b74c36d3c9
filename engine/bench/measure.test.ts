import { beforeAll, expect, test, vi } from "vitest";
import * as torch from "../index.ts";
import { measure } from "./measure.ts";
import { problemWorkload, selectWorkloads, WORKLOADS } from "./workloads.ts";

const BRIEFLY = { batches: 2, batchMilliseconds: 0.01 };
const conv = { kind: "conv", batch: 2, channels: 4, side: 7, stride: 2, groups: 2 };
const matmul = { kind: "matmul", dtype: "float32", m: 5, n: 6, k: 7 };

beforeAll(() => torch.init());

test.each([
  { ...matmul, batch: 3 },
  { ...matmul, transposed: "a" },
  { ...matmul, transposed: "b", dtype: "float16" },
  { kind: "attention", dtype: "float32", shape: [2, 2, 9, 8] },
  { kind: "attention", dtype: "float32", shape: [2, 2, 9, 8], backward: true },
  conv,
  { ...conv, gradient: "x" },
  { ...conv, gradient: "w" },
  { kind: "softmax", shape: [3, 11] },
  { kind: "copy", shape: [3, 11] },
])("the engine and the plain loops agree on %j", async (problem) => {
  const [{ failure, timing }] = await measure(problemWorkload("test", [], problem), BRIEFLY);
  expect(failure).toBeUndefined();
  expect(timing.batches).toBe(2);
});

test.each(["gpt-step-overhead", "gpt-forward-small", "small-op"])("%s passes its check in every mode", async (name) => {
  const measurements = await measure(selectWorkloads("small", [name])[0], { ...BRIEFLY, profile: true });
  expect(measurements.map(({ variant }) => variant)).toEqual(expect.arrayContaining(["eager", "compiled"]));
  for (const { failure, profile } of measurements) {
    expect(failure).toBeUndefined();
    expect(profile.kernels.map(({ kind }) => kind)).not.toContain("");
  }
});

test("a wrong result of ours is not timed, and a peer's is marked", async () => {
  const wrong = () => ({ run() {}, async finish() {}, result: async () => new Float32Array(30), dispose() {} });
  const workload = problemWorkload("test", [], matmul);
  const broken = { ...workload, prepare: () => ({ ...workload.prepare(), variants: { eager: wrong } }) };
  const [ours, peer] = await measure(broken, { ...BRIEFLY, peers: [{ variants: () => ({ other: wrong }) }] });
  expect([ours.failure, peer.failure]).toEqual(Array(2).fill(expect.stringContaining("wrong result")));
  expect(ours.timing).toBeUndefined();
  expect(peer.timing).toBeDefined();
});

test("every contender's timed batches follow a waking of the device, and its first call does not", async () => {
  const log = [];
  const logged = (name) => () => ({ run: () => void log.push(name), async finish() {}, dispose() {} });
  const workload = problemWorkload("test", [], matmul);
  const own = { ...workload, prepare: () => ({ ...workload.prepare(), variants: { eager: logged("ours") } }) };
  const peers = [{ variants: () => ({ other: logged("theirs") }) }];
  await measure(own, { ...BRIEFLY, peers, wake: async () => void log.push("wake") });
  const turns = log.filter((entry, at) => entry !== log[at - 1]);
  expect(turns[0]).toBe("ours");
  expect(turns.slice(-8)).toEqual(Array(2).fill(["wake", "ours", "wake", "theirs"]).flat());
});

test("a name gives the workload at the device's scale, where it has one", () => {
  const details = (scale, name) => selectWorkloads(scale, [name]).map(({ detail }) => detail);
  expect(details("small", "matmul-f32")).toEqual(["1024×1024×1024", "513×513×513"]);
  expect(details("small", "gpt-step")).toEqual(details("full", "gpt-step"));
  expect(() => details("full", "matmul")).toThrow("There is no workload matmul");
});

test.each(WORKLOADS.filter(({ name, scales }) => name.startsWith("zoo-") && scales.includes("small")))(
  "$name gives what transformers gives",
  async (workload) => await expect((await workload.prepare()).check([1])).resolves.toBeUndefined(),
);

test("an eager result of the zoo that is wrong every time is found out", async () => {
  const forward = vi.spyOn(torch.nn.LayerNorm.prototype, "forward").mockImplementation((x) => x);
  const [{ failure }] = await measure(selectWorkloads("small", ["zoo-vit-infer"])[0], { ...BRIEFLY, variant: "eager" });
  forward.mockRestore();
  expect(failure).toMatch(/^wrong result/);
});
