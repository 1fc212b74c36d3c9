import type { ReactNode } from "react";
import { unique } from "../analysis/collections.ts";
import { speedupOf } from "../analysis/speedup.ts";
import { describeDevice } from "../store/devices.ts";
import type { AttributedResults } from "../store/results.ts";
import { Scroller } from "../ui/controls.tsx";
import { formatTime } from "../ui/format.ts";
import type { Ladder } from "./ladder.ts";

export type WithLadder = AttributedResults & { readonly speedup: Ladder };

export const withLadders = (all: readonly AttributedResults[]): WithLadder[] =>
  all.filter((results): results is WithLadder => results.speedup !== undefined);

/** Those of the same code at the same sizes. */
export const comparableTo = (first: WithLadder, all: readonly WithLadder[]): WithLadder[] =>
  all.filter(({ speedup, size }) => speedup.code === first.speedup.code && size === first.size);

export function cellOf({ rungs }: Ladder, name: string): string {
  const rung = rungs.find((item) => item.name === name);
  if (!rung?.time) return rung?.failure ? "failed" : "–";
  const speedup = rung !== rungs[0] && speedupOf(rung.time, rungs[0].time);
  const remarks = [speedup && `${speedup.ratio.toFixed(2)}×`, rung.agreement?.agrees === false && "differs"].filter(
    Boolean,
  );
  return formatTime(rung.time.median) + (remarks.length > 0 ? ` (${remarks.join(", ")})` : "");
}

export const deviceOf = ({ speedup, device }: WithLadder): string => describeDevice(speedup.rungs[0].device ?? device);

export function Everyone({ all, shown }: { all: readonly WithLadder[]; shown: WithLadder }): ReactNode {
  const people = comparableTo(shown, all);
  const names = unique(people.flatMap(({ speedup }) => speedup.rungs.map(({ name }) => name)));
  if (all.length < 2) return null;
  return (
    <section className="everyone" aria-label="Everyone's devices">
      <h3>Everyone's devices</h3>
      <Scroller label="Times on each device">
        <table className="table">
          <thead>
            <tr>
              <th>Variant</th>
              {people.map((results) => (
                <th key={results.who} className="number">
                  <strong>{results.who}</strong>
                  <br />
                  {deviceOf(results)}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {names.map((name) => (
              <tr key={name}>
                <td>{name}</td>
                {people.map(({ who, speedup }) => (
                  <td key={who} className="number">
                    {cellOf(speedup, name)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </Scroller>
      {people.length < all.length && (
        <p className="muted">
          Left out, for other code or another size:{" "}
          {all
            .filter((results) => !people.includes(results))
            .map(({ who }) => who)
            .join(", ")}
          .
        </p>
      )}
    </section>
  );
}
