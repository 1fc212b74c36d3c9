/** esbuild's options for code that takes the engine's sources to a browser. */
export const FOR_BROWSER = {
  external: ["webgpu", "node:*"],
};
