import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { withSharedFiles } from "../../app/examples/shared-files.ts";

export const EXAMPLES = "app/examples";

/** `path` is like `training/mnist.py`. */
export const readExample = (path: string): ReturnType<typeof withSharedFiles> =>
  withSharedFiles(readFileSync(join(EXAMPLES, path), "utf8"), (name) =>
    readFileSync(join(EXAMPLES, dirname(path), "shared", name), "utf8"),
  );
