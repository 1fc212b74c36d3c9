import { IndexError } from "../../../core/errors.ts";
import {
  type BlockInstruction,
  type BlockInstructionOf,
  type BlockShape,
  bodyEnds,
  elementCount,
} from "../../../ir/block.ts";
import { type KernelOfKind, resolveExtent } from "../../../ir/kernel.ts";
import type { Ref } from "../../../ir/loop.ts";
import { type Arguments, forEachPoint, viewOf } from "./memory.ts";
import { randomBits } from "./philox.ts";
import {
  type Value,
  applyUnary,
  binaryFunction,
  cast,
  combinerFunction,
  fromNumber,
  fromScalar,
  narrow,
  rounded,
} from "./scalar.ts";

/** Sees what a program does with memory, before it is done, and its reports. */
export interface Watcher {
  begin(id: readonly number[]): void;
  access(instruction: BlockInstructionOf<"load" | "store" | "atomic">, index: number, lane: readonly number[]): void;
  /** `element` gives one of the printed block, or of the condition. */
  report(instruction: BlockInstructionOf<"report">, element: (lane: readonly number[]) => Value): void;
}

/** Runs the programs of a grid one after another, each on whole blocks held as flat arrays. */
export function runBlockKernel(
  kernel: Pick<KernelOfKind<"block">, "program" | "pointers" | "grid" | "sizes">,
  launch: Arguments,
  watcher?: Watcher,
): void {
  const { body } = kernel.program;
  const ends = bodyEnds(body);
  const tensors = kernel.pointers.map((pointer) => viewOf(pointer, launch));
  const grid = [0, 1, 2].map((axis) => resolveExtent(kernel.grid[axis] ?? 1, launch.sizes));
  const blocks: Value[][] = [];

  /** An element of a block that is broadcast to the rank of `point`. */
  function at(ref: Ref, point: readonly number[]): Value {
    const { shape } = body[ref];
    const own = point.slice(point.length - shape.length);
    return blocks[ref][shape.reduce((position, size, axis) => position * size + (own[axis] % size), 0)];
  }

  function fill(shape: BlockShape, element: (point: number[]) => Value): Value[] {
    const elements: Value[] = [];
    forEachPoint(shape, (point) => elements.push(element(point)));
    return elements;
  }

  const isOn = (mask: Ref | undefined, point: readonly number[]): boolean =>
    mask === undefined || at(mask, point) !== 0;

  function inRange(index: Value, limit: Value): number {
    if (index >= 0 && index < limit) return Number(index);
    throw new IndexError(`index ${index} is out of bounds for a dimension of size ${limit}`);
  }

  function locate(access: BlockInstructionOf<"load" | "store" | "atomic">, point: readonly number[]): number {
    const index = Number(at(access.index, point));
    watcher?.access(access, index, point);
    return inRange(index, tensors[access.buffer].shape[0]);
  }

  function update(atomic: BlockInstructionOf<"atomic">, point: readonly number[]): Value {
    const { fn, buffer, type, x, y = x } = atomic;
    const position = locate(atomic, point);
    const [old, value] = [tensors[buffer].load(position), at(x, point)];
    if (fn !== "cas" || Object.is(old, at(y, point)))
      tensors[buffer].store([position], fn === "cas" || fn === "xchg" ? value : binaryFunction(fn, type)(old, value));
    return old;
  }

  function element(instruction: BlockInstruction, point: number[], id: readonly number[]): Value {
    const { type } = instruction;
    const get = (ref: Ref): Value => at(ref, point);
    switch (instruction.op) {
      case "constant":
        return fromNumber(type, instruction.value);
      case "scalar":
        return fromScalar(type, launch.scalars[instruction.slot]);
      case "size":
        return resolveExtent(kernel.sizes[instruction.slot], launch.sizes);
      case "program_id":
        return id[instruction.axis];
      case "num_programs":
        return grid[instruction.axis];
      case "arange":
        return point[0];
      case "expand":
        return at(instruction.x, point.toSpliced(instruction.axis, 1));
      case "transpose":
        return at(instruction.x, point.toReversed());
      case "broadcast":
      case "variable":
        return get(instruction.x);
      case "read":
        return get(instruction.variable);
      case "load":
        return isOn(instruction.mask, point)
          ? tensors[instruction.buffer].load(locate(instruction, point))
          : fromNumber(type, 0);
      case "atomic":
        return isOn(instruction.mask, point) ? update(instruction, point) : fromNumber(type, 0);
      case "take":
        return blocks[instruction.x][Number(get(instruction.index))];
      case "unary":
        return applyUnary(instruction.fn, body[instruction.x].type, get(instruction.x));
      case "binary":
        return binaryFunction(instruction.fn, body[instruction.x].type)(get(instruction.x), get(instruction.y));
      case "select":
        return get(get(instruction.condition) ? instruction.x : instruction.y);
      case "cast":
        return cast(body[instruction.x].type, type, get(instruction.x));
      case "narrow":
        return narrow(instruction.dtype, get(instruction.x));
      case "random": {
        const words = [instruction.seedLow, instruction.seedHigh, instruction.offset, instruction.index].map(get);
        return randomBits(...(words as [number, number, number, number]));
      }
      case "bound": {
        const [x, limit] = [get(instruction.x), get(instruction.limit)];
        return isOn(instruction.mask, point) || (x >= 0 && x < limit) ? inRange(x, limit) : 0;
      }
      case "reduce": {
        const { x, axis, combiner } = instruction;
        const terms = fill([body[x].shape[axis]], ([k]) => at(x, point.toSpliced(axis, 0, k)));
        return rounded(type, terms.reduce(combinerFunction(combiner, type)));
      }
      case "dot": {
        const { x, y, accumulator } = instruction;
        let total = Number(get(accumulator));
        for (let k = 0; k < body[x].shape[1]; k++) total += Number(at(x, [point[0], k])) * Number(at(y, [k, point[1]]));
        return rounded(type, total);
      }
      default:
        return 0;
    }
  }

  function store(instruction: BlockInstructionOf<"store">): void {
    const { buffer, index, x, mask, combiner } = instruction;
    const tensor = tensors[buffer];
    forEachPoint(body[index].shape, (point) => {
      if (!isOn(mask, point)) return;
      const [position, value] = [locate(instruction, point), at(x, point)];
      tensor.store(
        [position],
        combiner ? combinerFunction(combiner, body[x].type)(tensor.load(position), value) : value,
      );
    });
  }

  /** False after a break. */
  function run(first: Ref, last: Ref, id: readonly number[]): boolean {
    for (let ref = first; ref < last; ref++) {
      const instruction = body[ref];
      const close = ends.get(ref) ?? ref;
      if (instruction.op === "for") {
        const [start, end, step] = [instruction.start, instruction.end, instruction.step].map((bound) =>
          Number(at(bound, [])),
        );
        for (let counter = start; step > 0 && counter < end; counter += step) {
          blocks[ref] = [counter];
          if (!run(ref + 1, close, id)) break;
        }
        ref = close;
      } else if (instruction.op === "if") {
        const end = ends.get(close) ?? close;
        if (at(instruction.condition, [])) run(ref + 1, close, id);
        else run(close + 1, end, id);
        ref = end;
      } else if (instruction.op === "break") {
        if (at(instruction.condition, [])) return false;
      } else if (instruction.op === "report") {
        watcher?.report(instruction, (lane) => at((instruction.condition ?? instruction.x) as Ref, lane));
      } else if (instruction.op === "store") {
        store(instruction);
      } else if (instruction.op === "assign") {
        blocks[instruction.variable] = fill(body[instruction.variable].shape, (point) => at(instruction.x, point));
      } else {
        blocks[ref] = fill(instruction.shape, (point) => element(instruction, point, id));
      }
    }
    return true;
  }

  if (elementCount(grid) === 0) return;
  forEachPoint(grid.toReversed(), (reversed) => {
    const id = reversed.toReversed();
    watcher?.begin(id);
    run(0, body.length, id);
  });
}
