/** A user's block program or Triton kernel, launched on the buffers of a generated kernel. */
import type { Backend, Launch } from "../backend/runtime/backend.ts";
import { ELEMENT_BYTES } from "../core/dtype.ts";
import { ArgumentError, check } from "../core/errors.ts";
import { deviceNamed } from "../host/index.ts";
import type { BlockProgram } from "../ir/block.ts";
import { type Kernel, resolveExtent } from "../ir/kernel.ts";
import { intercept } from "./intercept.ts";

/** The launch that a user's module makes. */
export interface OwnKernel {
  readonly program: BlockProgram;
  readonly grid: readonly number[];
  readonly sizes: readonly number[];
  readonly scalars: readonly (number | bigint)[];
}

/** Both languages end in the same call of the back end. `launch` makes it on the CPU, where it is noted and not run. */
export async function noteLaunch(launch: () => Promise<void>): Promise<OwnKernel> {
  const noted: OwnKernel[] = [];
  let isNoting = true;
  const restore = intercept(deviceNamed("cpu").backend, "prepare", (prepare) => (kernel, slots) => {
    if (kernel.kind !== "block") return prepare(kernel, slots);
    const [grid, sizes] = [kernel.grid, kernel.sizes].map((list) => list.map((each) => resolveExtent(each, slots)));
    return {
      ready: Promise.resolve(),
      listings: () => [],
      run(buffers, scalars, tag) {
        if (isNoting) noted.push({ program: kernel.program, grid, sizes, scalars: [...scalars] });
        else prepare(kernel, slots).run(buffers, scalars, tag);
      },
    };
  });
  try {
    await launch();
  } finally {
    isNoting = false;
    restore();
  }
  check(noted.length > 0, "The kernel stores nothing, or its grid is empty.");
  check(noted.length === 1, "A kernel in the place of another is launched once, so it cannot be autotuned.");
  return noted[0];
}

/** `in2` and `scalar1` end in their position. */
const positionOf = (name: string): number => Number(/\d+$/.exec(name)?.[0]);
const slotOf = (name: string): number | undefined => (/^scalar\d+$/.test(name) ? positionOf(name) : undefined);

/** Runs `own` on the buffers and scalars that `kernel` gets. */
export function launchInPlaceOf(kernel: Kernel, own: OwnKernel, backend: Backend): Launch["run"] {
  const { program, grid } = own;
  const positions = program.buffers.map(({ name, access }) => {
    const buffer = /^(in|out|inout)\d+$/.test(name) ? kernel.buffers[positionOf(name)] : undefined;
    if (!buffer) throw new ArgumentError(`The generated kernel has no tensor ${name}.`);
    check(access === "read" || buffer.access !== "read", () => `It stores to ${name}, which it may only read.`);
    return positionOf(name);
  });
  const replacement: Kernel = {
    kind: "block",
    program,
    grid,
    sizes: program.sizes.map((_, slot) => ({ slot })),
    pointers: positions.map((_, buffer) => ({
      buffer,
      offset: 0,
      sizes: [{ slot: program.sizes.length + buffer }],
      strides: [1],
    })),
    buffers: program.buffers.map(({ dtype, access }) => ({ dtype, access })),
    scalars: program.scalars.map(({ type }) => type),
  };
  const [sizeSlots, scalarSlots] = [program.sizes.map(slotOf), program.scalars.map(({ name }) => slotOf(name))];
  // An int32 is one of a block program's sizes, so a new one, such as a seed, takes a new launch of the same code.
  let latest: { readonly sizes: readonly number[]; readonly launch: Launch } | undefined;
  return (all, given, tag) => {
    const buffers = positions.map((position) => all[position]);
    const sizes = [
      ...sizeSlots.map((slot, at) => (slot === undefined ? own.sizes[at] : Number(given[slot]))),
      ...buffers.map(({ bytes }, at) => Math.floor(bytes / ELEMENT_BYTES[program.buffers[at].dtype])),
    ];
    if (!latest?.sizes.every((size, at) => size === sizes[at]))
      latest = { sizes, launch: backend.prepare(replacement, sizes) };
    const scalars = scalarSlots.map((slot, at) => (slot === undefined ? own.scalars[at] : given[slot]));
    latest.launch.run(buffers, scalars, tag);
  };
}
