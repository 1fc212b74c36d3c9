import { type Stage, type StagedProgram, stageBlockProgram } from "../../engine/backend/codegen/block-to-loop.ts";
import type { Arguments, Bindings, BufferBinding } from "../../engine/backend/codegen/wasm/abi.ts";
import { BodyEmitter, bindSizes } from "../../engine/backend/codegen/wasm/body.ts";
import type { FunctionBuilder } from "../../engine/backend/codegen/wasm/builder.ts";
import {
  type Expr,
  type Int,
  access,
  add,
  divide,
  op,
  remainder,
} from "../../engine/backend/codegen/wasm/expression.ts";
import { SUM_BLOCK, type Schedule, emitLoop } from "../../engine/backend/codegen/wasm/loop-nest.ts";
import { elementCount } from "../../engine/ir/block.ts";
import type { KernelOfKind } from "../../engine/ir/kernel.ts";
import type { Loop } from "../../engine/ir/loop.ts";
import { FORMATS, PANEL_LINE_BYTES, PANEL_ROWS } from "./panels.ts";
import { type Dispatch, type Planner, divideWork, forEachTask, productOf } from "./template.ts";
import { PRODUCT_SIGNATURE, productBody } from "./tile-product.ts";

function scheduleOf({ axes, body }: Loop): Schedule {
  const last = axes.at(-1);
  if (last?.role !== "reduce")
    return { vector: last ? "parallel" : "none", unroll: 1, blocked: false, keepRows: false };
  const runsAcrossRows = (strides: readonly unknown[]): boolean => strides[0] === 1 && strides[1] !== 0;
  const across = axes.length === 2 && body.some((load) => load.op === "load" && runsAcrossRows(load.index.strides));
  const blocked = (last.extent as number) > SUM_BLOCK;
  return { vector: across ? "parallel" : "reduce", unroll: 1, blocked, keepRows: false };
}

type Label = Parameters<FunctionBuilder["branch"]>[0];

class StageEmitter implements Bindings {
  constructor(
    private readonly f: FunctionBuilder,
    private readonly args: Arguments,
    private readonly kernel: KernelOfKind<"block">,
    private readonly staged: StagedProgram,
    private readonly scratch: Expr,
  ) {}

  buffer(index: number): BufferBinding {
    const { pointers } = this.kernel;
    if (index < pointers.length) return this.args.buffer(pointers[index].buffer);
    const { dtype, address } = this.staged.cells[index - pointers.length];
    return { dtype, address: add(this.scratch, address) };
  }

  scalar: Bindings["scalar"] = (slot, type) => this.args.scalar(slot, type);

  setCell(cell: number, value: Int): void {
    this.f.do(access("i32.store", this.buffer(cell).address, 0, value));
  }

  /** `exit` leaves the loop whose body this is. */
  emit(stages: readonly Stage[], exit?: Label): void {
    const { f } = this;
    for (const stage of stages) {
      if (stage.kind === "loop") {
        emitLoop(new BodyEmitter(f, bindSizes(stage.loop, this.args), this, () => -1), scheduleOf(stage.loop));
      } else if (stage.kind === "product") {
        this.product(stage);
      } else if (stage.kind === "break") {
        f.branch(exit as Label, access("i32.load8_u", this.buffer(stage.cell).address));
      } else if (stage.kind === "if") {
        const condition = access("i32.load8_u", this.buffer(stage.cell).address);
        f.if(
          condition,
          () => this.emit(stage.body),
          () => this.emit(stage.otherwise),
        );
      } else {
        const [start, end, step] = stage.cells
          .slice(1)
          .map((cell) => f.let(access("i32.load", this.buffer(cell).address)));
        f.block((label) => {
          f.branch(label, op("i32.le_s", step, 0));
          f.for(start, end, step, (counter) => {
            this.setCell(stage.cells[0], counter);
            this.emit(stage.body, label);
          });
        });
      }
    }
  }

  private product({ cells, sizes: [rows, columns, depth] }: Stage & { kind: "product" }): void {
    const name = `product_${columns}_${depth}`;
    const [aRow, cRow] = [4 * depth, 4 * columns];
    const layout = { format: FORMATS.f32, aRow, aLine: 4, bLine: cRow, cRow };
    const product = this.f.module.define(name, PRODUCT_SIGNATURE, productBody(name, layout));
    const [a, b, c] = cells.map((cell) => this.buffer(cell).address);
    this.f.do(product(a, PANEL_ROWS * aRow, b, PANEL_LINE_BYTES, c, rows, columns, depth, 1));
  }
}

/** How often a loop is taken to run, in the estimate that divides the work. */
const TYPICAL_ITERATIONS = 16;

/** A kernel that was written in the kernel language. Each program of its grid is a task. */
export function blockPlanner(kernel: KernelOfKind<"block">): Planner {
  const { program, pointers, grid } = kernel;
  const windows = pointers.map(({ offset, sizes }) => ({ offset, length: sizes[0] }));
  const staged = stageBlockProgram(program, { sizes: kernel.sizes, grid, windows });
  const loops = program.body.some((instruction) => instruction.op === "for");
  const cost = program.body.reduce((sum, { shape }) => sum + elementCount(shape), 0) * (loops ? TYPICAL_ITERATIONS : 1);
  // Updates are not atomic on the CPU, so programs that have them take turns.
  const combines = program.body.some((each) => each.op === "atomic" || (each.op === "store" && each.combiner));

  return (sizes) => {
    const tasks = productOf(grid, sizes);
    if (tasks === 0) return { dispatches: [] };
    const work = divideWork(tasks, cost);
    const dispatch: Dispatch = {
      ...work,
      title: program.name,
      variant: "",
      parallel: work.parallel && !combines,
      scratchBytes: staged.scratchBytes,
      build: (target) =>
        forEachTask(target, (f, task, scratch) => {
          const args = target.argumentsOf(f);
          const emitter = new StageEmitter(f, args, kernel, staged, scratch);
          staged.idCells.reduce<Int>((rest, cell, axis) => {
            const count = args.size(grid[axis] ?? 1);
            emitter.setCell(cell, remainder(rest, count));
            return f.let(divide(rest, count));
          }, task);
          emitter.emit(staged.stages);
        }),
    };
    return { dispatches: [dispatch] };
  };
}
