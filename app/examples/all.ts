import { type Example, parseExample } from "./index.ts";
import { withModelSource } from "./zoo.ts";

/** Folders in the gallery's order. Others follow these. */
const TOPICS = ["basics", "training", "transforms", "compiler", "kernels", "models", "pretrained", "performance"];

const sources = import.meta.glob<string>("./*/*.ts", { query: "?raw", import: "default", eager: true });
const rank = ({ topic }: Example): number => (TOPICS.includes(topic) ? TOPICS.indexOf(topic) : TOPICS.length);

export const EXAMPLES: readonly Example[] = Object.entries(sources)
  .map(([path, source]) => withModelSource(parseExample(path, source)))
  .sort((a, b) => rank(a) - rank(b));
