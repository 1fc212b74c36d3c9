/** Hands a captured graph to a user's function, and runs what that returns. */
import { check } from "../../core/errors.ts";
import {
  adoptResult,
  aliasOf,
  default_generator,
  gradientEdge,
  type ScalarValue,
  type Segment,
  type SegmentRunner,
  setHistory,
} from "../../host/index.ts";
import { callNodes, type Graph, nameMaker, NodeValue, type PlaceholderNode } from "../graph/graph.ts";
import { interpret } from "../graph/interpret.ts";
import { printCode } from "../graph/print-graph.ts";
import { withModes } from "../tensor/blocks.ts";
import { describeValue, Tensor } from "../tensor/index.ts";

export type GraphRunner = (...inputs: Tensor[]) => readonly Tensor[];

/** A graph whose placeholders are all the tensors that it uses, parameters included. Its nodes may be edited. */
export interface GraphModule {
  readonly graph: Graph;
  /** The graph as TypeScript. */
  readonly code: string;
  /** Runs the graph eagerly, as it is at the time. */
  readonly forward: GraphRunner;
}

/** Called once for each graph and set of shapes. It returns the function to run in the graph's place. */
export type CustomBackend = (module: GraphModule, example_inputs: readonly Tensor[]) => GraphRunner;

/** The body may dispose of a tensor once it has used it. The segment keeps its elements. */
function revive(tensor: Tensor): Tensor {
  const [alias, edge] = [aliasOf(tensor), gradientEdge(tensor)];
  if (edge) setHistory(alias, edge);
  return alias;
}

export function compileWith(backend: CustomBackend, example: Segment, results: readonly number[]): SegmentRunner {
  const name = nameMaker();
  const placeholders = example.inputs.map(({ dtype, shape }): PlaceholderNode => ({
    op: "placeholder",
    name: name("arg"),
    types: [{ dtype, sizes: shape }],
  }));
  const values = new Map(example.externals.map(({ id }, index) => [id, new NodeValue(placeholders[index])]));
  const calls = callNodes(example, { name, values, sizes: example.integers, grad: true });
  const made = results.filter((id) => example.made.has(example.tensors[id].storage));
  const graph: Graph = { nodes: [...placeholders, ...calls], output: made.map((id) => values.get(id)) };
  let scalars: readonly ScalarValue[] = example.scalars;
  const module: GraphModule = {
    graph,
    get code() {
      return printCode(graph);
    },
    forward: (...inputs) => interpret(graph, { inputs, scalars }) as Tensor[],
  };
  // A back end may try the graph on its examples, which must not write to the real inputs.
  const examples = example.inputs.map((input) =>
    example.overwritten.has(input.storage) ? aliasOf(input).clone() : aliasOf(input),
  );
  const after = default_generator.get_state();
  const run = backend(module, examples);
  default_generator.set_state(after);
  check(typeof run === "function", () => `a back end must return a function, but returned ${describeValue(run)}`);

  return (segment) => {
    scalars = segment.scalars;
    // Recording has drawn this segment's random streams already; running draws the same ones again.
    const after = default_generator.get_state();
    default_generator.set_state(segment.randomState);
    const [given, restoreVersions] = [segment.inputs, segment.noteVersions()];
    const inputs = given.map((input) => (input.disposed ? revive(input) : input));
    try {
      const outputs = withModes({ grad: true, settings: {} }, () => run(...inputs));
      made.forEach((id, index) => {
        const [target, output] = [segment.tensors[id], outputs?.[index]];
        check(
          output instanceof Tensor &&
            output.dtype === target.dtype &&
            output.device === target.device &&
            output.shape.join() === target.shape.join(),
          () =>
            `output ${index} of the back end must be ${describeValue(target)} on ${target.device}, but is ${describeValue(output)}`,
        );
        adoptResult(target, output);
      });
    } finally {
      restoreVersions();
      default_generator.set_state(after);
      inputs.forEach((input, index) => input !== given[index] && input.dispose());
    }
  };
}
