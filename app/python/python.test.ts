import { readdirSync, readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { renameImports } from "../store/rename-imports.ts";
import { looksLikePython } from "./detect.ts";
import { chooseEntry } from "./entry.ts";
import { notebookToScript } from "./notebook.ts";
import { numberLines } from "./script.ts";

it("tells each example's language", () => {
  const paths = readdirSync("app/examples", { recursive: true }).filter((path) => /[/\\].*\.(py|ts)$/.test(path));
  const taken = paths.filter((path) => looksLikePython(readFileSync(`app/examples/${path}`, "utf8")));
  expect(taken).toEqual(paths.filter((path) => path.endsWith(".py")));
});

it("runs the file that does something, and that no other imports", () => {
  const files = { "model.py": "class A: pass\nprint(1)", "config.py": "lr = 1", "fit.py": "import model\nfit()" };
  expect(chooseEntry(files, Object.keys(files))).toBe("fit.py");
  expect(chooseEntry(files, ["fit.py"], "model.py")).toBe("fit.py");
  expect(chooseEntry({ ...files, "train.py": "go()" }, ["train.py"], "fit.py")).toBe("fit.py");
});

it("turns a notebook into what its cells would show", () => {
  const cells = [
    { cell_type: "markdown", source: "# Title\r\ntext" },
    { cell_type: "code", source: ["%matplotlib inline\n", "if x:\n", "    !echo 'it's\n", "%time y = 1\n", "x, y"] },
    { cell_type: "code", source: "%%bash\nls" },
    { cell_type: "code", source: "plt.plot(x)" },
  ];
  expect(notebookToScript(JSON.stringify({ cells }), "a.ipynb").split("\n").slice(2)).toEqual([
    ...["# %% [markdown]", "# # Title", "# text", ""],
    ...["# %%", "# %matplotlib inline", "if x:", "    pass  # !echo 'it's", "y = 1", "display((x, y))", ""],
    ...["# %%", "# %%bash", "# ls", "", "# %%", "plt.plot(x)", "plt.show()", ""],
  ]);
  expect(() => notebookToScript('{"cells": [', "a.ipynb")).toThrow(/a\.ipynb is not a notebook/);
  const inR = JSON.stringify({ cells, metadata: { kernelspec: { language: "R" } } });
  expect(() => notebookToScript(inR, "a.ipynb")).toThrow(/in R, not in Python/);
});

it("marks with a type only the lines that keep a tensor", () => {
  const source = 'y = f(\n  x, "=")\nlayer = nn.Linear(2, 2)\nloss.backward(a=1)\nreturn y';
  const { sites, firstSites } = numberLines({ "a.py": "", "b.py": source });
  const marked = [1, 2, 3, 4, 5].filter((line) => sites[firstSites["b.py"] + line].hasValue);
  expect(marked).toEqual([1, 2, 5]);
});

it("follows a renamed module", () => {
  const source = "import model\nimport model as m\nfrom model import A\nimport models";
  expect(renameImports(source, "model.py", "net.py")).toBe(
    "import net as model\nimport net as m\nfrom net import A\nimport models",
  );
});
