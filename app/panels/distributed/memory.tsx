import type { ReactNode } from "react";
import type { RankMemory, ShardingPlan } from "../../../engine/protocol/index.ts";
import { extent, groupBy, sum } from "../../analysis/collections.ts";
import { Scroller } from "../../ui/controls.tsx";
import { formatBytes } from "../../ui/format.ts";
import { seriesColor } from "../../ui/line-chart.tsx";

const PARTS = {
  parameters: "parameters",
  gradients: "gradients",
  optimizer: "optimizer state",
  gathered: "gathered by FSDP",
  activations: "saved activations",
} as const;
const KEYS = Object.keys(PARTS) as (keyof typeof PARTS)[];
/** Up to so many ranks get a bar each. More share one with those that hold the same. */
const MAX_ALONE = 8;
const MAX_BARS = 32;

const totalOf = (memory: RankMemory): number => sum(KEYS.map((key) => memory[key]));

function nameOf(group: readonly RankMemory[]): string {
  const [first, last] = [group[0].rank, group[group.length - 1].rank];
  if (group.length === 1) return `rank ${first}`;
  return last - first + 1 === group.length ? `ranks ${first}–${last}` : `rank ${first} and ${group.length - 1} more`;
}

export function Memory({ plan: { memory } }: { plan: ShardingPlan }): ReactNode {
  const keyOf = (rank: RankMemory): string =>
    memory.length <= MAX_ALONE ? `${rank.rank}` : KEYS.map((key) => rank[key]).join();
  const groups = [...groupBy(memory, keyOf).values()].slice(0, MAX_BARS);
  const [, largest] = extent(groups.map(([rank]) => totalOf(rank)));
  return (
    <Scroller label="Memory for each rank">
      <div className="sharding">
        <dl className="facts" aria-label="Rank 0">
          {KEYS.map((key, color) => (
            <div key={key}>
              <dt>
                <i className="key" style={{ background: seriesColor(color) }} />
                {PARTS[key]}
              </dt>
              <dd>{formatBytes(memory[0][key])}</dd>
            </div>
          ))}
        </dl>
        <ul className="sharding-memory">
          {groups.map((group) => (
            <li key={group[0].rank}>
              <span className="muted">{nameOf(group)}</span>
              <span className="parts">
                {KEYS.map((key, color) => (
                  <i
                    key={key}
                    title={`${PARTS[key]}: ${formatBytes(group[0][key])}`}
                    style={{ width: `${(100 * group[0][key]) / (largest || 1)}%`, background: seriesColor(color) }}
                  />
                ))}
              </span>
              <span>{formatBytes(totalOf(group[0]))}</span>
            </li>
          ))}
        </ul>
        <p className="muted">
          Counted from shapes, without an operator's own temporaries. The figures above the bars are rank 0's, which has
          the largest shards.
        </p>
      </div>
    </Scroller>
  );
}
