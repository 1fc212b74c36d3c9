/** The graphs of one compiled function, and the account of why each was compiled. */
import type { NoticeArtifact, Origin } from "../core/artifacts.ts";
import { memoize } from "../core/cache.ts";
import { BrazierError } from "../core/errors.ts";
import { currentOrigin, emit } from "../core/events.ts";
import { type Invocation, prepare } from "../tensor/executor.ts";
import { explainRecompile, type Precedent, precedentOf } from "./recompiles.ts";
import { type Segment, TrieNode } from "./segment.ts";
import { match } from "./symbols.ts";
import { compileVariant, type Variant, type VariantOptions } from "./variant.ts";

/** Past these, the function runs eagerly: the compiles of one of its segments, and of all of them. */
export const compileLimits = { recompile_limit: 8, accumulated_recompile_limit: 256 };

export interface CacheOptions extends VariantOptions {
  /** Runs the recorded calls one by one, and compiles nothing. */
  readonly replays: boolean;
}

export class GraphCache {
  readonly root = new TrieNode();
  readonly notices: NoticeArtifact[] = [];
  /** Set once it has compiled too often. */
  exhausted = false;
  compiles = 0;
  /** For the first segment of a call, the second and so on: its latest compile, and how many there were. */
  private readonly precedents = new Map<number, Precedent & { readonly count: number }>();
  private readonly failed = new WeakSet<TrieNode>();
  private readonly told = new Set<string>();

  constructor(private readonly options: CacheOptions) {}

  get name(): string {
    return this.options.name;
  }

  notify(kind: NoticeArtifact["kind"], reason: string, origin: Origin = currentOrigin()): void {
    const key = `${kind} ${origin.site} ${reason}`;
    if (this.told.has(key)) return;
    this.told.add(key);
    const notice = { kind, name: this.name, reason, origin };
    this.notices.push(notice);
    emit({ type: "notice", notice });
  }

  /** Undefined if the segment has to run call by call. */
  find(
    segment: Segment,
    results: readonly number[],
    ordinal: number,
  ): { variant: Variant; invocation: Invocation } | undefined {
    const { node, device, scalars, integers } = segment;
    if (this.options.replays || this.failed.has(node)) return undefined;
    const invoke = ({ report }: Variant, symbols: readonly number[]): Invocation => ({
      device,
      scalars,
      symbols,
      report,
    });
    const variants = memoize((node.variants ??= new Map()), results.join(), (): Variant[] => []);
    for (const variant of variants) {
      const symbols = match(variant, integers);
      if (Array.isArray(symbols)) return { variant, invocation: invoke(variant, symbols) };
    }
    try {
      const variant = compileVariant(segment, results, this.options);
      const invocation = invoke(
        variant,
        variant.sources.map((position) => integers[position]),
      );
      prepare(
        variant.gradient?.halves.forward ?? variant.program,
        segment.externals.map(({ id }) => segment.tensors[id]),
        invocation,
      );
      this.account(segment, ordinal, variants.at(-1));
      variants.push(variant);
      return { variant, invocation };
    } catch (error) {
      if (error instanceof BrazierError && error.name === "OutOfMemoryError") throw error;
      this.failed.add(node);
      this.notify("fallback", `the compiler failed: ${error instanceof Error ? error.message : String(error)}`);
      return undefined;
    }
  }

  private account(segment: Segment, ordinal: number, rejected: Variant | undefined): void {
    const earlier = this.precedents.get(ordinal);
    const count = (earlier?.count ?? 0) + 1;
    this.precedents.set(ordinal, { ...precedentOf(segment), count });
    this.compiles++;
    const cause = earlier && explainRecompile(segment, earlier, rejected);
    if (cause) this.notify("recompile", cause.reason, cause.origin);
    if (count <= compileLimits.recompile_limit && this.compiles < compileLimits.accumulated_recompile_limit) return;
    this.exhausted = true;
    this.notify(
      "fallback",
      `it runs eagerly from now on, after ${this.compiles} compiles${cause ? `; the last because ${cause.reason}` : ""}`,
      cause?.origin,
    );
  }
}
