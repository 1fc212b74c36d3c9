import { Copy, Download } from "lucide-react";
import { type ReactNode, useEffect, useState } from "react";
import { encodeLink, MAX_LINK_LENGTH } from "../share/link.ts";
import { currentDocument, exportProject } from "../share/transfer.ts";
import { useDataFiles } from "../store/data-files.ts";
import { notifyFailure } from "../store/notices.ts";
import { Button, Check } from "../ui/controls.tsx";
import { plural } from "../ui/format.ts";

export default function Share(): ReactNode {
  const [withResults, setWithResults] = useState(true);
  /** Undefined while it is made, and null if the project is too large. */
  const [link, setLink] = useState<string | null>();
  const [copied, setCopied] = useState("");
  const dataFiles = useDataFiles((state) => state.files.length);
  useEffect(() => {
    let wanted = true;
    encodeLink(currentDocument(withResults)).then((fragment) => {
      if (wanted) setLink(fragment && new URL(fragment, location.href).href);
    }, notifyFailure);
    return () => void (wanted = false);
  }, [withResults]);
  const copy = async (): Promise<void> => {
    try {
      await navigator.clipboard.writeText(link ?? "");
      setCopied("Copied.");
    } catch {
      setCopied("The browser would not copy it: select the link and copy it yourself.");
    }
  };
  return (
    <>
      {link === null ? (
        <p role="alert">
          This project is too large for a link, which holds {MAX_LINK_LENGTH.toLocaleString("en")} characters. Share it
          as a file.
        </p>
      ) : (
        <>
          <input aria-label="Link" readOnly value={link ?? ""} onFocus={(event) => event.target.select()} />
          <p className="muted">
            The link itself holds the code, the settings, your edited kernels and the selection. Nothing goes to a
            server.
            {dataFiles > 0 && ` It leaves out the ${plural(dataFiles, "data file")}, which a project file includes.`}
          </p>
        </>
      )}
      <Check
        label="Include charts and benchmarks, with the name of my device"
        value={withResults}
        onChange={setWithResults}
      />
      <div className="actions">
        <span className="spacer muted" role="status">
          {copied}
        </span>
        <Button
          label="Project file"
          icon={Download}
          look={link === null ? "primary" : "plain"}
          onClick={() => void exportProject(withResults).catch(notifyFailure)}
        />
        {link !== null && (
          <Button label="Copy link" icon={Copy} look="primary" disabled={!link} onClick={() => void copy()} />
        )}
      </div>
    </>
  );
}
