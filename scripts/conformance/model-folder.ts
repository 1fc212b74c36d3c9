import { readFileSync } from "node:fs";
import { join } from "node:path";
import type * as torch from "../../engine/index.ts";
import { againstLargest, compareTensor, expectedFrom, type Tolerance } from "./compare.ts";
import { lookup } from "./lookup.ts";
import { demand } from "./suite.ts";

export type Tensors = Record<string, torch.Tensor>;

/** A folder with a `case.json`, which is its `description`, and a `case.safetensors`. */
export class ModelFolder<Description = object> {
  readonly name: string;
  readonly description: Description & { readonly tolerances?: Record<string, Tolerance> };
  readonly #path: string;
  #recorded?: Tensors;

  constructor(path: string, name: string) {
    this.#path = path;
    this.name = name;
    this.description = this.json("case.json");
  }

  json<T>(file: string): T {
    return JSON.parse(readFileSync(join(this.#path, file), "utf8")) as T;
  }

  /** `torch.load` of one of its files; with no `device`, onto the one under test. */
  load<T = Tensors>(file: string, device = lookup("get_default_device")()): T {
    return lookup("load")(readFileSync(join(this.#path, file)), { map_location: device }) as T;
  }

  /** The tensors of `case.safetensors`, on the CPU. */
  get recorded(): Tensors {
    return (this.#recorded ??= this.load<Tensors>("case.safetensors", "cpu"));
  }

  /** Compares a result with the recording under `key`, by the tolerance of the key's first part. */
  async compare(key: string, got: unknown): Promise<void> {
    const tolerance = this.description.tolerances?.[key.split(".")[0]];
    demand(key in this.recorded && tolerance, `${key} or its tolerance was not recorded`);
    const want = await expectedFrom(this.recorded[key]);
    await compareTensor(key, got, want, againstLargest(want.values, tolerance));
  }
}
