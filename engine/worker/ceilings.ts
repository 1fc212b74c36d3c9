import { type Tensor, rand } from "../index.ts";
import type { Ceilings, DeviceName } from "../protocol/index.ts";
import { describeDevice, discarding, sampleAlternately, timeCall } from "./measure.ts";

/** The rates of the engine's own streaming kernel and matrix products, at sizes that fill the device. */
export async function measureCeilings(device: DeviceName): Promise<Ceilings> {
  const gpu = describeDevice(device).software ? [2 ** 18, 128] : [2 ** 25, 2048];
  const [elements, side] = device === "cpu" ? [2 ** 22, 384] : gpu;
  const seconds = async (call: () => Tensor, milliseconds: number): Promise<number> => {
    const freeing = (): unknown => discarding(call);
    // The first call builds the kernel.
    await timeCall(freeing, device);
    return (await sampleAlternately([freeing], device, milliseconds))[0].low / 1000;
  };
  const [stream, matrix] = [rand([elements]), rand([side, side])];
  // An idle GPU takes a while to raise its clocks.
  const flopsPerSecond = (2 * side ** 3) / (await seconds(() => matrix.matmul(matrix), side > 1024 ? 600 : 120));
  const bytesPerSecond = (8 * elements) / (await seconds(() => stream.neg(), 120));
  // Only a GPU's hardware is faster in float16.
  if (side <= 1024) return { flopsPerSecond, bytesPerSecond };
  const half = matrix.half();
  const halfFlopsPerSecond = (2 * side ** 3) / (await seconds(() => half.matmul(half), 120));
  return { flopsPerSecond, halfFlopsPerSecond, bytesPerSecond };
}
