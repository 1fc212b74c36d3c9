import { bundleLibrary } from "./support/bundle-library.ts";
import { runCommand } from "./support/cli.ts";
import { emitDeclarations } from "./support/library.ts";

const USAGE = `Usage: npm run build:library

Builds the entries of package.json's exports, with their types, and the command \`brazier\` into dist/lib.`;

await runCommand(USAGE, async () => {
  await bundleLibrary("dist/lib");
  return (await emitDeclarations("dist/lib/types")) ? 0 : 1;
});
