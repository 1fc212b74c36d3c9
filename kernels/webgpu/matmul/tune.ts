import { leastTimes } from "../../../engine/core/timing.ts";
import { kernelKey, loopsOf, productFlops, resolveExtent } from "../../../engine/ir/kernel.ts";
import type { DeviceBuffer, Launch } from "../../../engine/backend/runtime/backend.ts";
import type { WebGpuRuntime } from "../../../engine/backend/runtime/webgpu/runtime.ts";
import type { Profile } from "../profiles.ts";
import { familyOf, matmulRecipe } from "./index.ts";
import { type TileChoice, plansFor } from "./plan.ts";
import { type MatmulKernel, problemsOf } from "./problem.ts";

const CANDIDATES = 4;
/** A trial repeats its launch until it lasts at least half of this, which hides the round trip and the clock's steps. */
const TRIAL_MILLISECONDS = 8;
/** A rival must beat the table's choice by this much, or noise would decide. */
const MARGIN = 0.95;

/** The best plan of each of the most promising tiles, and the best tile's runner-up. */
function candidatesOf(plans: readonly TileChoice[]): TileChoice[] {
  const firstOfTile = plans.filter((plan, i) => plans.findIndex(({ tile }) => tile === plan.tile) === i);
  const runnerUp = plans.find((plan, i) => i > 0 && plan.tile === plans[0].tile);
  const all = [...firstOfTile.slice(0, CANDIDATES - 1), ...(runnerUp ? [runnerUp] : [])];
  return all.filter(({ cost }) => cost < 2 * plans[0].cost);
}

const labelOf = ({ tile, splits }: TileChoice): string => `tile ${Object.values(tile).join("×")}, ${splits} splits`;

/** How many elements of a buffer the loop reaches. WebGPU clamps the accesses that this misses. */
function spanOf(kernel: MatmulKernel, sizes: readonly number[], buffer: number): number {
  const ends = loopsOf(kernel).flatMap((loop) =>
    loop.body.map((access) => {
      if (!("buffer" in access) || access.buffer !== buffer) return 0;
      return access.index.strides.reduce<number>(
        (end, stride, axis) =>
          end + Math.max(0, resolveExtent(stride, sizes) * (resolveExtent(loop.axes[axis].extent, sizes) - 1)),
        resolveExtent(access.index.offset, sizes) + 1,
      );
    }),
  );
  return Math.max(1, ...ends);
}

/** Prepares products from the profile's tables, and refines that choice by measurement when asked to. */
export class MatmulTuner {
  private readonly winners = new Map<string, Promise<TileChoice | undefined>>();
  /** Measurements take turns, though their pipelines are built together. */
  private turn: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly runtime: WebGpuRuntime,
    private readonly profile: Profile,
  ) {}

  prepare(kernel: MatmulKernel, givenSizes: readonly number[]): Launch {
    const sizes = [...givenSizes];
    let launch = this.launchOf(kernel, sizes);
    return {
      run: (buffers, scalars, tag) => launch.run(buffers, scalars, tag),
      get ready() {
        return launch.ready;
      },
      listings: () => launch.listings(),
      tune: async (remembered) => {
        const key = `${sizes} ${kernelKey(kernel)}`;
        if (!this.winners.has(key)) this.winners.set(key, this.findWinner(kernel, sizes, remembered));
        const winner = await this.winners.get(key);
        if (winner) launch = this.launchOf(kernel, sizes, winner);
        return winner && labelOf(winner);
      },
    };
  }

  private launchOf(kernel: MatmulKernel, sizes: readonly number[], plan?: TileChoice): Launch {
    return this.runtime.createLaunch(
      matmulRecipe(kernel, sizes, this.runtime.capabilities, this.profile, plan),
      productFlops(kernel, sizes),
    );
  }

  private async findWinner(
    kernel: MatmulKernel,
    sizes: readonly number[],
    remembered?: string,
  ): Promise<TileChoice | undefined> {
    const { runtime, profile } = this;
    const problems = problemsOf(kernel, sizes);
    // Trials run on memory of any content, which is no place to find indices.
    if (problems.some(({ loop }) => loop.body.some(({ op }) => op === "bound"))) return undefined;
    if (!problems.every((problem) => familyOf(kernel, problem, runtime.capabilities).startsWith("tiles")))
      return undefined;
    const plans = candidatesOf(plansFor(problems, runtime.capabilities, profile));
    if (plans.length < 2 || plans[0].cost < profile.dispatchCost) return undefined;
    const known = plans.find((plan) => labelOf(plan) === remembered);
    if (known) return known;
    const launches = plans.map((plan) => this.launchOf(kernel, sizes, plan));
    await Promise.all(launches.map(({ ready }) => ready));
    const measured = this.turn.then(() => this.measure(kernel, sizes, launches));
    this.turn = measured.catch(() => {});
    const times = await measured;
    const best = Math.min(...times);
    return best < MARGIN * times[0] ? plans[times.indexOf(best)] : plans[0];
  }

  private async measure(kernel: MatmulKernel, sizes: readonly number[], launches: Launch[]): Promise<number[]> {
    const { runtime } = this;
    const buffers: DeviceBuffer[] = [];
    const scalars = kernel.scalars.map(() => 1);
    const finish = (): Promise<void> => runtime.synchronize();
    const trials = launches.map((launch) => ({ run: () => launch.run(buffers, scalars, -1), finish }));
    try {
      kernel.buffers.forEach(({ dtype }, i) => buffers.push(runtime.allocate(spanOf(kernel, sizes, i), dtype)));
      return await leastTimes(trials, TRIAL_MILLISECONDS);
    } finally {
      for (const buffer of buffers) runtime.release(buffer);
    }
  }
}
