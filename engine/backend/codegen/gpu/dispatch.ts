import { DeviceError, invariant } from "../../../core/errors.ts";
import type { Listing } from "../../../ir/kernel.ts";
import type { ThreadProgram, Uniform } from "../../../ir/thread.ts";
import { verifyThreadProgram } from "../../../ir/thread-verifier.ts";
import type { Dispatch, ScalarWord, Shader } from "../../runtime/webgpu/shader.ts";
import { printWgsl } from "./wgsl.ts";

/** A thread program in the form that the runtime takes. It serves all sizes of its class, so cache it. */
export interface CompiledShader {
  readonly shader: Shader;
  readonly uniforms: readonly Uniform[];
  readonly scalars: readonly ScalarWord[];
  readonly listing: Listing;
}

export function compileShader(label: string, program: ThreadProgram): CompiledShader {
  verifyThreadProgram(program);
  const { code, lineInstructions, reportsErrors } = printWgsl(program);
  const { uniforms } = program;
  const bindings = program.buffers.map(({ writable }) => (writable ? "read_write" : "read"));
  return {
    shader: { label, code, bindings, uniformWords: uniforms.length, reportsErrors },
    uniforms,
    scalars: uniforms.flatMap(({ source }, word) =>
      source.kind === "scalar" ? [{ word, slot: source.slot, type: source.type }] : [],
    ),
    listing: { language: "wgsl", title: label, text: code, lineInstructions },
  };
}

export interface DispatchPlan {
  readonly sizes: readonly number[];
  readonly workgroups: readonly [number, number, number];
  /** The values of the builder's `parameter`s. */
  readonly parameters?: Readonly<Record<string, number>>;
  /** For each binding, a position in the kernel's buffers followed by the temporaries. By default, its own. */
  readonly buffers?: readonly number[];
}

export function dispatchOf({ shader, uniforms, scalars }: CompiledShader, plan: DispatchPlan): Dispatch {
  const words = uniforms.map(({ source }) => {
    if (source.kind !== "parameter") return source.kind === "size" ? plan.sizes[source.slot] : 0;
    const value = plan.parameters?.[source.name];
    invariant(value !== undefined, `the dispatch gives no parameter ${source.name}`);
    return value;
  });
  const buffers = plan.buffers ?? shader.bindings.map((_, position) => position);
  return { shader, buffers, words, scalars, workgroups: plan.workgroups };
}

/** A grid of at least `count` workgroups, for `ThreadBuilder.linearGroup`. */
export function foldGrid(count: number, maxPerAxis: number): [number, number, number] {
  const rows = Math.max(1, Math.ceil(count / maxPerAxis));
  if (rows > maxPerAxis) throw new DeviceError(`${count} workgroups are past maxComputeWorkgroupsPerDimension squared`);
  return [Math.ceil(count / rows), rows, 1];
}
