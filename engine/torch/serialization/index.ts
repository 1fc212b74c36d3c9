export { load, type LoadOptions } from "./load.ts";
export { save } from "./save.ts";
