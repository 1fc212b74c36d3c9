/** esbuild's options for code that takes the engine's sources to a browser. */
export const FOR_BROWSER = {
  external: ["webgpu", "node:*"],
  // esbuild passes over the `browser` field of a package that has `exports`.
  alias: { "@huggingface/gguf": "./node_modules/@huggingface/gguf/dist/browser/index.mjs" },
};
