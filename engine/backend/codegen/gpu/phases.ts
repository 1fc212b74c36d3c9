/**
 * Threads that meet at one int64 cannot settle both of its words at once. A shader with such stores runs two or three
 * times, with the uniform `phase` counting down to 0. Only that last run has any other effect.
 */
import { DeviceError } from "../../../core/errors.ts";
import {
  type Expr,
  type Statement,
  type ThreadBuffer,
  type ThreadProgram,
  expressionsOf,
  visitExpressions,
  visitStatements,
} from "../../../ir/thread.ts";
import * as e from "../../../ir/thread-expressions.ts";
import type { Shader } from "../../runtime/webgpu/shader.ts";

type Store = Statement & { op: "store" };

export interface Phases {
  readonly count: number;
  /** The buffers that are multiplied into. For each, a scratch buffer of twice its size follows the program's own. */
  readonly ledgers: readonly number[];
  /** The buffers that are both loaded and stored to. The early runs work on copies of them. */
  readonly copied: readonly number[];
}

export const ledgerName = ({ name }: ThreadBuffer): string => `${name}_ledger`;

const PHASE: Expr = { op: "name", type: "i32", name: "uniforms.phase" };

function accessesOf({ body }: ThreadProgram): { stores: Store[]; loaded: Set<number> } {
  const [stores, loaded] = [new Array<Store>(), new Set<number>()];
  visitStatements(body, (statement) => {
    if (statement.op === "store") stores.push(statement);
    for (const root of expressionsOf(statement)) {
      visitExpressions(root, (expr) => (expr.op === "load" || expr.op === "atomic") && loaded.add(expr.buffer));
    }
  });
  return { stores, loaded };
}

function mapStores(body: readonly Statement[], map: (store: Store) => Statement): Statement[] {
  return body.map((statement) => {
    if (statement.op === "store") return map(statement);
    if (statement.op === "for") return { ...statement, body: mapStores(statement.body, map) };
    if (statement.op !== "if") return statement;
    return { ...statement, body: mapStores(statement.body, map), otherwise: mapStores(statement.otherwise, map) };
  });
}

/** Gives a program that needs no phases back as it is. */
export function inPhases(label: string, program: ThreadProgram): { program: ThreadProgram; phases?: Phases } {
  const { buffers } = program;
  if (!buffers.some(({ dtype, writable }) => writable && dtype === "int64")) return { program };
  const { stores, loaded } = accessesOf(program);
  const only = (buffer: number, test: (store: Store) => unknown): boolean =>
    !loaded.has(buffer) && stores.every((store) => store.buffer !== buffer || test(store));
  const isPhased = ({ buffer, combiner }: Store): boolean =>
    buffers[buffer].dtype === "int64" &&
    (combiner ? combiner !== "sum" : only(buffer, (other) => other.contended && !other.combiner));
  const phased = new Set(stores.filter(isPhased));
  if (phased.size === 0) return { program };
  if ([...phased].some(({ buffer, combiner }) => combiner && !only(buffer, (other) => other.combiner))) {
    throw new DeviceError(
      `The kernel ${label} loads or stores an int64 tensor that it gives to atomic_min, atomic_max or atomic_mul, ` +
        "which a GPU cannot do. Fill the tensor before the launch, and to read it, pass it as a second parameter too",
    );
  }

  const buffersOf = (some: readonly Store[]): number[] => [...new Set(some.map(({ buffer }) => buffer))];
  const ledgers = buffersOf([...phased].filter(({ combiner }) => combiner === "prod"));
  const copied = buffersOf(stores.filter(({ buffer }) => loaded.has(buffer)));
  const body = mapStores(program.body, (store) => {
    if (phased.has(store)) return { ...store, phased: true };
    if (copied.includes(store.buffer)) return store;
    return { op: "if", condition: e.eq(PHASE, 0), body: [store], otherwise: [], origin: store.origin };
  });
  const scratch = ledgers.map((buffer) => ({ ...buffers[buffer], name: ledgerName(buffers[buffer]) }));
  const phase = { name: "phase", type: "i32", source: { kind: "parameter", name: "phase" } } as const;
  return {
    program: { ...program, body, buffers: [...buffers, ...scratch], uniforms: [...program.uniforms, phase] },
    phases: { count: ledgers.length > 0 ? 3 : 2, ledgers, copied },
  };
}

/** Copies as much of a buffer as another holds, with any number of workgroups. */
export const COPY: Shader = {
  label: "copy",
  bindings: ["read", "read_write"],
  uniformWords: 0,
  reportsErrors: false,
  code: /* wgsl */ `@group(0) @binding(0) var<storage, read> original: array<u32>;
@group(0) @binding(1) var<storage, read_write> duplicate: array<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
  let length = min(arrayLength(&original), arrayLength(&duplicate));
  for (var i = id.x; i < length; i += 64u * groups.x) { duplicate[i] = original[i]; }
}`,
};
