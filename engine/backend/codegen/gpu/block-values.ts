import { invariant } from "../../../core/errors.ts";
import { type BlockInstruction, type BlockProgram, blockOperands } from "../../../ir/block.ts";
import type { Ref } from "../../../ir/loop.ts";
import { type Expr, LANE_TYPE_OF } from "../../../ir/thread.ts";
import type { ThreadBuilder } from "../../../ir/thread-builder.ts";
import * as e from "../../../ir/thread-expressions.ts";
import type { Exchange } from "./exchange.ts";
import { type Layout, type Tile, coordinateOf, layoutKey, mapRegisters, project, registerAt } from "./layouts.ts";
import { isVectorAccess, loadLanes } from "./memory.ts";
import {
  binaryOperation,
  boundOperation,
  castOperation,
  constantOf,
  narrowOperation,
  randomOperation,
  unaryOperation,
} from "./operations.ts";
import { type SizeClass, sizeUniform } from "./size-classes.ts";

/** Gives an operand's register at the position that is being computed. */
export type Operands = (ref: Ref) => Expr;

/** A loop's values at another count: they are computed apart, in the scope that asks for them. */
interface Lookahead {
  readonly loop: Ref;
  readonly tiles: Map<string, Tile>;
}

/**
 * The registers of a block program's values. A pure value is computed on demand, in whatever layout is asked for, in
 * the scope where the program defines it. The others are `define`d in one layout and exchanged into the rest.
 */
export class BlockValues {
  /** Four neighbouring elements that were one access, and that were not. */
  readonly accesses = { aligned: 0, unaligned: 0 };
  /** For each instruction that has been passed, the depth of the builder's scope that holds it. */
  readonly depths: number[] = [];
  private readonly tiles = new Map<string, Tile>();
  private readonly defined = new Map<Ref, { readonly tile: Tile; readonly layout: Layout }>();
  private lookahead: Lookahead | undefined;

  constructor(
    private readonly builder: ThreadBuilder,
    private readonly program: BlockProgram,
    private readonly classes: readonly SizeClass[],
    private readonly exchange: Exchange,
  ) {}

  define(ref: Ref, layout: Layout, tile: Tile): void {
    this.defined.set(ref, { tile, layout });
    this.provide(ref, layout, tile);
  }

  /** Supplies a pure value in one layout. */
  provide(ref: Ref, layout: Layout, tile: Tile): void {
    this.tiles.set(`${ref} ${layoutKey(layout)}`, tile);
  }

  tile(ref: Ref, layout: Layout): Tile {
    const { builder } = this;
    const ahead = this.lookahead && ref >= this.lookahead.loop ? this.lookahead : undefined;
    const tiles = ahead?.tiles ?? this.tiles;
    const key = `${ref} ${layoutKey(layout)}`;
    let tile = tiles.get(key);
    if (!tile) {
      const compute = (): Tile => builder.withOrigin(this.program.body[ref].origin, () => this.compute(ref, layout));
      tile = ahead ? compute() : builder.atDepth(this.depths[ref], compute);
      tiles.set(key, tile);
    }
    return tile;
  }

  scalar(ref: Ref): Expr {
    return this.tile(ref, [])[0];
  }

  /** Calls `make` for each register of a layout, with the operands broadcast to it. */
  map<T>(refs: readonly Ref[], layout: Layout, make: (operands: Operands, register: number) => T): T[] {
    const layouts = refs.map((ref) => project(layout, this.program.body[ref].shape));
    const tiles = refs.map((ref, i) => this.tile(ref, layouts[i]));
    return mapRegisters(layout, (position, register) =>
      make((ref) => registerAt(tiles[refs.indexOf(ref)], layouts[refs.indexOf(ref)], position), register),
    );
  }

  /** Runs `build` as if a loop's counter had another value. Only pure values of the loop may be asked for. */
  atCount(loop: Ref, counter: Expr, build: () => void): void {
    this.lookahead = { loop, tiles: new Map([[`${loop} `, [counter]]]) };
    build();
    this.lookahead = undefined;
  }

  offsetOf(buffer: number): Expr {
    const { builder, program } = this;
    return program.checked ? sizeUniform(builder, program.sizes.length + buffer, this.classes) : e.int(0);
  }

  lengthOf(buffer: number): Expr {
    return this.builder.parameter(`length${buffer}`);
  }

  /** The position in the bound buffer that an access goes to. */
  address(buffer: number, index: Expr, mask: Expr): Expr {
    const { builder, program } = this;
    const offset = this.offsetOf(buffer);
    const address = e.add(index, offset);
    const isVector = isVectorAccess(address, mask) && e.isAlignedRamp(index);
    if (index.op === "ramp") this.accesses[isVector ? "aligned" : "unaligned"]++;
    if (!program.checked) return address;
    const check = (x: Expr): Expr => builder.let("checked", boundOperation(x, this.lengthOf(buffer), mask));
    // Four aligned lanes are inside if the last one is.
    return e.add(isVector ? e.ramp(e.and(check(e.lane(index, 3)), ~3)) : check(index), offset);
  }

  nameOf(ref: Ref): string {
    const { name, origin, op, type } = this.program.body[ref];
    return (
      name ??
      (op === "load" ? "loaded" : origin >= 0 && !this.program.checked ? `v${origin}` : type === "bool" ? "mask" : "t")
    );
  }

  compute(ref: Ref, layout: Layout): Tile {
    const { builder } = this;
    const instruction = this.program.body[ref];
    const source = this.defined.get(ref);
    if (source) return this.exchange.convert(source.tile, source.layout, layout, LANE_TYPE_OF[instruction.type]);
    switch (instruction.op) {
      case "arange":
        return mapRegisters(layout, ([register]) => {
          const first = coordinateOf(builder, layout[0], register);
          return layout[0].lanes === 4 ? e.ramp(first) : first;
        });
      case "expand":
        return this.tile(instruction.x, layout.toSpliced(instruction.axis, 1));
      case "transpose": {
        const swapped = layout.toReversed();
        const tile = this.tile(instruction.x, swapped);
        return mapRegisters(layout, (position) => registerAt(tile, swapped, position.toReversed()));
      }
      default:
        return this.map(blockOperands(instruction), layout, (operands) =>
          builder.let(this.nameOf(ref), this.evaluate(instruction, operands)),
        );
    }
  }

  private programId(axis: number): Expr {
    const { builder } = this;
    let id = builder.linearGroup;
    for (let inner = 0; inner < axis; inner++) id = e.div(id, builder.parameter(`grid${inner}`));
    return axis === this.program.gridRank - 1 ? id : e.rem(id, builder.parameter(`grid${axis}`));
  }

  /** Where `inside` is false, nothing is read. */
  evaluate(instruction: BlockInstruction, get: Operands, inside = e.TRUE): Expr {
    const { builder } = this;
    const mask =
      "mask" in instruction && instruction.mask !== undefined ? e.and(inside, get(instruction.mask)) : inside;
    switch (instruction.op) {
      case "constant":
        return constantOf(instruction.type, instruction.value);
      case "scalar": {
        const { slot, type } = instruction;
        return builder.uniform(`scalar${slot}`, { kind: "scalar", slot, type });
      }
      case "size":
        return sizeUniform(builder, instruction.slot, this.classes);
      case "program_id":
        return this.programId(instruction.axis);
      case "num_programs":
        return builder.parameter(`grid${instruction.axis}`);
      case "broadcast":
        return get(instruction.x);
      case "load":
        return loadLanes(
          builder,
          instruction.buffer,
          this.address(instruction.buffer, get(instruction.index), mask),
          mask,
        );
      case "unary":
        return unaryOperation(instruction.fn, get(instruction.x));
      case "binary":
        return binaryOperation(instruction.fn, get(instruction.x), get(instruction.y));
      case "select":
        return e.select(get(instruction.condition), get(instruction.x), get(instruction.y));
      case "cast":
        return castOperation(get(instruction.x), instruction.type);
      case "narrow":
        return narrowOperation(get(instruction.x), instruction.dtype);
      case "random": {
        const [seedLow, seedHigh, offset] = [instruction.seedLow, instruction.seedHigh, instruction.offset].map(get);
        return randomOperation(builder, get(instruction.index), { seedLow, seedHigh, offset });
      }
      case "bound":
        return boundOperation(get(instruction.x), get(instruction.limit), mask);
      default:
        invariant(false, `a ${instruction.op} is used before it has run`);
    }
  }
}
