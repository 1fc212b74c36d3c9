/** Runs one async function for each simulated rank, and gives `torch.distributed`'s functions the rank that calls them. */
import { check, StateError } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { modes } from "../../host/index.ts";
import { handOut, withBlock } from "../tensor/blocks.ts";
import { checkCount, checkGiven, keywords } from "../tensor/index.ts";
import {
  type Backend,
  DEFAULT_BACKEND,
  defaults,
  defaultWorldSize,
  parseBackend,
  ProcessGroup,
} from "./process-group.ts";
import { Rank } from "./rank.ts";
import { World } from "./world.ts";

export interface InitOptions {
  /** By default one group serves both CPU and GPU tensors. */
  backend?: Backend | null;
  /** Accepted for PyTorch's sake: the ranks need no address to find each other. */
  init_method?: string | null;
  /** Seconds that ranks may wait while no rank makes a call. */
  timeout?: number | null;
  world_size?: number;
  rank?: number;
}

export interface SpawnOptions<A extends unknown[]> extends Pick<InitOptions, "backend" | "timeout"> {
  args?: A;
  /** How many ranks. By default, the `world_size` that `init_process_group` was given. */
  nprocs?: number;
}

const TIMEOUT_SECONDS = 300;
let defaultTimeout = TIMEOUT_SECONDS;

declare module "../../host/index.ts" {
  interface Modes {
    /** Inside `spawn`: the handle of the rank that is running. */
    readonly rank?: Rank;
  }
}

const running = (): Rank | undefined => modes().rank;

function groupOfAll(caller: string, size: unknown, backend?: Backend | null): ProcessGroup {
  checkCount(caller, size);
  return new ProcessGroup(range(size as number), backend ?? DEFAULT_BACKEND);
}

/** Outside `spawn`, sets the ranks and the back end that `spawn`, DDP and FSDP use by default. Inside, it is optional. */
export function init_process_group(...args: [backend?: Backend | InitOptions | null, options?: InitOptions]): void {
  const names = ["backend", "init_method", "timeout", "world_size", "rank"] as const;
  const given = keywords<InitOptions>("init_process_group", names, args);
  const self = running();
  if (!self) {
    if (defaults.group)
      throw new StateError("the default process group exists already: call destroy_process_group() first");
    defaults.group = groupOfAll("init_process_group: world_size", given.world_size ?? 1, given.backend);
    defaultTimeout = given.timeout ?? TIMEOUT_SECONDS;
    return;
  }
  const { rank = self.rank, world_size = self.world_size, backend, timeout } = given;
  check(
    rank === self.rank && world_size === self.world_size,
    () => `init_process_group: rank ${self.rank} of ${self.world_size} calls itself rank ${rank} of ${world_size}`,
  );
  if (backend && parseBackend(backend)) self.world.group.backend = backend;
  self.world.timeout = timeout ?? self.world.timeout;
}

export function destroy_process_group(): void {
  if (!running()) [defaults.group, defaultTimeout] = [undefined, TIMEOUT_SECONDS];
}

export const is_available = (): boolean => true;
export const is_initialized = (): boolean => running() !== undefined || defaults.group !== undefined;

export function get_backend(group?: ProcessGroup | null): Backend {
  const chosen = group ?? running()?.world.group ?? defaults.group;
  if (chosen) return chosen.backend;
  throw new StateError("get_backend: call init_process_group first");
}

export const get_world_size = (group?: ProcessGroup | null): number =>
  running()?.get_world_size(group) ?? group?.size() ?? defaultWorldSize("get_world_size");

/** Gives each rank's result. The ranks take turns on one thread, and share the random generator and all outer variables. */
export function spawn<R, A extends unknown[] = []>(
  fn: (rank: Rank, ...args: A) => R | PromiseLike<R>,
  options: SpawnOptions<A> = {},
): Promise<R[]> {
  checkGiven(typeof fn === "function", "spawn: expected a function", fn);
  const given = keywords<SpawnOptions<A>>("spawn", ["args", "nprocs", "backend", "timeout"], [options]);
  const size = given.nprocs ?? defaultWorldSize("spawn without nprocs");
  const group = groupOfAll("spawn: nprocs", size, given.backend ?? defaults.group?.backend);
  const world = new World(group, given.timeout ?? defaultTimeout);
  const results = group.ranks.map((number) => {
    const rank = new Rank(world, number);
    const run = async (): Promise<R> => {
      try {
        return await fn(rank, ...((given.args ?? []) as A));
      } catch (error) {
        if (error instanceof Error && !/\branks? \d/.test(error.message))
          error.message = `on rank ${number}: ${error.message}`;
        world.fail(error);
        throw error;
      } finally {
        world.finish(number);
      }
    };
    return withBlock("spawn", { rank }, run, "rank");
  });
  return handOut(Promise.race([world.failed, Promise.all(results)]));
}

function asRunningRank<K extends keyof Rank>(name: K): Rank[K] {
  const call = (...args: unknown[]): unknown => {
    const rank = running();
    if (rank) return Reflect.apply(rank[name] as () => unknown, rank, args);
    throw new StateError(
      `${name} must be called inside torch.distributed.spawn. In a page with no async context, after awaiting a promise that is not Brazier's, call it on the rank's handle`,
    );
  };
  return call as Rank[K];
}

export const get_rank = asRunningRank("get_rank");
export const new_group = asRunningRank("new_group");
export const all_reduce = asRunningRank("all_reduce");
export const all_gather = asRunningRank("all_gather");
export const all_gather_into_tensor = asRunningRank("all_gather_into_tensor");
export const reduce_scatter = asRunningRank("reduce_scatter");
export const reduce_scatter_tensor = asRunningRank("reduce_scatter_tensor");
export const broadcast = asRunningRank("broadcast");
export const all_to_all = asRunningRank("all_to_all");
export const barrier = asRunningRank("barrier");
export const send = asRunningRank("send");
export const recv = asRunningRank("recv");
export const isend = asRunningRank("isend");
export const irecv = asRunningRank("irecv");
