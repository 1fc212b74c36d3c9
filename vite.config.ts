import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";
import { digits } from "./scripts/vite/digits.ts";
import { engineBundle } from "./scripts/vite/engine-bundle.ts";
import { engineTypes } from "./scripts/vite/engine-types.ts";
import { leanMonaco } from "./scripts/vite/lean-monaco.ts";
import { manual } from "./scripts/vite/manual.ts";
import { ISOLATION_HEADERS, offline } from "./scripts/vite/offline.ts";
import { preload } from "./scripts/vite/preload.ts";
import { chunkFileNames, pythonAssets } from "./scripts/vite/python.ts";
import { recordings } from "./scripts/vite/recordings.ts";

export default defineConfig({
  // Relative URLs let the site live under any path.
  base: "./",
  cacheDir: ".cache/vite",
  plugins: [
    react(),
    engineBundle(),
    engineTypes(),
    pythonAssets(),
    digits(),
    recordings(),
    manual(),
    offline(),
    leanMonaco(),
    preload("app/panels/editor/panel.tsx", /jetbrains-mono/),
  ],
  // The editor's types are made under .cache with a tsconfig.json, and Vite reloads the page when it sees one change.
  server: { headers: ISOLATION_HEADERS, watch: { ignored: ["**/.cache/editor-types/**"] } },
  preview: { headers: ISOLATION_HEADERS },
  worker: { format: "es" },
  optimizeDeps: { entries: ["index.html", "app/**/*.worker.ts"], exclude: ["naga-wasm"] },
  build: {
    outDir: "dist/site",
    target: "es2022",
    chunkSizeWarningLimit: 8000,
    reportCompressedSize: false,
    rolldownOptions: { checks: { pluginTimings: false }, output: { chunkFileNames } },
  },
});
