/** Runs a TypeScript project. */
import type { DType } from "../core/dtype.ts";
import { ArgumentError } from "../core/errors.ts";
import { exportScript } from "../export/script/index.ts";
import { empty, synchronize } from "../index.ts";
import type { KernelInterface, Script } from "../protocol/index.ts";
import { Kernel } from "../torch/lang/kernel.ts";
import { builtIn } from "../torch/tensor/scope.ts";
import { report, settle } from "./channel.ts";
import { installHooks } from "./hooks.ts";
import type { Language } from "./language.ts";
import { describeFailure, type Libraries, link } from "./linker.ts";
import { watchTypeScript } from "./steps/typescript.ts";
import { noteTimers, untilFinished } from "./unfinished.ts";

interface KernelModule {
  readonly kernel?: unknown;
  readonly grid?: readonly number[];
  readonly sizes?: object;
}

function launchOnStandIns({ kernel, grid, sizes }: KernelModule, { tensors, scalars }: KernelInterface): void {
  if (!(kernel instanceof Kernel) || !grid) throw new ArgumentError("It must export a `kernel` and its `grid`.");
  const offered = [
    ...tensors.map(({ name, dtype }) => [name, empty([1], { dtype: dtype as DType, device: "cpu" })] as const),
    ...scalars.map(({ name }) => [name, 1] as const),
  ];
  const taken = offered.filter(([name]) => name in kernel.definition.signature);
  kernel.launch(grid, { ...sizes, ...Object.fromEntries(taken) });
}

export const typescript = (libraries: Libraries): Language<Script> => ({
  describeFailure,
  async load({ script, device, exports }, watcher) {
    installHooks(script.sites, libraries, watcher);
    if (watcher) watchTypeScript(watcher);
    noteTimers();
    const urls = link(script, libraries);
    const load = (file = ""): Promise<KernelModule> => import(/* @vite-ignore */ urls.get(file) as string);
    const execute = async (): Promise<void> => {
      for (const { name } of script.modules)
        if (script.unedited?.includes(name)) builtIn(...Object.values(await load(name)));
      await load(script.modules.at(-1)?.name);
      await untilFinished(settle);
      await synchronize(device);
    };
    return {
      execute: exports
        ? async () => report({ type: "export", ...(await exportScript(execute, exports.plan)) })
        : execute,
      launchKernel: async (file, replaces) => launchOnStandIns(await load(`${file}.ts`), replaces),
    };
  },
});
