import fc from "fast-check";
import { expect, it } from "vitest";
import type { GraphArtifact, ProgramArtifact } from "../../../engine/protocol/index.ts";
import { buildDiagram } from "./boxes.ts";
import { layOut } from "./layout.ts";

function diagramOf(inputs: number[][], modules: string[] = [], kernels: (number[] | undefined)[] = []) {
  const nodes = inputs.map((list, id) => ({
    id,
    op: "add",
    detail: "",
    inputs: list,
    types: [],
    calls: [id],
    kernels: kernels[id],
  }));
  const graph: GraphArtifact = { stage: "captured", phase: "forward", nodes };
  const program = {
    calls: nodes.map(({ id }) => ({ origin: { module: modules[id] ?? "" } })),
    kernels: [7, 8].map((id) => ({ id, name: `kernel ${id}` })),
  } as unknown as ProgramArtifact;
  return buildDiagram(program, graph, (module) => module === "a", true);
}

it("points every edge down and lets no boxes overlap", () => {
  const graphs = fc.array(fc.array(fc.nat(), { maxLength: 3 }), { maxLength: 40 });
  const property = fc.property(graphs, (picks) => {
    const diagram = diagramOf(picks.map((list, id) => (id === 0 ? [] : list.map((pick) => pick % id))));
    const places = layOut(diagram);
    for (const [box, a] of places.entries()) {
      for (const input of diagram.inputs[box]) expect(places[input].y + places[input].height).toBeLessThan(a.y);
      const overlapping = places.filter(
        (b) => b !== a && b.layer === a.layer && Math.abs(a.x - b.x) < (a.width + b.width) / 2,
      );
      expect(overlapping).toEqual([]);
    }
  });
  fc.assert(property, { seed: 6 });
});

it("lays out the cycle that a collapsed module makes", () => {
  const diagram = diagramOf([[], [0], [1]], ["a.x", "", "a.y"]);
  expect(diagram.inputs).toEqual([[1], [0]]);
  expect(
    layOut(diagram)
      .map(({ layer }) => layer)
      .sort(),
  ).toEqual([0, 1]);
});

it("joins kernels through the views between them", () => {
  const diagram = diagramOf([[], [0], [1], [2]], [], [[7], [7], undefined, [8]]);
  expect(diagram.boxes.map(({ nodes }) => nodes.length)).toEqual([2, 1]);
  expect(diagram.inputs).toEqual([[], [0]]);
});
