/** Compiles a segment into a program that later segments with the same calls can reuse. */
import { functionalize } from "../../compiler/functionalize.ts";
import { type HalfCopy, readHalfCopies } from "../../compiler/half-copies.ts";
import type { OutputSpec } from "../../compiler/lower.ts";
import { runPasses, type GraphStage } from "../../compiler/passes.ts";
import { Program } from "../../compiler/program.ts";
import type { CallArtifact, GraphArtifact, NodeArtifact } from "../../core/artifacts.ts";
import { range } from "../../core/layout.ts";
import { printAttributes, printType } from "../../ir/graph.ts";
import { ScalarSlot, TensorSlot } from "../../ops/call.ts";
import type { Runnable } from "../dispatch/program-node.ts";
import { readsHalfCopy } from "../dispatch/half-copies.ts";
import { describeCall, Report } from "../dispatch/report.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { unsavedEagerly } from "./eager-saves.ts";
import type { RecordedCall, Segment } from "./segment.ts";
import { type Symbolization, symbolize } from "./symbols.ts";
import { skeletonOf } from "./trie.ts";

export interface Variant extends Symbolization, Runnable {
  readonly copies: readonly HalfCopy[];
  readonly report: Report;
}

export interface VariantOptions {
  readonly name: string;
  readonly fuse: boolean;
  /** The dimensions of a tensor that are symbolic from the start; null keeps all sizes fixed for good. */
  readonly dynamicDims: ((tensor: Tensor) => readonly number[]) | null;
}

function describeArguments({ signature, scalars }: RecordedCall): string {
  const { record, args } = signature.call;
  const isShown = (arg: unknown): boolean => ![arg].flat().some((entry) => entry instanceof TensorSlot);
  const shown = Object.keys(record.params)
    .map((name, index) => [name, args[index]] as const)
    .filter(([, arg]) => isShown(arg));
  return printAttributes(
    Object.fromEntries(shown.map(([name, arg]) => [name, arg instanceof ScalarSlot ? scalars[arg.index] : arg])),
  );
}

/** The calls as the user made them. It holds no tensor, since it outlives them. */
function capturedGraph(
  segment: Segment,
  calls: readonly CallArtifact[],
  results: readonly number[],
  inputTypes: readonly string[],
): GraphArtifact {
  const nodes = inputTypes.map((type, id): NodeArtifact => ({
    id,
    op: "input",
    detail: `index=${id}`,
    inputs: [],
    types: [type],
    calls: [],
  }));
  const producers = new Map(segment.externals.map(({ id }, index) => [id, index]));
  const sources = (ids: readonly number[]): number[] => [...new Set(ids.map((id) => producers.get(id) ?? 0))];
  segment.calls.forEach((call, index) => {
    const { op, types } = calls[index];
    const id =
      nodes.push({
        id: nodes.length,
        op,
        detail: describeArguments(call),
        inputs: sources(call.inputs),
        types,
        calls: [index],
      }) - 1;
    for (const output of call.outputs) producers.set(output, id);
  });
  results.forEach((result, index) => {
    const { dtype, geometry } = segment.tensors[result];
    const inputs = sources([result]);
    const types = [printType({ dtype, sizes: geometry.sizes })];
    nodes.push({
      id: nodes.length,
      op: "output",
      detail: `index=${index}`,
      inputs,
      types,
      calls: nodes[inputs[0]].calls,
    });
  });
  return { stage: "captured", phase: "forward", nodes };
}

/** `results` lists the tensors to store: those made in the segment, and the externals that it overwrote. */
export function compileVariant(
  segment: Segment,
  results: readonly number[],
  { name, fuse, dynamicDims }: VariantOptions,
): Variant {
  const start = performance.now();
  const { calls, tensors, integers, node } = segment;
  const forced = segment.externals.flatMap(({ id, firstInteger }) =>
    (dynamicDims?.(tensors[id]) ?? []).map((dim) => firstInteger + dim),
  );
  const positions = calls.map(({ signature, firstInteger }) =>
    range(skeletonOf(signature).integers.length, firstInteger),
  );
  const symbols = symbolize(
    integers,
    dynamicDims ? (node.examples ?? []) : [],
    new Set(forced),
    new Set(positions.flat()),
  );
  const externals = segment.externals.map(({ id, firstInteger }) => ({
    id,
    dtype: tensors[id].dtype,
    sizes: symbols.sizes.slice(firstInteger, firstInteger + tensors[id].ndim),
  }));
  const sizeArguments = positions.map((list) => list.map((position) => symbols.sizes[position]));
  const functional = functionalize({ calls, externals, sizeArguments, results });
  const isFree = fuse && calls.every(({ signature }) => !signature.call.settings.attention);
  const earlier: GraphStage[] = [{ stage: "functionalized", phase: "forward", graph: functional }];
  if (isFree) earlier.push(...runPasses("patterns", functional, "forward", { mode: "compiled" }));
  // With symbolic sizes there is no joined step that would write the copies.
  const readsCopies = fuse && !symbols.scope && calls.some(({ gradient }) => gradient);
  const isWeight = segment.inputs.map((x) => readsCopies && readsHalfCopy(x) && !segment.overwritten.has(x.storage));
  const { graph, copies } = readHalfCopies(earlier[earlier.length - 1].graph, isWeight);
  if (copies.length > 0) earlier.push({ stage: "half copies read", phase: "forward", graph });

  const specs = new Map<number, OutputSpec>(externals.map(({ id }, input) => [id, { kind: "write", input }]));
  for (const { signature, outputs } of calls) {
    signature.outputs.forEach(
      (type, index) => type.kind === "fresh" && specs.set(outputs[index], { kind: "fresh", order: type.order }),
    );
  }
  const outputs = results.map((id) => specs.get(id) as OutputSpec);
  const program = new Program(graph, outputs, {
    mode: "compiled",
    phase: "forward",
    scope: symbols.scope,
    fuse,
    earlier,
  });
  const gradient = program.gradient(graph.inputs.map((_, input) => segment.externals[input]?.requiresGrad ?? false));
  // Every pass that can record a guard runs now, before the variant is matched against other sizes.
  void (gradient?.halves.forward ?? program).history;

  const artifacts = calls.map(({ signature, origin }) => describeCall(signature, origin));
  const captured = capturedGraph(segment, artifacts, results, externals.map(printType));
  (node.examples ??= []).push(integers);
  return {
    ...symbols,
    program,
    gradient,
    copies,
    mayBeWritten: gradient ? unsavedEagerly(segment, results) : undefined,
    report: new Report(name, artifacts, { graph: captured, milliseconds: performance.now() - start }),
  };
}
