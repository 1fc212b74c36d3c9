import * as tl from "../../engine/backend/lang/index.ts";
import { blockCase, defineKernel } from "./block-cases.ts";
import type { KernelCase } from "./builder.ts";

const [pointer, int32, constexpr] = [tl.pointer, tl.int32, tl.constexpr] as const;
const FORMS = ["plain", "added", "transposed", "computed"] as const;

/** Rows wrap around, columns are masked, and the pointers move on in each iteration. */
const product = defineKernel(
  "half_product",
  {
    a: pointer,
    b: pointer,
    out: pointer,
    m: int32,
    n: int32,
    k: int32,
    M: constexpr,
    N: constexpr,
    K: constexpr,
    FORM: constexpr,
  },
  ({ a, b, out, m, n, k, M, N, K, FORM }) => {
    const form = FORMS[FORM];
    const rows = tl.program_id(0).mul(M).add(tl.arange(0, M)).unsqueeze(1);
    const [columns, depths] = [tl.program_id(1).mul(N).add(tl.arange(0, N)), tl.arange(0, K)];
    const lefts = tl.variable(rows.rem(m).mul(k).add(depths));
    const sums = tl.variable(tl.full([M, N], form === "added" ? 2 : 0, tl.float32));
    for (const first of tl.range(0, k, K)) {
      const [along, rest] = [first.add(depths), k.sub(first)];
      const loaded = tl.load(a.add(lefts.get()), { mask: depths.lt(rest) });
      const left = form === "computed" ? loaded.mul(3).to(tl.float16) : loaded;
      const right =
        form === "transposed"
          ? tl.trans(
              tl.load(b.add(columns.unsqueeze(1).mul(k).add(along)), {
                mask: columns.unsqueeze(1).lt(n).and(along.lt(k)),
              }),
            )
          : tl.load(b.add(along.unsqueeze(1).mul(n).add(columns.rem(n))), { mask: along.unsqueeze(1).lt(k) });
      sums.set(form === "added" ? sums.add(tl.dot(left, right)) : tl.dot(left, right, sums.get()));
      lefts.set(lefts.add(K));
    }
    tl.store(out.add(rows.mul(n).add(columns)), sums, { mask: rows.lt(m).and(columns.lt(n)) });
  },
);

export interface ProductLoopCase {
  readonly testCase: KernelCase;
  /** How many of the operands can be copied eight elements at a time. */
  readonly words: number;
}

/** Loops over float16 products, which run on subgroup matrices where there are any. `scale` enlarges their blocks. */
export function productLoopCases(scale: number): ProductLoopCase[] {
  const make = (
    form: (typeof FORMS)[number],
    [m, n, k]: number[],
    block: number[],
    words: number,
    offset = 0,
  ): ProductLoopCase => {
    const [M, N, K] = [scale * block[0], scale * block[1], block[2]];
    const tensors = {
      a: { count: m * k, dtype: "float16", offset },
      b: { count: k * n, dtype: "float16" },
      out: { count: m * n },
    } as const;
    const args = { ...tensors, m, n, k, M, N, K, FORM: FORMS.indexOf(form) };
    return { testCase: blockCase(product, { grid: [tl.cdiv(m, M), tl.cdiv(n, N)], args, atol: 1e-3 }), words };
  };
  return [
    make("plain", [37, 40, 104], [16, 32, 8], 2),
    make("added", [20, 24, 200], [16, 16, 128], 2),
    make("transposed", [37, 41, 72], [8, 16, 32], 2),
    make("computed", [40, 48, 72], [32, 8, 16], 1),
    make("plain", [24, 24, 64], [16, 16, 64], 1, 4),
    make("transposed", [19, 21, 151], [16, 16, 128], 0),
    make("plain", [19, 20, 36], [16, 16, 16], 0),
  ];
}
