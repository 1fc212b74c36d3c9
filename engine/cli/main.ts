#!/usr/bin/env node
/** The package's command. */
import { statSync } from "node:fs";
import { flush, settle } from "../worker/channel.ts";
import { runPython } from "./python.ts";
import { openTerminal, printFigures, startDevices } from "./terminal.ts";
import { runTypeScript } from "./typescript.ts";

const USAGE = `Usage: brazier run FILE.py [ARGUMENT...]     a PyTorch script, under BRAZIER_PYTHON or python3
       brazier run -m MODULE [ARGUMENT...]   a Python module, such as pytest
       brazier run FILE.ts [ARGUMENT...]     a script of the playground`;

function refuse(reason: string): number {
  console.error(`brazier: ${reason}`);
  return 2;
}

async function main([command, ...argv]: readonly string[]): Promise<number> {
  const [file] = argv;
  if ([command, file].some((word) => word === "--help" || word === "-h")) return (console.log(USAGE), 0);
  if (command !== "run") return refuse(`${command ? `unknown command "${command}"` : "no command"}\n\n${USAGE}`);
  if (argv.length < (file === "-m" ? 2 : 1)) return refuse(`nothing to run\n\n${USAGE}`);
  if (file !== "-m" && !statSync(file, { throwIfNoEntry: false })?.isFile()) return refuse(`there is no file ${file}`);
  if (file.endsWith(".ipynb"))
    return refuse("a notebook runs in the playground, or after `jupyter nbconvert --to script`");
  const helpers = openTerminal();
  if (/\.m?[jt]s$/.test(file)) return runTypeScript(argv, import.meta.url);
  const status = await runPython({ packages: `${import.meta.dirname}/python`, argv, helpers, hasGpu: startDevices });
  await Promise.allSettled([settle()]);
  flush();
  return status;
}

const status = await main(process.argv.slice(2));
printFigures();
await Promise.all([process.stdout, process.stderr].map((stream) => new Promise((done) => stream.write("", done))));
// Dawn can keep the process alive.
process.exit(status);
