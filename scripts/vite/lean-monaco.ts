import type { Plugin } from "vite";

/** Features that are switched off, or that no language here provides for. Each would slow a first visit. */
const UNUSED = [
  "anchorSelect",
  "codelens",
  "colorPicker",
  "diffEditorBreadcrumbs",
  "dropOrPasteInto",
  "floatingMenu",
  "folding",
  "gpu",
  "inlayHints",
  "inlineCompletions",
  "inlineProgress",
  "inPlaceReplace",
  "inspectTokens",
  "linkedEditing",
  "placeholderText",
  "sectionHeaders",
  "semanticTokens",
  "stickyScroll",
  "toggleHighContrast",
];
const UNUSED_IMPORT = new RegExp(`^import '.*/(${UNUSED.join("|")})/.*';$`, "gm");

/**
 * Leaves out what the app never uses. Importing only the wanted features would not do, since Monaco's language
 * services import them all again.
 */
export function leanMonaco(): Plugin {
  return {
    name: "brazier-lean-monaco",
    enforce: "pre",
    transform: {
      filter: { id: /monaco-editor\/.*\/(register\.all|common\/workers|typescript\/workerManager)\.js$/ },
      // The editor starts a TypeScript worker of its own, so Monaco's default would be 7 MB that nothing loads.
      handler: (code) => code.replace(UNUSED_IMPORT, "").replace(/createWorker: .*ts\.worker\.js.*/, ""),
    },
  };
}
