import { DeviceError, invariant } from "../../../core/errors.ts";
import type { Listing } from "../../../ir/kernel.ts";
import type { ThreadProgram, Uniform } from "../../../ir/thread.ts";
import { verifyThreadProgram } from "../../../ir/thread-verifier.ts";
import type { Dispatch, ScalarWord, Shader, Temporary } from "../../runtime/webgpu/shader.ts";
import { COPY, type Phases, inPhases } from "./phases.ts";
import { printWgsl } from "./wgsl.ts";

/** A thread program in the form that the runtime takes. It serves all sizes of its class, so cache it. */
export interface CompiledShader {
  readonly shader: Shader;
  readonly uniforms: readonly Uniform[];
  readonly scalars: readonly ScalarWord[];
  readonly phases?: Phases;
  readonly listing: Listing;
}

export function compileShader(label: string, source: ThreadProgram): CompiledShader {
  const { program, phases } = inPhases(label, source);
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
    phases,
    listing: { language: "wgsl", title: label, text: code, lineInstructions },
  };
}

export interface DispatchPlan {
  readonly sizes: readonly number[];
  readonly workgroups: readonly [number, number, number];
  /** The values of the builder's `parameter`s. */
  readonly parameters?: Readonly<Record<string, number>>;
  /** For each binding, a position in the kernel's buffers followed by the temporaries. */
  readonly buffers: readonly number[];
  /** Adds a temporary to the recipe, and gives its position. */
  temporary(size: Temporary): number;
}

function dispatchOf({ shader, uniforms, scalars }: CompiledShader, plan: DispatchPlan): Dispatch {
  const words = uniforms.map(({ source }) => {
    if (source.kind !== "parameter") return source.kind === "size" ? plan.sizes[source.slot] : 0;
    const value = plan.parameters?.[source.name];
    invariant(value !== undefined, `the dispatch gives no parameter ${source.name}`);
    return value;
  });
  return { shader, buffers: plan.buffers, words, scalars, workgroups: plan.workgroups };
}

const COPY_WORKGROUPS = [512, 1, 1] as const;

/** One dispatch, unless the shader runs in phases. */
export function dispatchesOf(compiled: CompiledShader, plan: DispatchPlan): Dispatch[] {
  if (!compiled.phases) return [dispatchOf(compiled, plan)];
  const { count, ledgers, copied } = compiled.phases;
  const like = (binding: number, times: number): number => plan.temporary({ like: plan.buffers[binding], times });
  const real = [...plan.buffers, ...ledgers.map((binding) => like(binding, 2))];
  const early = real.map((position, binding) => (copied.includes(binding) ? like(binding, 1) : position));
  const copies = copied.map((binding): Dispatch => {
    const buffers = [real[binding], early[binding]];
    return { shader: COPY, buffers, words: [], scalars: [], workgroups: COPY_WORKGROUPS };
  });
  const run = (phase: number, buffers: readonly number[]): Dispatch =>
    dispatchOf(compiled, { ...plan, buffers, parameters: { ...plan.parameters, phase } });
  const rehearsals = Array.from({ length: count - 1 }, (_, i) => [...copies, run(count - 1 - i, early)]);
  return [...rehearsals.flat(), run(0, real)];
}

/** A grid of at least `count` workgroups, for `ThreadBuilder.linearGroup`. */
export function foldGrid(count: number, maxPerAxis: number): [number, number, number] {
  const rows = Math.max(1, Math.ceil(count / maxPerAxis));
  if (rows > maxPerAxis) throw new DeviceError(`${count} workgroups are past maxComputeWorkgroupsPerDimension squared`);
  return [Math.ceil(count / rows), rows, 1];
}
