/** Runs a TypeScript project. */
import { exportScript } from "../export/script/index.ts";
import { synchronize } from "../index.ts";
import type { Script } from "../protocol/index.ts";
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
    const entry = link(script, libraries);
    const execute = async (): Promise<void> => {
      await import(/* @vite-ignore */ entry);
      await untilFinished(settle);
      await synchronize(device);
    };
    return exports ? async () => report({ type: "export", ...(await exportScript(execute, exports.plan)) }) : execute;
  },
});
