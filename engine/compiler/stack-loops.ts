/**
 * Horizontal fusion of loops that differ only in their tensors, such as the gradients of several biases.
 * They become one loop with a further axis, which picks the tensor at each load and store.
 */
import { type Index, type Instruction, mapInstruction, type Ref } from "../ir/loop.ts";
import type { Size } from "../core/size.ts";
import { indexKey, InstructionList } from "./instruction-list.ts";
import { type Access, type LoopStage, loopStage } from "./stage.ts";

const placeless = (instruction: Instruction<Size>): Instruction<Size> =>
  "buffer" in instruction ? { ...instruction, buffer: 0, index: { ...instruction.index, offset: 0 } } : instruction;

/** Equal for loops that can be stacked. */
export const patternOf = ({ axes, body }: LoopStage): string =>
  JSON.stringify([axes.map(({ extent, role }) => `${extent}${role}`), body.map(placeless)], (name, value: unknown) =>
    name === "index" ? indexKey(value as Index<Size>) : name === "value" ? `${value} ${Object.is(value, -0)}` : value,
  );

/** The loops have one pattern, do not depend on each other, and keep each buffer's dtype at the same places. */
export function stackLoops(loops: readonly LoopStage[]): LoopStage {
  const [first] = loops;
  const list = new InstructionList();
  const refs: Ref[] = [];
  first.body.forEach((original, position) => {
    const add = (instruction: Instruction<Size>, part = 0): Ref =>
      list.add(instruction, loops[part].instructionNodes[position]);
    const isPart = (part: number): Ref => {
      const x = add({ op: "index", type: "i32", index: { offset: 0, strides: [1, ...first.axes.map(() => 0)] } });
      return add({ op: "binary", type: "bool", fn: "eq", x, y: add({ op: "constant", type: "i32", value: part }) });
    };
    const widen = ({ offset, strides }: Index<Size>): Index<Size> => ({ offset, strides: [0, ...strides] });
    const common = mapInstruction(original, (ref) => refs[ref], widen);
    const places = loops.map(({ body }) => body[position] as Access);
    const isShared = ({ buffer, index }: Access): boolean =>
      buffer === places[0].buffer && index.offset === places[0].index.offset;
    if (!("buffer" in common) || (common.op === "load" && places.every(isShared))) return void refs.push(add(common));

    const accesses = places.map(({ buffer, index: { offset } }, part) => {
      const own = isPart(part);
      const mask =
        common.mask === undefined ? own : add({ op: "binary", type: "bool", fn: "and", x: own, y: common.mask });
      return add({ ...common, buffer, index: { ...common.index, offset }, mask }, part);
    });
    const pick = (y: Ref, x: Ref, part: number): Ref =>
      common.op === "load" ? add({ op: "select", type: common.type, condition: isPart(part), x, y }) : x;
    refs.push(accesses.reduce(pick));
  });
  const nodes = [...new Set(loops.flatMap((loop) => loop.nodes))];
  return loopStage([{ extent: loops.length, role: "parallel" }, ...first.axes], list, nodes);
}
