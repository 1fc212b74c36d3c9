import type { DeviceName } from "../../core/settings.ts";
import { type ExportedProgram, PROGRAM } from "../graph/exported-program.ts";
import type { Graph } from "../graph/graph.ts";
import { onDevice } from "../graph/rewriter.ts";
import { Module } from "../nn/module.ts";

const DEVICE = Symbol("device");

/** A traced graph as a module. Its tensors are buffers, under the paths that they had in the model. */
export class GraphModule<A extends unknown[], R> extends Module {
  /** @internal */
  [PROGRAM]: ExportedProgram<A, R>;
  /** @internal Where the graph makes its new tensors. */
  [DEVICE]: DeviceName | undefined;

  /** @internal */
  constructor(program: ExportedProgram<A, R>) {
    super();
    this[PROGRAM] = program;
    this[DEVICE] = Object.values(program.state_dict)[0]?.device;
    for (const [path, tensor] of Object.entries(program.state_dict)) {
      const names = path.split(".");
      const holder = names.slice(0, -1).reduce<Module>((parent, name) => {
        const child = parent.named_children().find(([key]) => key === name)?.[1];
        return child ?? parent.add_module(name, new Module());
      }, this);
      holder.register_buffer(names[names.length - 1], tensor);
    }
    this.eval();
  }

  /** The program, after any move of the buffers to another device. */
  protected currentProgram(): ExportedProgram<A, R> {
    const program = this[PROGRAM];
    const device = program.graph.nodes.find((node) => node.op === "get_attr")?.tensor.device;
    if (!device || device === this[DEVICE]) return program;
    this[DEVICE] = device;
    return (this[PROGRAM] = program.with_graph(onDevice(program.graph, device)));
  }

  get graph(): Graph {
    return this[PROGRAM].graph;
  }

  /** The graph as TypeScript. */
  get code(): string {
    return this[PROGRAM].code;
  }

  override forward(...args: A): R {
    return this.currentProgram()(...args);
  }

  override toString(): string {
    return `${this.constructor.name}(\n  ${this.code.replaceAll("\n", "\n  ")}\n)`;
  }
}
