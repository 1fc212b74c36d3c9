/** A layered layout in near-linear time, so that thousands of nodes open at once. */
import { groupBy } from "../../analysis/collections.ts";
import type { Box, Diagram } from "./boxes.ts";

export interface Place {
  /** The centre. */
  x: number;
  /** The top. */
  y: number;
  readonly width: number;
  readonly height: number;
  layer: number;
}

export const LETTER_WIDTH = 6.7;
export const ROW_HEIGHT = 16;
export const HEADER_HEIGHT = 22;
const GAP = { across: 14, down: 22 };
const SWEEPS = 4;

function measure({ kind, title, subtitle, rows }: Box): Place {
  const letters = kind === "kernel" ? 27 : Math.min(26, Math.max(title.length, subtitle.length * 0.92));
  const lines = rows.length + Number(subtitle !== "");
  return {
    x: 0,
    y: 0,
    layer: 0,
    width: 18 + letters * LETTER_WIDTH,
    height: HEADER_HEIGHT + lines * ROW_HEIGHT + (rows.length > 0 ? 5 : 0),
  };
}

/** Inputs first. Collapsed modules can form cycles, whose closing edges end up pointing backwards. */
function topologicalOrder(inputs: Diagram["inputs"]): number[] {
  const order: number[] = [];
  const next = inputs.map(() => -1);
  for (const root of inputs.keys()) {
    if (next[root] >= 0) continue;
    next[root] = 0;
    for (const stack = [root]; stack.length > 0;) {
      const box = stack[stack.length - 1];
      const input = inputs[box].at(next[box]++);
      if (input === undefined) {
        order.push(box);
        stack.pop();
      } else if (next[input] < 0) {
        next[input] = 0;
        stack.push(input);
      }
    }
  }
  return order;
}

/** Moves the boxes of a layer as little as it can from where they want to be, so that none overlap. */
function pack(wishes: readonly { place: Place; x: number; weight: number }[]): void {
  const runs: { places: Place[]; width: number; weight: number; moment: number }[] = [];
  for (const { place, x, weight } of wishes.toSorted((a, b) => a.x - b.x)) {
    let run = { places: [place], width: place.width + GAP.across, weight, moment: weight * (x - place.width / 2) };
    for (
      let last = runs.at(-1);
      last && last.moment / last.weight + last.width > run.moment / run.weight;
      last = runs.at(-1)
    ) {
      runs.pop();
      last.moment += run.moment - run.weight * last.width;
      last.weight += run.weight;
      last.width += run.width;
      for (const member of run.places) last.places.push(member);
      run = last;
    }
    runs.push(run);
  }
  for (const run of runs) {
    let left = run.moment / run.weight;
    for (const place of run.places) {
      place.x = left + place.width / 2;
      left += place.width + GAP.across;
    }
  }
}

export function layOut({ boxes, inputs }: Diagram): Place[] {
  const places = boxes.map(measure);
  const order = topologicalOrder(inputs);
  const rank: number[] = [];
  order.forEach((box, index) => (rank[box] = index));
  const above = inputs.map((list, box) => list.filter((input) => rank[input] < rank[box]));
  const below = boxes.map((): number[] => []);
  for (const box of order) {
    for (const input of above[box]) {
      places[box].layer = Math.max(places[box].layer, places[input].layer + 1);
      if (boxes[box].kind !== "output") below[input].push(box);
    }
  }
  // Weights and what is made from them sink to just above their first reader. Being light, they yield to the spine.
  const weights = places.map(() => 1);
  for (const box of order.toReversed()) {
    const latest = below[box].reduce((layer, reader) => Math.min(layer, places[reader].layer - 1), Infinity);
    if (latest === places[box].layer && boxes[box].kind !== "input") weights[box] = 50;
    if (latest < Infinity) places[box].layer = latest;
  }

  const layers = [...groupBy(order, (box) => places[box].layer)]
    .sort(([a], [b]) => a - b)
    .map(([, members]) => members);
  let y = 0;
  for (const members of layers) {
    const height = members.reduce((tallest, box) => Math.max(tallest, places[box].height), 0);
    for (const box of members) places[box].y = y + height - places[box].height;
    y += height + GAP.down;
  }

  const pull = (box: number, neighbours: readonly number[]): number => {
    let [total, weight] = [0, 0];
    for (const other of neighbours) {
      const strength = weights[other] / Math.abs(places[other].layer - places[box].layer) ** 2;
      [total, weight] = [total + strength * places[other].x, weight + strength];
    }
    // A slight pull to the middle keeps a long chain from drifting sideways.
    return weight > 0 ? (weights[box] > 1 ? 0.8 : 1) * (total / weight) : places[box].x;
  };
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const downward = sweep % 2 === 0;
    for (const members of downward ? layers : layers.toReversed()) {
      const neighbours = (box: number): readonly number[] =>
        downward || below[box].length === 0 ? above[box] : below[box];
      pack(members.map((box) => ({ place: places[box], x: pull(box, neighbours(box)), weight: weights[box] })));
    }
  }
  return places;
}
