/** Where a step's time goes, and what in it can be mended. All of it comes from one profile and one timing. */
import type { CallArtifact, Ceilings, NoticeArtifact, Stall } from "../../engine/protocol/index.ts";
import { HEAVY_OPERATORS, type KernelEntry, usageOf, workOf } from "../analysis/catalog.ts";
import { groupBy, sum, unique } from "../analysis/collections.ts";
import { attainment } from "../analysis/roofline.ts";
import { IDLE, splitStep, type StepTimes, timesInStep } from "../analysis/time-split.ts";
import { formatNumber, formatShare, plural } from "../ui/format.ts";
import type { Finding, Ladder } from "./ladder.ts";

export interface Evidence extends StepTimes {
  /** Of a step with no profile. */
  readonly stalls: readonly Stall[];
  readonly notices: readonly NoticeArtifact[];
  readonly ceilings: Ceilings | undefined;
}

type Clue = Omit<Finding, "site"> & { readonly site: number };

const MAX_FINDINGS = 6;
/** Less of a step than this is not worth a change. */
const LEAST_SHARE = 0.02;
/** A kernel with little to do is far from any ceiling, and that is no fault of its own. */
const SLOW_KERNEL = { ofStep: 0.15, ofCeiling: 0.1, bytes: 2 ** 20, flops: 2e7 };
/** A narrower product, such as a classifier's last, has little to gain. */
const LEAST_WIDTH = 32;

function kernelTimes(evidence: Evidence): [KernelEntry, number][] {
  return timesInStep(evidence).flatMap(([id, milliseconds]): [KernelEntry, number][] => {
    const entry = evidence.catalog.kernels.get(id);
    return entry ? [[entry, milliseconds]] : [];
  });
}

const waitOf = (stalls: readonly Stall[]): number =>
  sum(stalls.map(({ kind, milliseconds }) => (kind === "read" ? milliseconds : 0)));

export const partsOf = (evidence: Evidence): Ladder["parts"] => splitStep(evidence, waitOf(evidence.stalls));

const often = (count: number): string => (Math.round(count) <= 1 ? "once" : `${Math.round(count)} times`);

function stallClues(evidence: Evidence): Clue[] {
  const { stalls, notices } = evidence;
  const idle = partsOf(evidence).find(({ name }) => name === IDLE)?.milliseconds ?? 0;
  const regular = stalls.filter(({ count }) => count >= 0.5);
  return regular.flatMap(({ kind, site, count, milliseconds }): Clue[] => {
    const here = regular.filter((stall) => stall.site === site);
    if (kind === "read") {
      const text = `The host waits for a value from the GPU ${often(count)} a step, and queues nothing meanwhile. Read it every so many steps, or add it up on the device.`;
      return here.length > 1 ? [] : [{ kind, site, milliseconds: idle * (milliseconds / waitOf(stalls)), text }];
    }
    const reason = notices.find((notice) => notice.kind === "graph-break" && notice.origin.site === site)?.reason;
    const text = `The compiled graph ends here ${often(count)} a step${reason ? `: ${reason}` : ""}. The step waits while that part is launched, and nothing fuses across it.`;
    return [{ kind, site, milliseconds: sum(here.map((stall) => stall.milliseconds)), text }];
  });
}

/** One recompile is how a size becomes a symbol. More are a fault. */
function recompileClues({ notices, catalog }: Evidence): Clue[] {
  const recompiles = notices.filter(({ kind }) => kind === "recompile");
  return [...groupBy(recompiles, ({ name }) => name)].flatMap(([name, group]): Clue[] => {
    const graphs = [...catalog.programs.values()].filter(
      (program) => program.mode === "compiled" && program.name === name,
    );
    const milliseconds = sum(graphs.slice(-group.length).map((program) => program.compileMilliseconds));
    const { origin, reason } = group[group.length - 1];
    const text = `It was compiled again ${plural(group.length, "time")} in the first steps, lastly because ${reason}.`;
    return group.length > 1 ? [{ kind: "recompile", site: origin.site, milliseconds, text }] : [];
  });
}

const shapeOf = (call: CallArtifact): string => call.types[0]?.replace(/^\w+/, "") ?? "";
const isProduct = ({ op }: CallArtifact): boolean => /^(matmul|bmm|baddbmm|einsum)$/.test(op);

/** A softmax between two products, over the first one's result. A compiled graph turns that into SDPA by itself. */
function attentionClues(evidence: Evidence): Clue[] {
  const { profile, catalog } = evidence;
  const order = unique(profile.timings.map(({ kernel }) => catalog.kernels.get(kernel)))
    .filter((entry) => entry?.program.mode === "eager" && entry.kernel.phase === "forward")
    .flatMap((entry) => entry?.program.calls ?? []);
  const found = new Map<number, Set<number>>();
  for (const [at, call] of order.entries()) {
    if (call.op !== "softmax" || shapeOf(call).split(",").length < 3) continue;
    const first = order.findLastIndex((other, index) => index < at && HEAVY_OPERATORS.test(other.op));
    const last = order.findIndex((other, index) => index > at && HEAVY_OPERATORS.test(other.op));
    if (first < 0 || last < 0 || !isProduct(order[first]) || !isProduct(order[last])) continue;
    if (shapeOf(order[first]) !== shapeOf(call)) continue;
    found.set(call.origin.site, new Set(order.slice(first, last + 1).map(({ origin }) => origin.site)));
  }
  return [...found].map(([site, sites]) => {
    const own = kernelTimes(evidence).filter(([entry]) => entry.sites.some((each) => sites.has(each)));
    const text =
      "These lines write every score to memory. F.scaled_dot_product_attention does them in one kernel, as does compiling.";
    return { kind: "attention", site, milliseconds: sum(own.map(([, time]) => time)), text };
  });
}

function ceilingClues(evidence: Evidence): Clue[] {
  const usage = usageOf(evidence.profile);
  return kernelTimes(evidence).flatMap(([{ kernel, sites }, milliseconds]): Clue[] => {
    const used = usage.get(kernel.id);
    const reached = attainment(kernel, used, evidence.ceilings);
    if (!used || !reached || reached.share >= SLOW_KERNEL.ofCeiling || sites.length === 0) return [];
    const { bytes, flops } = workOf(kernel, used);
    const isLarge = bytes >= SLOW_KERNEL.bytes || flops >= SLOW_KERNEL.flops;
    if (!isLarge || milliseconds < SLOW_KERNEL.ofStep * evidence.milliseconds) return [];
    const text = `${kernel.name}${kernel.phase === "backward" ? ", in the backward pass," : ""} reaches ${formatShare(reached.share)} of this device's ${reached.bound} ceiling.`;
    return [{ kind: "ceiling", site: sites[0], milliseconds, text }];
  });
}

function widthClues(evidence: Evidence): Clue[] {
  const odd = kernelTimes(evidence).flatMap(([{ kernel, program }, milliseconds]) => {
    const call = kernel.calls.map((index) => program.calls[index]).find((each) => /^(linear|addmm|mm)$/.test(each?.op));
    const width = Number(/(\d+)\]$/.exec(call?.types[0] ?? "")?.[1]);
    // The CPU loads four numbers from any address.
    const counts =
      call && kernel.device !== "cpu" && kernel.kind.startsWith("matmul") && width >= LEAST_WIDTH && width % 4 !== 0;
    return counts ? [{ site: call.origin.site, width, milliseconds }] : [];
  });
  return [...groupBy(odd, ({ site, width }) => `${site} ${width}`).values()].map((group) => {
    const [{ site, width }] = group;
    const text = `This layer is ${formatNumber(width)} wide, so its products cannot load four numbers at a time. ${4 * Math.ceil(width / 4)} would let them.`;
    return { kind: "width", site, milliseconds: sum(group.map(({ milliseconds }) => milliseconds)), text };
  });
}

export function findingsOf(evidence: Evidence): Finding[] {
  const clues = [stallClues, recompileClues, attentionClues, ceilingClues, widthClues].flatMap((find) =>
    find(evidence),
  );
  return clues
    .filter(
      ({ site, milliseconds }) =>
        evidence.catalog.sites[site]?.line && milliseconds >= LEAST_SHARE * evidence.milliseconds,
    )
    .sort((a, b) => b.milliseconds - a.milliseconds)
    .slice(0, MAX_FINDINGS)
    .map(({ site, ...rest }) => ({
      ...rest,
      site: { file: evidence.catalog.sites[site].file, line: evidence.catalog.sites[site].line },
    }));
}
