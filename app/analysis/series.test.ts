import { expect, it } from "vitest";
import { thin } from "./series.ts";

const x = Array.from({ length: 30_000 }, (_, index) => index);

it("keeps a curve's spike, and says how many points there were", () => {
  const thinned = thin({ name: "", x, y: x.map((index) => (index === 12_345 ? 99 : 1)) }, 300);
  expect(thinned.y).toContain(99);
  expect(thin(thinned, 100).total).toBe(30_000);
});

it("samples a scatter fairly, also where its classes take turns", () => {
  const { y } = thin({ name: "", x, y: x.map((index) => index % 4) }, 300, true);
  for (const value of [0, 1, 2, 3]) expect(y.filter((each) => each === value).length).toBeGreaterThan(50);
});
