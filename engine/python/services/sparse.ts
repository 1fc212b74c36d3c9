/** Sparse tensors, whose members are no operators. */
import type { Tensor } from "../../host/index.ts";
import { sparse, sparse_coo_tensor, sparse_csr_tensor } from "../../torch/sparse/index.ts";
import { Owned } from "../bridge/values.ts";
import { fromLibrary, type Services, waitOn, type Work } from "../bridge/work.ts";

const FUNCTIONS: Readonly<Record<string, unknown>> = { mm: sparse.mm, sparse_coo_tensor, sparse_csr_tensor };

function call(name: string, args: unknown[]): unknown {
  if (!name.startsWith(".")) return Reflect.apply(FUNCTIONS[name] as () => unknown, undefined, args);
  const [self, ...rest] = args;
  const member: unknown = Reflect.get(self as Tensor, name.slice(1));
  return typeof member === "function" ? Reflect.apply(member, self, rest) : member;
}

export const sparseServices = {
  *sparse(name: string, args: unknown[]): Work<Owned> {
    // These wait for a read, and make their result after it.
    if (!/^\.(coalesce|to_sparse)/.test(name)) return fromLibrary(() => call(name, args));
    const result = yield* waitOn(call(name, args));
    return args.includes(result) ? fromLibrary(() => result) : new Owned(result);
  },
} satisfies Services;
