/** Runs a user's kernel slowly, and names the line, the program and the index of what goes wrong. */
import { ArgumentError, IndexError } from "../../../core/errors.ts";
import { nameOfSite } from "../../../core/events.ts";
import type { HostArray } from "../../../core/host-array.ts";
import { type BlockInstruction, type BlockInstructionOf, type BlockProgram, usesLocks } from "../../../ir/block.ts";
import { runBlockKernel, type Watcher } from "./block.ts";
import { forEachPoint, Memory } from "./memory.ts";
import type { Value } from "./scalar.ts";

export interface CheckedLaunch {
  readonly program: BlockProgram;
  /** The stored elements of each buffer, which are changed in place. */
  readonly elements: readonly HostArray[];
  readonly grid: readonly number[];
  readonly sizes: readonly number[];
  readonly scalars: readonly (number | bigint)[];
}

const tuple = (numbers: readonly number[]): string => `(${numbers.join(", ")})`;
const lineOf = ({ origin }: BlockInstruction): string => (origin === -1 ? "" : ` at ${nameOfSite(origin)}`);
const VERBS = { load: "loads", store: "stores to", atomic: "updates" } as const;

class Checker implements Watcher {
  private id: readonly number[] = [];
  /** For each buffer and element, the plain store that wrote it. Programs that take a lock may share elements. */
  private readonly writers: Map<number, readonly [id: readonly number[], store: BlockInstruction]>[] | undefined;

  constructor(
    private readonly launch: CheckedLaunch,
    private readonly print: (line: string) => void,
  ) {
    this.writers = usesLocks(launch.program.body) ? undefined : launch.elements.map(() => new Map());
  }

  begin(id: readonly number[]): void {
    this.id = id;
  }

  private fault(Kind: typeof ArgumentError, instruction: BlockInstruction, what: string): ArgumentError {
    const message = `In kernel ${this.launch.program.name}${lineOf(instruction)}, program ${tuple(this.id)} ${what}`;
    return Object.assign(new Kind(message), { site: instruction.origin });
  }

  access(access: BlockInstructionOf<"load" | "store" | "atomic">, index: number, lane: readonly number[]): void {
    const { length } = this.launch.elements[access.buffer];
    const act = (): string =>
      `${VERBS[access.op]} index ${index} of ${this.launch.program.buffers[access.buffer].name}`;
    if (index < 0 || index >= length) {
      const place = lane.length > 0 ? `. It is element ${tuple(lane)} of the block: is a mask missing?` : "";
      throw this.fault(IndexError, access, `${act()}, which has ${length} elements${place}`);
    }
    const writers = access.op === "store" && !access.combiner ? this.writers?.[access.buffer] : undefined;
    const earlier = writers?.get(index);
    if (earlier && earlier[0] !== this.id)
      throw this.fault(
        ArgumentError,
        access,
        `${act()}, which program ${tuple(earlier[0])} has written${lineOf(earlier[1])}. Programs run in any order`,
      );
    writers?.set(index, [this.id, access]);
  }

  report(report: BlockInstructionOf<"report">, element: (lane: readonly number[]) => Value): void {
    const { text, x, condition } = report;
    const shown = condition ?? x;
    if (shown === undefined) return this.print(`pid ${tuple(this.id)} ${text}`);
    const { shape, type } = this.launch.program.body[shown];
    forEachPoint(shape, (lane) => {
      const value = element(lane);
      if (condition === undefined) {
        const label = text && `${text.replace(/:? *$/, "")}: `;
        this.print(
          `pid ${tuple(this.id)} idx ${tuple(lane)} ${label}${type[0] === "f" ? Number(value).toFixed(6) : value}`,
        );
      } else if (!value) {
        throw this.fault(ArgumentError, report, `fails an assertion at element ${tuple(lane)}${text && `: ${text}`}`);
      }
    });
  }
}

export function runChecked(launch: CheckedLaunch, print: (line: string) => void): void {
  const { program, elements, grid, sizes, scalars } = launch;
  const memories = program.buffers.map(({ dtype, name }, at) => new Memory(elements[at], dtype, name));
  const pointers = elements.map(({ length }, buffer) => ({ buffer, offset: 0, sizes: [length], strides: [1] }));
  runBlockKernel({ program, pointers, grid, sizes }, { memories, sizes: [], scalars }, new Checker(launch, print));
}
