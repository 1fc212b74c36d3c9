/** `brazier run FILE.ts`: a script of the playground, in this process. */
import { register } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { set_default_device, synchronize } from "../index.ts";
import { flush, settle } from "../worker/channel.ts";
import { installConsole } from "../worker/console.ts";
import { session } from "../worker/session.ts";
import { listFolder, startDevices } from "./terminal.ts";

/** `library` is the URL of a file beside the package's bundles. Gives the exit status. */
export async function runTypeScript([file, ...args]: readonly string[], library: string): Promise<number> {
  register("./cli-loader.js", library);
  await Promise.all([startDevices(), listFolder()]);
  set_default_device(session.device);
  process.argv.splice(1, Infinity, resolve(file), ...args);
  const complain = console.error;
  installConsole();
  try {
    await import(/* @vite-ignore */ pathToFileURL(file).href);
    await settle();
    await synchronize();
    return Number(process.exitCode ?? 0);
  } catch (error) {
    await Promise.allSettled([settle()]);
    flush();
    complain(error);
    return 1;
  } finally {
    flush();
  }
}
