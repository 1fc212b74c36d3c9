import { type Tensor, rand, scope } from "../index.ts";
import type { Ceilings, DeviceName } from "../protocol.ts";
import { describeDevice, sampleAlternately } from "./measure.ts";

/** The rates of the engine's own streaming kernel and float32 matrix product, at sizes that fill the device. */
export async function measureCeilings(device: DeviceName): Promise<Ceilings> {
  const gpu = describeDevice(device).software ? [2 ** 18, 128] : [2 ** 25, 2048];
  const [elements, side] = device === "cpu" ? [2 ** 22, 384] : gpu;
  const seconds = async (call: () => Tensor): Promise<number> => {
    const freeing = (): void => scope(() => void call());
    return (await sampleAlternately([freeing], device, 120))[0].low / 1000;
  };
  const [stream, matrix] = [rand([elements]), rand([side, side])];
  return {
    bytesPerSecond: (8 * elements) / (await seconds(() => stream.neg())),
    flopsPerSecond: (2 * side ** 3) / (await seconds(() => matrix.matmul(matrix))),
  };
}
