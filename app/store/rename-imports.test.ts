import { expect, it } from "vitest";
import { renameImports } from "./rename-imports.ts";

it("follows a renamed file in every spelling, and leaves other text alone", () => {
  const source = (name: string) => `import { a } from "./${name}.ts"; import './${name}'; export * from "./${name}.js";
await import("./${name}.ts"); import "./a.b.c.ts"; import "./axb.ts"; console.log("./a.b.ts");`;
  expect(renameImports(source("a.b"), "a.b.ts", "net.ts")).toBe(source("net"));
});
