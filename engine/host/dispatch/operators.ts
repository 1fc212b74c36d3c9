/** The functions, methods and in-place forms that follow from the operator records. */
import { memoize } from "../../core/cache.ts";
import { check } from "../../core/errors.ts";
import type { OperatorRecord } from "../../ops/define.ts";
import { allOperators } from "../../ops/index.ts";
import type { Form } from "../tensor/call.ts";
import { formOf } from "./bind.ts";

export interface OperatorTable {
  /** By path, such as `nn.functional.gelu`. */
  readonly functions: ReadonlyMap<string, readonly Form[]>;
  readonly methods: ReadonlyMap<string, readonly Form[]>;
  /** Every path, the internal ones included. */
  readonly all: ReadonlyMap<string, readonly Form[]>;
}

function hasReceiver(record: OperatorRecord): boolean {
  const receiver = record.self ? record.params[record.self] : Object.values(record.params)[0];
  return receiver?.kind === "tensor" || receiver?.kind === "operand";
}

let table: (OperatorTable & { readonly size: number }) | undefined;

/** Made again if a later layer has defined more operators. */
export function operatorTable(): OperatorTable {
  const records = allOperators();
  if (table?.size === records.length) return table;
  const [functions, methods, all] = [0, 1, 2].map(() => new Map<string, Form[]>());
  const add = (map: Map<string, Form[]>, path: string, form: Form): unknown =>
    memoize(map, path, (): Form[] => []).push(form);
  for (const record of records) {
    const { only } = record;
    for (const path of [record.name, ...(record.aliases ?? [])]) {
      const isMethod = only !== "function" && only !== "internal" && !path.includes(".") && hasReceiver(record);
      for (const inplace of record.inplace ? [false, true] : [false]) {
        const name = inplace ? `${path}_` : path;
        const form = formOf(record, { inplace });
        add(all, name, form);
        // As in PyTorch, the in-place form of a method is only a method.
        if (only !== "method" && only !== "internal" && !(isMethod && name.endsWith("_"))) add(functions, name, form);
        if (isMethod) add(methods, name, record.self ? formOf(record, { method: true, inplace }) : form);
      }
    }
  }
  table = { functions, methods, all, size: records.length };
  return table;
}

/** The overloads of the operator at a path, such as `nn.functional.gelu` or `add_`. */
export function operatorNamed(path: string): readonly Form[] {
  const forms = operatorTable().all.get(path);
  check(forms, () => `there is no operator named ${path}`);
  return forms;
}
