const LIBRARIES = {
  brazier: "engine/index.ts",
  "brazier/models": "engine/models/index.ts",
  "brazier/lang": "engine/torch/lang/index.ts",
  "brazier/export": "engine/export/index.ts",
  "brazier/playground": "engine/worker/playground/index.ts",
  "brazier/self-test": "scripts/self-test/index.ts",
};

/** What a script may import, with the file behind each name. */
export const scriptLibraries = (): [string, string][] => Object.entries(LIBRARIES);
