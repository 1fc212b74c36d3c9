import { type Example, inGalleryOrder, parseExample } from "./index.ts";
import { withModelSource } from "./zoo.ts";

const sources = import.meta.glob<string>("./*/*.ts", { query: "?raw", import: "default", eager: true });
const shared = import.meta.glob<string>("./*/shared/*.ts", { query: "?raw", import: "default", eager: true });

export const EXAMPLES: readonly Example[] = inGalleryOrder(
  Object.entries(sources).map(([path, source]) => withModelSource(parseExample(path, source, shared))),
);
