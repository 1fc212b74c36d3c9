import { type ReactNode, useCallback, useEffect, useMemo, useState } from "react";
import type { KernelArtifact, KernelLanguage, ListingArtifact } from "../../engine/protocol/index.ts";
import type { KernelEntry } from "../analysis/catalog.ts";
import type { Translation } from "../analysis/metal.ts";
import { KERNEL_LANGUAGES } from "../analysis/own-kernel.ts";
import { CodeView } from "../editor/code-view.tsx";
import type { Language as ProjectLanguage } from "../share/document.ts";
import { notifyFailure } from "../store/notices.ts";
import { useLanguage } from "../store/project.ts";
import { select, useFocus, useSelection } from "../store/selection.ts";
import { Segments, Select } from "./controls.tsx";

export type Language = KernelLanguage | "metal";

export const LANGUAGES: Readonly<Record<Language, { title: string; syntax: string }>> = {
  loop: { title: "Loops", syntax: "ir" },
  block: { title: "Block", syntax: "block" },
  triton: { title: "Triton", syntax: "python" },
  wgsl: { title: "WGSL", syntax: "wgsl" },
  metal: { title: "Metal", syntax: "cpp" },
  wat: { title: "WASM", syntax: "ir" },
};

const sourceOf = (language: Language): KernelLanguage => (language === "metal" ? "wgsl" : language);
const listingsOf = (kernel: KernelArtifact, language: Language): ListingArtifact[] =>
  kernel.listings.filter((listing) => listing.language === sourceOf(language));

/** The code that the device runs, where there is some. */
export const machineLanguage = (kernel: KernelArtifact): Language =>
  (["wgsl", "wat", "block"] as const).find((language) => listingsOf(kernel, language).length > 0) ?? "loop";

/** WASM text runs to thousands of lines that few can read, so the CPU's kernels open in a higher language. */
const firstLanguage = (available: readonly Language[], project: ProjectLanguage): Language =>
  (["wgsl", KERNEL_LANGUAGES[project], "block"] as const).find((language) => available.includes(language)) ?? "loop";

function useMetal(listing: ListingArtifact | undefined): Translation | undefined {
  const [done, setDone] = useState<{ listing: ListingArtifact; metal: Translation }>();
  useEffect(() => {
    if (!listing) return;
    import("../analysis/metal.ts")
      .then(({ toMetal }) => toMetal(listing))
      .then((metal) => setDone({ listing, metal }), notifyFailure);
  }, [listing]);
  if (!listing) return undefined;
  return done?.listing === listing ? done.metal : TRANSLATING;
}

const TRANSLATING: Translation = { text: "// Translating…", lineCalls: [] };
const NO_CODE: Translation = { text: "// This kernel has no listing.", lineCalls: [] };

interface Props {
  readonly entry: KernelEntry;
  /** The panel that it is in. */
  readonly panel: string;
  actions?(listing: ListingArtifact): ReactNode;
}

/** A kernel in each of its languages, linked line by line to the selection. */
export function KernelCode({ entry: { kernel, program }, panel, actions }: Props): ReactNode {
  const [wanted, setWanted] = useState<Language>();
  const [part, setPart] = useState(0);
  const focus = useFocus();
  const project = useLanguage();
  const whole = useSelection(({ selection }) => selection?.kind === "kernel" && !selection.calls);
  const available = (Object.keys(LANGUAGES) as Language[]).filter((item) => listingsOf(kernel, item).length > 0);
  const language = wanted && available.includes(wanted) ? wanted : firstLanguage(available, project);
  const listings = listingsOf(kernel, language);
  const listing: ListingArtifact | undefined = listings[part] ?? listings[0];
  const shown = useMetal(language === "metal" ? listing : undefined) ?? listing ?? NO_CODE;

  const highlighted = useMemo(
    () => shown.lineCalls.flatMap((calls, index) => (!whole && focus.hasCalls(program, calls) ? [index + 1] : [])),
    [shown, whole, focus, program],
  );
  const onLine = useCallback(
    (line: number) => {
      const calls = shown.lineCalls[line - 1];
      select({ kind: "kernel", kernel: kernel.id, calls: calls?.length ? calls : undefined }, panel);
    },
    [shown, kernel, panel],
  );

  return (
    <>
      <div className="bar wraps">
        <Segments
          label="Language"
          value={language}
          options={available.map((item) => [item, LANGUAGES[item].title])}
          onChange={setWanted}
        />
        {listings.length > 1 && (
          <Select
            label="Dispatch"
            value={listings.indexOf(listing)}
            options={listings.map(({ title }, index) => [index, title])}
            onChange={setPart}
          />
        )}
        <span className="spacer" />
        {listing && language !== "metal" && actions?.(listing)}
      </div>
      <CodeView text={shown.text} language={LANGUAGES[language].syntax} highlighted={highlighted} onLine={onLine} />
    </>
  );
}
