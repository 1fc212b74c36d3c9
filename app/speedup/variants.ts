/** Which variants of a script apply, from what a profile of its step saw. */
import type { CallArtifact, DeviceReport } from "../../engine/protocol/index.ts";
import type { Language } from "../share/document.ts";
import { inOrder } from "./edits.ts";
import type { Edit, Rung } from "./ladder.ts";
import { PythonRewriter } from "./python-rewriter.ts";
import type { Subject } from "./source-text.ts";
import { TypeScriptRewriter } from "./typescript-rewriter.ts";

export interface Facts {
  readonly language: Language;
  /** The step's operator calls, and whether any of them ran compiled. */
  readonly calls: readonly CallArtifact[];
  readonly isCompiled: boolean;
  readonly device: DeviceReport;
  /** The one that it could use instead. */
  readonly other: DeviceReport | undefined;
  /** The script was offered a GPU. */
  readonly hadGpu: boolean;
  readonly hasKernels: boolean;
}

export interface Variant extends Pick<Rung, "name" | "edits" | "setting" | "withKernels"> {
  /** How far its results may differ, if it rounds more than float32 does. */
  readonly tolerance?: number;
  readonly tunes?: boolean;
}

const BACKENDS = { FLASH_ATTENTION: "flash", EFFICIENT_ATTENTION: "memory-efficient", MATH: "math" };
const TOLERANCES = { float16: 2e-2, int8: 1e-1 };

export function variantsOf(subject: Subject, facts: Facts): Variant[] {
  const { calls, isCompiled, device, other } = facts;
  const rewriter = facts.language === "python" ? new PythonRewriter(subject) : new TypeScriptRewriter(subject);
  const variants: Variant[] = [];
  /** Unless one of its parts found no place. */
  const add = (name: string, parts: readonly Edit[][], rest: Partial<Variant> = {}): void => {
    if (parts.every((part) => part.length > 0)) variants.push({ name, edits: inOrder(parts.flat()), ...rest });
  };
  const isGpu = device.name !== "cpu";
  const inMode = (mode: string): Edit[] =>
    (isCompiled ? rewriter.recompile(mode) : rewriter.compile(mode)).filter(({ old, text }) => old !== text);
  /** The change alone, and on top of compiling. */
  const addBoth = (name: string, edits: Edit[], rest: Partial<Variant>): void => {
    add(name, [edits], rest);
    if (!isCompiled) add(`${name}, compiled`, [edits, rewriter.compile()], rest);
  };

  if (facts.hasKernels) add("your kernels", [], { withKernels: true });
  if (isCompiled) add("eager", [rewriter.recompile()]);
  else add("compiled", [rewriter.compile()]);
  add("compiled, reduce-overhead", [inMode("reduce-overhead")]);
  // Only a GPU has candidates to choose from, and only for products.
  if (isGpu && !device.software) add("compiled, max-autotune", [inMode("max-autotune")], { tunes: true });

  const attentions = calls.filter(({ remarks }) => remarks?.[0]?.endsWith(" ran"));
  for (const [backend, name] of attentions.length > 0 ? Object.entries(BACKENDS) : []) {
    const ran = attentions.every(({ remarks }) => remarks?.[0] === `${backend} ran`);
    if (!ran) add(`${name} attention`, [rewriter.attention(backend)]);
  }

  // WebAssembly has no float16 arithmetic.
  const isMixed = calls.some(({ types }) => types.some((type) => type.includes("float16")));
  if (isGpu && !isMixed) addBoth("float16", rewriter.float16(), { tolerance: TOLERANCES.float16 });
  const trains = subject.backwards.length > 0;
  // Layers are swapped inside their parent.
  const hasLayers = calls.some(({ op }) => op === "linear") && subject.calls.every(({ name }) => name !== "Linear");
  if (!trains && hasLayers) addBoth("int8 weights", rewriter.int8(), { tolerance: TOLERANCES.int8 });

  if (!other) return variants;
  const [name, setting] = [isGpu ? "on the CPU" : "on the GPU", other.name];
  const asks = Object.values(subject.files).some((source) => /\bcuda\b|\baccelerator\b|current_device/.test(source));
  let moves: Edit[] = [];
  if (rewriter instanceof PythonRewriter)
    moves = isGpu ? rewriter.onCpu() : facts.hadGpu || !asks ? rewriter.onGpu() : [];
  const parts = moves.length > 0 ? [moves] : [];
  add(name, parts, { setting });
  if (!isGpu && !isCompiled) add(`${name}, compiled`, [...parts, rewriter.compile()], { setting });
  return variants;
}
