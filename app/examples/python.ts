import { type Example, inGalleryOrder, parseExample } from "./index.ts";

const sources = import.meta.glob<string>("./*/*.py", { query: "?raw", import: "default", eager: true });
const shared = import.meta.glob<string>("./*/shared/*.py", { query: "?raw", import: "default", eager: true });

export const EXAMPLES: readonly Example[] = inGalleryOrder(
  Object.entries(sources).map(([path, source]) => parseExample(path, source, shared)),
);
