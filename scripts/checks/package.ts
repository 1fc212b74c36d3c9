import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { gzipSync } from "node:zlib";
import { buildSync } from "esbuild";
import { chromium } from "playwright-core";
import { build, createServer, preview, type PreviewServer, type ViteDevServer } from "vite";
import { ensureChromium } from "../support/chromium.ts";
import { runCommand } from "../support/cli.ts";
import { libraryEntries } from "../support/library.ts";

const USAGE = `Usage: npm run check:package

Installs the package outside the checkout, from npm pack and from the last commit's git URL. Each copy must train
the character GPT in Node and in a Vite app, with its types, and \`brazier run\` must work.`;

const MOST_GZIPPED_BYTES = 450_000;

/** A user's program. It prints one line that starts with "trained" if the loss falls. */
const PROGRAM = `import * as torch from "brazier";
import { Gpt } from "./gpt.js";

await torch.init();
torch.manual_seed(0);
const text = [..."to be, or not to be, that is the question".repeat(4)];
const characters = [...new Set(text)];
const ids = torch.tensor(text.map((character) => characters.indexOf(character)), { dtype: torch.int64 });
const [x, y] = [0, 1].map((start) => ids.narrow(0, start, 128).view(8, 16));
const sizes = { layers: 1, heads: 2, width: 32, block: 16, vocabulary: characters.length };
const model = torch.compile(new Gpt({ ...sizes, bias: true, tied: false, gelu: "tanh" }));
const optimizer = new torch.optim.AdamW(model.parameters(), { lr: 1e-2 });
const losses: number[] = [];
for (let step = 0; step < 40; step++) {
  const loss = model(x, y);
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
  losses.push(Number(await loss.item()));
}
if (!(losses[39] < losses[0] / 4)) throw new Error("The loss did not fall: " + losses.join(" "));
// An app's minifier renames classes, ours like its own. The library's build must not.
if (typeof document === "undefined" && torch.nn.Linear.name !== "Linear") throw new Error("Classes have lost their names.");
console.log("trained: the loss fell from " + losses[0].toFixed(2) + " to " + losses[39].toFixed(2));

// This fails to compile if the package's types have decayed to any.
const typed: 0 extends 1 & ReturnType<typeof x.add> ? never : true = true;
void typed;
`;

const PYTHON_PROGRAM = `import torch
torch.manual_seed(0)
model = torch.compile(torch.nn.Linear(2, 1))
model(torch.ones(2)).backward()
# PyTorch's own values for this seed.
assert f"{model.bias.item():.4f} {model.weight.grad}" == "-0.5820 tensor([[1., 1.]])"
print("ran torch", torch.__version__)
`;

function run(command: string, cwd: string): string {
  const { status, stdout, stderr } = spawnSync(command, { cwd, shell: true, encoding: "utf8" });
  if (status !== 0) throw new Error(`${command} failed:\n${stdout}${stderr}`);
  return stdout.trim();
}

function makeProject(folder: string, source: string): void {
  mkdirSync(folder);
  const compilerOptions = { strict: true, target: "ES2022", module: "NodeNext", types: [] };
  const imports = libraryEntries().map(({ specifier }, i) => `export * as entry${i} from "${specifier}";`);
  const files = {
    "package.json": JSON.stringify({ private: true, type: "module" }),
    "tsconfig.json": JSON.stringify({ compilerOptions }),
    "index.html": '<link rel="icon" href="data:,"><script type="module" src="/main.js"></script>',
    "main.ts": PROGRAM,
    "script.py": PYTHON_PROGRAM,
    "entries.ts": imports.join("\n"),
    "gpt.ts": readFileSync("engine/bench/gpt.ts", "utf8").replace('"../index.ts"', '"brazier"'),
  };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  run(`npm install --no-audit --no-fund --prefer-offline "${source}"`, folder);
  const unwanted = ["react", "monaco-editor", "webgpu"].filter((name) =>
    existsSync(join(folder, "node_modules", name)),
  );
  if (unwanted.length > 0) throw new Error(`Installing it pulled in ${unwanted.join(" and ")}.`);
}

async function runInBrowser(server: PreviewServer | ViteDevServer): Promise<string> {
  const browser = await chromium.launch({ executablePath: await ensureChromium() });
  try {
    const page = await browser.newPage();
    const crashed = new Promise<never>((_, reject) => {
      page.on("pageerror", reject);
      page.on(
        "response",
        (response) => response.status() === 500 && reject(new Error(`${response.url()} could not be served.`)),
      );
    });
    const printed = page.waitForEvent("console", {
      predicate: (message) => message.text().startsWith("trained"),
      timeout: 180_000,
    });
    const [message] = await Promise.all([
      Promise.race([printed, crashed]),
      page.goto(server.resolvedUrls?.local[0] ?? ""),
    ]);
    return message.text();
  } finally {
    await browser.close();
    await server.close();
  }
}

/** Of all that these entries export, with their dependencies. */
function gzippedBytes(folder: string, specifiers: readonly string[]): number {
  const contents = specifiers.map((specifier, i) => `export * as entry${i} from "${specifier}";`).join("");
  const stdin = { contents, resolveDir: folder };
  const options = { stdin, bundle: true, minify: true, external: ["node:*"] };
  return gzipSync(buildSync({ ...options, format: "esm", write: false }).outputFiles[0].contents, { level: 9 }).length;
}

function checkSize(folder: string): void {
  const engine = gzippedBytes(folder, ["brazier"]);
  console.log(
    `The engine, minified and gzipped: ${Math.round(engine / 1000)} KB of at most ${MOST_GZIPPED_BYTES / 1000}`,
  );
  for (const { specifier } of libraryEntries().filter(({ file }) => file !== "index"))
    console.log(`${specifier} adds ${Math.round((gzippedBytes(folder, ["brazier", specifier]) - engine) / 1000)} KB`);
  if (engine > MOST_GZIPPED_BYTES) throw new Error("The engine is too large.");
}

await runCommand(USAGE, async () => {
  const checkout = process.cwd();
  const scratch = mkdtempSync(join(tmpdir(), "brazier-package-"));
  try {
    run(`npm pack --pack-destination "${scratch}"`, checkout);
    const sources = {
      pack: join(scratch, readdirSync(scratch)[0]),
      git: `git+${pathToFileURL(checkout)}#${run("git rev-parse HEAD", checkout)}`,
    };
    for (const [name, source] of Object.entries(sources)) {
      const root = join(scratch, name);
      makeProject(root, source);
      run(`node "${join(checkout, "node_modules/typescript/bin/tsc")}"`, root);
      run("node entries.js", root);
      console.log(`From ${name}, in Node: ${run("node main.js", root)}`);
      for (const file of ["script.py", "main.ts"])
        console.log(`From ${name}, by brazier run ${file}: ${run(`npx --no-install brazier run ${file}`, root)}`);
      const config = { root, configFile: false, logLevel: "warn" } as const;
      const development = await (await createServer({ ...config, server: { port: 0 } })).listen();
      console.log(`From ${name}, in Vite's development server: ${await runInBrowser(development)}`);
      await build({ ...config, build: { chunkSizeWarningLimit: 2000 } });
      console.log(
        `From ${name}, in a built Vite app: ${await runInBrowser(await preview({ ...config, preview: { port: 0 } }))}`,
      );
    }
    checkSize(join(scratch, "pack"));
    return 0;
  } finally {
    rmSync(scratch, { recursive: true });
  }
});
