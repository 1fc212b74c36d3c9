/** Runs a TypeScript project. */
import { exportScript } from "../export/script/index.ts";
import { synchronize } from "../index.ts";
import type { Script } from "../protocol/index.ts";
import { builtIn } from "../torch/tensor/scope.ts";
import { report, settle } from "./channel.ts";
import { installHooks } from "./hooks.ts";
import type { Language } from "./language.ts";
import { describeFailure, type Libraries, link } from "./linker.ts";
import { watchTypeScript } from "./steps/typescript.ts";
import { noteTimers, untilFinished } from "./unfinished.ts";

export const typescript = (libraries: Libraries): Language<Script> => ({
  describeFailure,
  async load({ script, device, exports }, watcher) {
    installHooks(script.sites, libraries, watcher);
    if (watcher) watchTypeScript(watcher);
    noteTimers();
    const urls = link(script, libraries);
    const load = (name: string): Promise<object> => import(/* @vite-ignore */ urls.get(name) as string);
    const execute = async (): Promise<void> => {
      const names = script.modules.map(({ name }) => name);
      for (const name of names) if (script.unedited?.includes(name)) builtIn(...Object.values(await load(name)));
      await load(names[names.length - 1]);
      await untilFinished(settle);
      await synchronize(device);
    };
    return exports ? async () => report({ type: "export", ...(await exportScript(execute, exports.plan)) }) : execute;
  },
});
