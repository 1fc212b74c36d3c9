import react from "@vitejs/plugin-react";
import { defineConfig, type Plugin } from "vite";
import { digits } from "./scripts/vite/digits.ts";
import { engineBundle } from "./scripts/vite/engine-bundle.ts";
import { engineTypes } from "./scripts/vite/engine-types.ts";
import { ISOLATION_HEADERS, offline } from "./scripts/vite/offline.ts";
import { recordings } from "./scripts/vite/recordings.ts";

/** The editor starts a TypeScript worker of its own, so Monaco's default would be 7 MB that nothing loads. */
const withoutDefaultWorker: Plugin = {
  name: "brazier-without-default-worker",
  enforce: "pre",
  transform: {
    filter: { id: /typescript\/workerManager\.js$/ },
    handler: (code) => code.replace(/createWorker: .*ts\.worker\.js.*/, ""),
  },
};

export default defineConfig({
  // Relative URLs let the site live under any path.
  base: "./",
  cacheDir: ".cache/vite",
  plugins: [react(), engineBundle(), engineTypes(), digits(), recordings(), offline(), withoutDefaultWorker],
  server: { headers: ISOLATION_HEADERS },
  preview: { headers: ISOLATION_HEADERS },
  worker: { format: "es" },
  optimizeDeps: { entries: ["index.html", "app/**/*.worker.ts"], exclude: ["naga-wasm"] },
  build: {
    outDir: "dist/site",
    target: "es2022",
    chunkSizeWarningLimit: 8000,
    reportCompressedSize: false,
    rolldownOptions: { checks: { pluginTimings: false } },
  },
});
