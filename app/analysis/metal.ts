import { init, translate } from "naga-wasm";
import wasmUrl from "naga-wasm/naga_bg.wasm?url";
import { messageOf } from "../ui/format.ts";
import { alignLines } from "./align-lines.ts";

let loading: Promise<unknown> | undefined;

export interface Translation {
  readonly text: string;
  readonly lineCalls: readonly (readonly number[])[];
}

/** WGSL in the Metal Shading Language, as Firefox's compiler writes it. */
export async function toMetal(wgsl: Translation): Promise<Translation> {
  try {
    await (loading ??= init({ module_or_path: wasmUrl }));
    // Naga knows the subgroup functions, but not the directive that other browsers need for them.
    const source = wgsl.text.replace(/^enable subgroups;$/m, "");
    const text = translate({ from: "wgsl", source, to: "msl", options: { langVersion: [3, 0] } });
    return { text, lineCalls: alignLines(wgsl.text, text).map((line) => wgsl.lineCalls[line] ?? []) };
  } catch (error) {
    loading = undefined;
    return { text: `// Naga could not translate this shader: ${messageOf(error)}`, lineCalls: [] };
  }
}
