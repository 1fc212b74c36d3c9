import type { Tensor } from "../../host/index.ts";

/** For the playground, which times a script's steps. Unlike an observer, it does not change how anything runs. */
export const stepListener: {
  callModule?(module: object, args: readonly unknown[], run: () => unknown): unknown;
  backward?(roots: readonly Tensor[], run: () => unknown): void;
} = {};
