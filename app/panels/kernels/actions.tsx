import { FilePlus, Flag } from "lucide-react";
import type { ReactNode } from "react";
import type { KernelArtifact, ListingArtifact } from "../../../engine/protocol/index.ts";
import { KERNEL_LANGUAGES, starterOf } from "../../analysis/own-kernel.ts";
import { LANGUAGES } from "../../share/document.ts";
import { addSourceFile, useLanguage } from "../../store/project.ts";
import { type RaceState, useRace } from "../../store/race.ts";
import { showPanel } from "../../store/view.ts";
import { Button } from "../../ui/controls.tsx";

function openRace(subject: RaceState["subject"]): void {
  useRace.setState({ subject });
  showPanel("race");
}

export function KernelActions({ kernel, listing }: { kernel: KernelArtifact; listing: ListingArtifact }): ReactNode {
  const language = useLanguage();
  const { name, interface: replaces } = kernel;
  if (listing.language === "wgsl")
    return <Button label="Edit and race" icon={Flag} onClick={() => openRace({ name, original: listing.text })} />;
  const open = (): void => {
    addSourceFile((name.replace(/\W+/g, "_").slice(0, 40) || "kernel") + LANGUAGES[language].extension, listing.text);
    showPanel("editor");
  };
  const original = replaces && starterOf(kernel, replaces, language);
  return (
    <>
      {listing.language === KERNEL_LANGUAGES[language] && (
        <Button label="Open in editor" icon={FilePlus} look="icon" onClick={open} />
      )}
      {original && (
        <Button
          label={original === listing.text ? "Edit and race" : "Race your own"}
          title={`Write it in ${language === "python" ? "Triton" : "the block language"}, and race that`}
          icon={Flag}
          onClick={() => openRace({ name, original, replaces })}
        />
      )}
    </>
  );
}
