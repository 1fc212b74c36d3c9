/** WGSL lets `pack2x16float` round either way and overflow to anything, and some drivers do. Most follow IEEE 754. */
import { memoize } from "../../../core/cache.ts";
import { fromFloat16Bits, toFloat16Bits } from "../../../core/host-array.ts";
import { MAP_READ, STORAGE_USAGE, USAGE } from "./flags.ts";
import { EXACT_PACKING } from "./shader.ts";

/** Ties, their neighbours, and the ends of the subnormal and the finite range. */
const EDGES = [1 + 2 ** -11, 1 + 3 * 2 ** -11, 2 ** -25, 3 * 2 ** -25, 2 ** -14 - 2 ** -25, 65520];
const SAMPLES = Float32Array.from(
  [0, 1e-30, 1e30, Infinity, NaN, ...EDGES.flatMap((x) => [x, x * (1 - 2 ** -22), x * (1 + 2 ** -22)])].flatMap((x) => [
    x,
    -x,
  ]),
);

/** The second store shows a compiler that drops a round trip through float16. */
const PROBE = /* wgsl */ `
@group(0) @binding(0) var<storage, read_write> values: array<f32>;
@compute @workgroup_size(${SAMPLES.length})
fn main(@builtin(local_invocation_index) i: u32) {
  let packed = pack2x16float(vec2f(values[i], 0.0));
  values[i] = f32(packed);
  values[i + ${SAMPLES.length}] = unpack2x16float(packed).x;
}`;

async function packsExactly(device: GPUDevice): Promise<boolean> {
  const module = device.createShaderModule({ code: PROBE });
  const pipeline = await device.createComputePipelineAsync({ layout: "auto", compute: { module } });
  const size = 2 * SAMPLES.byteLength;
  const buffer = device.createBuffer({ size, usage: STORAGE_USAGE });
  const staging = device.createBuffer({ size, usage: USAGE.mapRead | USAGE.copyTarget });
  device.queue.writeBuffer(buffer, 0, SAMPLES);
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  pass.setPipeline(pipeline);
  const entries = [{ binding: 0, resource: { buffer } }];
  pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
  pass.dispatchWorkgroups(1);
  pass.end();
  encoder.copyBufferToBuffer(buffer, 0, staging, 0, size);
  device.queue.submit([encoder.finish()]);
  await staging.mapAsync(MAP_READ);
  const results = new Float32Array(staging.getMappedRange()).slice();
  for (const own of [buffer, staging]) own.destroy();
  return SAMPLES.every((x, i) =>
    [fromFloat16Bits(results[i]), results[i + SAMPLES.length]].every((y) =>
      Object.is(y, fromFloat16Bits(toFloat16Bits(x))),
    ),
  );
}

const verdicts = new WeakMap<GPUDevice, boolean | Promise<boolean>>();

/**
 * Turns on a shader's use of the device's own conversion, if a trial shows that it is exact. Once the trial is over,
 * `build` is called at once: after an `await` it would wait until the program has written all its other shaders.
 */
export async function withNativeRounding(
  code: string,
  device: GPUDevice,
  build: (code: string) => Promise<void>,
): Promise<void> {
  let isExact = memoize(verdicts, device, () => packsExactly(device).catch(() => false));
  if (typeof isExact !== "boolean") verdicts.set(device, (isExact = await isExact));
  return build(isExact ? code.replace(EXACT_PACKING, EXACT_PACKING.replace("false", "true")) : code);
}
