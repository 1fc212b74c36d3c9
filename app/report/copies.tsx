/** The other forms in which results leave the app. */
import { AppWindow, FileText, Image } from "lucide-react";
import { type ReactNode, useState } from "react";
import { titleOf } from "../share/document.ts";
import { useProject } from "../store/project.ts";
import { useResults } from "../store/results.ts";
import { Button } from "../ui/controls.tsx";
import { offerFile } from "../ui/offer-file.ts";
import { EMBED_QUERY } from "./address.ts";
import { drawPicture } from "./picture.ts";
import { comparisonsOf, toMarkdown } from "./summary.ts";

/** `link` gives the project's link, if it fits in one. */
export default function Copies({ link }: { link(): Promise<string | null> }): ReactNode {
  const document = useProject((state) => state.document);
  const all = useResults();
  const [said, say] = useState("");
  const [comparison] = comparisonsOf(all.at(0));
  const title = titleOf(document);
  if (all.length === 0) return null;

  /** Safari lets only the click itself write, so the clipboard gets a promise. */
  const copy = async (what: string, type: string, fileName: string, making: Promise<Blob | string>): Promise<void> => {
    const blob = making.then((content) => new Blob([content], { type }));
    try {
      await navigator.clipboard.write([new ClipboardItem({ [type]: blob })]);
      say(`Copied ${what}.`);
    } catch {
      offerFile(fileName, await blob);
      say(`The browser would not copy ${what}, so it was downloaded.`);
    }
  };
  const markdown = async (): Promise<string> => toMarkdown(document, all, await link());
  const frame = async (): Promise<string> => {
    const url = Object.assign(new URL((await link()) ?? location.href), { search: EMBED_QUERY });
    // A frame cannot grow with its content, so this is what it takes on a phone.
    const height = 165 + 42 * (comparison?.rows.length ?? 6) + (all[0].speedup?.rungs[0].note ? 36 : 0);
    const name = title.replace(/[&"<]/g, (sign) => `&#${sign.charCodeAt(0)};`);
    return `<iframe src="${url.href}" title="${name}" width="720" height="${height}" style="max-width: 100%; border: 0"></iframe>`;
  };
  return (
    <div className="copies" role="group" aria-label="Copy the results">
      <Button
        label="Copy as Markdown"
        icon={FileText}
        onClick={() => void copy("the Markdown", "text/plain", `${title}.md`, markdown())}
      />
      {comparison && (
        <Button
          label="Copy as a picture"
          icon={Image}
          onClick={() => void copy("the picture", "image/png", `${title}.png`, drawPicture(title, comparison))}
        />
      )}
      <Button
        label="Copy a frame"
        icon={AppWindow}
        onClick={() => void copy("the frame's HTML", "text/plain", `${title}.html`, frame())}
      />
      <span className="muted" aria-live="polite">
        {said}
      </span>
    </div>
  );
}
