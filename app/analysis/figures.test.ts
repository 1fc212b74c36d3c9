import { afterAll, expect, it, vi } from "vitest";
import { position, subscribe } from "../../engine/core/events.ts";
import * as torch from "../../engine/index.ts";
import { startProfile, stopProfile } from "../../engine/torch/api/inspect.ts";
import { diffStage } from "../panels/graph/stage-diff.ts";
import { chromeTrace } from "../panels/profile/trace.ts";
import { chooseDevice, recordCeilings } from "../store/devices.ts";
import { buildCatalog, usageOf, workOf } from "./catalog.ts";
import { lineMarks } from "./line-marks.ts";
import { attainment, raiseCeilings } from "./roofline.ts";

vi.mock("virtual:brazier/engine", () => ({ engineVersion: "test" }));
vi.mock("../store/storage.ts", () => ({ readStored: () => undefined, writeStored: () => undefined }));

const announced = [];
afterAll(subscribe((event) => event.type === "program" && announced.push(event)));

function programsOf(work) {
  announced.length = 0;
  work();
  return announced.map((event) => event.describe());
}

it("counts the bytes and FLOPs of a symbolic kernel at the sizes that were profiled", async () => {
  const fn = torch.compile((x) => x.sin().cos(), { dynamic: true });
  const [small, large] = [torch.ones(64), torch.ones(2048)];
  const catalog = buildCatalog(
    programsOf(() => fn(small)),
    [],
  );
  startProfile();
  fn(large);
  const profile = { label: "", ...(await stopProfile()) };
  const [[id, usage]] = usageOf(profile);
  expect(workOf(catalog.kernels.get(id).kernel, usage)).toEqual({ bytes: 8 * 2048, flops: 2 * 2048 });
  expect(JSON.parse(chromeTrace(profile, catalog)).traceEvents[1].args.bytes).toBe(8 * 2048);
});

it("sets each stage against the one that it was made from", () => {
  const x = torch.ones(4, { requires_grad: true });
  const halves = programsOf(() => {
    torch
      .compile((t) => t.softmax(0).sin().sum())(x)
      .backward();
    // The backward pass waits for an optimizer until its result is used.
    x.grad.sum();
  });
  const graphs = halves.filter(({ mode }) => mode === "compiled").flatMap((half) => half.graphs);
  const before = (stage) =>
    graphs.flatMap((graph, index) => (graph.stage === stage ? [diffStage(graphs, index).previous.stage] : []));
  expect([before("differentiated"), before("partitioned")]).toEqual([["functionalized"], ["simplified", "simplified"]]);
});

it("gives nonzero the type of its result, and not of its count", async () => {
  const x = torch.tensor([0, 1, 1]);
  announced.length = 0;
  position.site = 1;
  await x.gt(0).nonzero();
  const catalog = buildCatalog(
    announced.map((event) => event.describe()),
    [{}, { hasValue: true }],
  );
  expect(lineMarks(catalog).get(1).type).toBe("int64[2, 1]");
});

it.each([
  [undefined, "small"],
  [8e11, "small"],
  [4e13, "large"],
])("sizes a GPU of %s FLOP/s as %s", (flopsPerSecond, size) => {
  const gpu = { name: "webgpu", description: String(flopsPerSecond), software: false };
  if (flopsPerSecond) recordCeilings(gpu, { flopsPerSecond, bytesPerSecond: 1e11 });
  expect(
    chooseDevice([{ ...gpu, name: "cpu" }, gpu], { version: 1, settings: { device: "auto", size: "auto" } }).size,
  ).toBe(size);
});

it("raises a compute ceiling that the run's own float32 product passes", () => {
  const x = torch.ones([100, 100]);
  const programs = programsOf(() => x.matmul(x));
  const measured = { flopsPerSecond: 1e8, bytesPerSecond: 1e9 };
  const taking = (duration) => [{ timings: [{ kernel: programs[0].kernels[0].id, start: 0, duration }] }];
  expect(raiseCeilings(measured, programs, taking(2))).toEqual({ flopsPerSecond: 1e9, bytesPerSecond: 1e9 });
  expect(raiseCeilings(measured, programs, taking(19)).flopsPerSecond).toBeCloseTo(2e9 / 19);
  expect(raiseCeilings(measured, programs, taking(21))).toBe(measured);
});

it.each([
  ["float16", 0.25, "float16 compute"],
  ["float32", 1, "compute"],
])("sets a %s product against the ceiling of its type", (dtype, share, bound) => {
  const x = torch.ones([50, 50], { dtype });
  const [kernel] = programsOf(() => x.matmul(x))[0].kernels;
  const ceilings = { flopsPerSecond: 2 * 50 ** 3, halfFlopsPerSecond: 8 * 50 ** 3, bytesPerSecond: 1e9 };
  expect(attainment(kernel, { calls: 1, milliseconds: 1000 }, ceilings)).toEqual({ share, bound });
});

it("runs on the CPU beside a GPU that will not open, and says why there is no GPU", async () => {
  const requestDevice = () => Promise.reject(new Error("driver too old"));
  const adapter = { info: { description: "A GPU" }, features: new Set(), limits: {}, requestDevice };
  vi.stubGlobal("navigator", { gpu: { requestAdapter: async () => adapter } });
  expect(await torch.init()).toEqual(["cpu"]);
  expect(() => torch.ones(1).cuda()).toThrow("A GPU could not be opened: driver too old");
});
