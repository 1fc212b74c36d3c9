import { describe, expect, it } from "vitest";
import { HOOKS } from "../../engine/protocol/index.ts";
import { buildScript } from "./transform.ts";

/** Runs a script in which `f` records the line that the engine would see. */
async function trace(source: string) {
  const { modules, sites } = buildScript({ "main.ts": source }, "main.ts");
  const seen: number[] = [];
  const counts = { kept: 0, turns: 0, spins: 0, waits: 0 };
  const held: unknown[] = [];
  let site = 0;
  const hooks = {
    at: (id: number, value: unknown) => ((site = id), value),
    site: () => site,
    keep: (value: unknown) => (counts.kept++, value),
    held: (value: unknown) => (held.push(value), value),
    tested: (_: number, value: unknown) => value,
    bound: (value: unknown) => value,
    keepEach: (value: unknown) => value,
    thrown: (_: number, value: unknown) => value,
    due: () => true,
    holdsUpOutput: () => false,
    turn: () => counts.turns++,
    spin: () => counts.spins++,
    isHeldUp: () => true,
    hasUnreadLines: () => true,
    caughtUp: () => counts.waits++,
  };
  const f = (callback?: unknown) => {
    if (typeof callback === "function") callback();
    seen.push(sites[site].line);
    return { f };
  };
  await new Function(HOOKS, "f", `return (async () => {${modules[0].pieces[0]}\n})()`)(hooks, f);
  return { seen, held, ...counts };
}

describe("the script transform", () => {
  it("sets the site after the arguments are evaluated", async () => {
    expect((await trace("f(\nf(),\nf(1 as number),\n)")).seen).toEqual([2, 3, 1]);
    expect((await trace("f(...[\nf()])\n.f()\n?.f((1, 2))")).seen).toEqual([2, 1, 3, 4]);
  });

  it("gives the caller's line back when a forward method returns", async () => {
    const source = "class A { forward() {\nreturn f(); } }\nconst a = new A;\nf(a.forward)";
    expect((await trace(source)).seen).toEqual([2, 4]);
  });

  it("waits for output before each statement with a call, wherever it may await", async () => {
    const source = `let n = 1
      f()
      if (n) f(); else { f() }
      switch (n) { case f() && 1: f() }
      function plain() { f() }
      const later = async () => { f(); n++ }
      await later(plain())`;
    expect(await trace(source)).toMatchObject({ waits: 7, seen: [2, 3, 4, 4, 5, 6] });
  });

  it("wraps awaits, and yields only in loops that may await", async () => {
    const source = `outer: for (let i = 0; i < 2; i++) { await f(await(1)); continue outer }
      let n = 0; while (n++ < 3) f()
      const g = () => { for (const x of [1]) f(x) }; g()
      for (let i = 0; i < 9; i++) n++`;
    expect(await trace(source)).toMatchObject({ kept: 4, turns: 5, spins: 1 });
  });

  it("marks the values that outlive a function, or that it reads after a step", async () => {
    const source = `const [optimizer, log, id] = [{ step() {} }, [], (x) => x];
      let last;
      function train() {
        const hidden = id("hidden"), { logits } = id({ logits: "late" }), local = [];
        local.push(id("local"));
        log.push(id("pushed"), ...id(["spread"]));
        last = id("assigned");
        optimizer.step();
        const after = id("after");
        f(logits, after);
      }
      train()`;
    expect((await trace(source)).held).toEqual([{ logits: "late" }, "pushed", ["spread"], "assigned"]);
  });

  it("orders files by their imports", () => {
    const files = { "main.ts": `import { a } from "./b"; import "brazier"; a()`, "b.ts": "export const a = 1" };
    const { modules } = buildScript(files, "main.ts");
    expect(modules.map((module) => module.name)).toEqual(["b.ts", "main.ts"]);
    expect(modules[1].imports.map((item) => item.specifier)).toEqual(["b.ts", "brazier"]);
    expect(modules[1].pieces).toHaveLength(3);
  });

  it.each([
    ["\nconst = 1", /Unexpected/, 2],
    ["let a;\n\nlet a;", /already been declared/, 3],
    [`import "./gone.ts"`, /no such file/, 1],
    [`\nimport "left-pad"`, /only brazier/, 2],
    [`import "./main.ts"`, /circle/, 1],
  ])("names the line of a fault in %j", (source, message, line) => {
    expect(() => buildScript({ "main.ts": source }, "main.ts")).toThrow(
      expect.objectContaining({ message: expect.stringMatching(message), site: { file: "main.ts", line } }),
    );
  });
});
