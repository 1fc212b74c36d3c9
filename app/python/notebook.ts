/** Turns a Jupyter notebook into a script that prints what its cells would show. */
import { z } from "zod";
import { isExpression, statementsOf } from "./statements.ts";

const lines = z.union([z.string(), z.array(z.string()).transform((parts) => parts.join(""))]);
const notebook = z.object({
  cells: z.array(z.object({ cell_type: z.string(), source: lines.default("") })),
  metadata: z.object({ kernelspec: z.object({ language: z.string().optional() }).optional() }).catch({}),
});

/** These run the rest of their cell as Python. */
const PYTHON_CELL_MAGIC = /^%%(time|timeit|capture|prun)\b/;
const DRAWS = /\bplt\.(?!rc|style|ion|ioff|close)\w+\(/;
const DISPLAY = "from sys import displayhook as display  # Prints a cell's last value, as a notebook does.";

const commented = (text: string): string => text.replace(/^/gm, "# ").replace(/ +$/gm, "");

/** Shell commands and magics become comments. One that was all of a block leaves a `pass`. */
function withoutMagics(cell: string): string {
  const magic = statementsOf(cell).find(({ outline }) => /^([\w, ]+= *)?[!%]|^\?|\?\s*$/.test(outline));
  if (!magic) return cell;
  const [before, rest] = [cell.slice(0, magic.start), cell.slice(magic.start)];
  // It is not Python, so its quotes and brackets say nothing of where it ends.
  const [command] = /^(.*\\\n)*.*/.exec(rest) as RegExpExecArray;
  const timed = /^%time(?:it)? +(?:-\w+ *\d* +)*(.*)/s.exec(command)?.[1];
  const replacement = timed ?? `${magic.indented ? "pass  " : ""}${commented(command)}`;
  return withoutMagics(before + replacement + rest.slice(command.length));
}

function convertCode(source: string): string {
  if (source.startsWith("%%") && !PYTHON_CELL_MAGIC.test(source)) return commented(source);
  let cell = withoutMagics(source);
  const statements = statementsOf(cell);
  const last = statements.at(-1);
  if (last && !last.indented && isExpression(last) && !/^(print|display|plt)\b/.test(last.outline)) {
    const text = cell.slice(last.start, last.end);
    cell = `${cell.slice(0, last.start)}display(${last.outline.includes(",") ? `(${text})` : text})${cell.slice(last.end)}`;
  }
  const lastDrawing = statements.findLast(({ code }) => DRAWS.test(code));
  // What only defines a function draws nothing yet, and may not have imported pyplot.
  const owner = statements.findLast(({ indented, first }) => !indented && first <= (lastDrawing?.first ?? 0));
  const isUnshown = owner && !/^(def|class)\b/.test(owner.outline) && !lastDrawing?.code.includes("plt.show(");
  return isUnshown ? `${cell}\nplt.show()` : cell;
}

function parse(text: string, name: string): z.infer<typeof notebook> {
  try {
    return notebook.parse(JSON.parse(text));
  } catch (cause) {
    throw new Error(`${name} is not a notebook that can be read. Save it again from Jupyter, and add that.`, { cause });
  }
}

export function notebookToScript(text: string, name: string): string {
  const { cells, metadata } = parse(text, name);
  const language = metadata.kernelspec?.language ?? "python";
  if (!/python/i.test(language)) throw new Error(`${name} is a notebook in ${language.slice(0, 40)}, not in Python.`);
  const parts = cells.flatMap(({ cell_type: type, source }) => {
    const cell = source.replace(/\r\n?/g, "\n").replace(/^\s*\n|\s+$/g, "");
    if (cell === "") return [];
    if (type === "code") return [`# %%\n${convertCode(cell)}`];
    return [`# %% [markdown]\n${commented(cell.replace(/data:[\w/+.-]+;base64,[\w+/=]+/g, "…"))}`];
  });
  const script = parts.join("\n\n");
  const statements = statementsOf(script);
  if (!statements.some(({ code }) => /(?<![\w.])display\(/.test(code))) return `${script}\n`;
  // Python wants these ahead of all else.
  const future = statements.findLast(({ code }) => code.startsWith("from __future__"));
  return future
    ? `${script.slice(0, future.end)}\n${DISPLAY}${script.slice(future.end)}\n`
    : `${DISPLAY}\n\n${script}\n`;
}
