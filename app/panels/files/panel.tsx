import { Download, Folder, Pencil, Trash2, Upload } from "lucide-react";
import type { ReactNode } from "react";
import { receiveFiles } from "../../share/receive.ts";
import { deleteDataFile, type ProjectFile, renameDataFile, useDataFiles } from "../../store/data-files.ts";
import { notifyFailure } from "../../store/notices.ts";
import { useLanguage } from "../../store/project.ts";
import { Button, Empty, Scroller } from "../../ui/controls.tsx";
import { formatBytes } from "../../ui/format.ts";
import { offerFile, pickFiles } from "../../ui/offer-file.ts";

const READERS: readonly (readonly [RegExp, string])[] = [
  [/\.(safetensors|pth?|ckpt|np[yz])$/i, "readTensors"],
  [/\.(png|jpe?g|webp|gif|bmp)$/i, "readImage"],
  [/\.(wav|mp3|ogg|flac|m4a)$/i, "readAudio"],
  [/\.(txt|csv|tsv|json|md)$/i, "readText"],
];

const readerOf = (name: string): string => READERS.find(([pattern]) => pattern.test(name))?.[1] ?? "readBytes";

function remove(file: ProjectFile): void {
  if (confirm(`Delete ${file.name}?`)) deleteDataFile(file).catch(notifyFailure);
}

function rename(file: ProjectFile, hasFolders: boolean): void {
  const name = prompt(`New name for ${file.name}${hasFolders ? ", with its folders" : ""}:`, file.name)?.trim();
  if (name) renameDataFile(file, name).catch(notifyFailure);
}

export default function FilesPanel(): ReactNode {
  const files = useDataFiles((state) => state.files);
  const isPython = useLanguage() === "python";
  const add = (
    <Button label="Add files" icon={Upload} onClick={() => pickFiles((picked) => void receiveFiles(picked))} />
  );
  if (files.length === 0) {
    return (
      <Empty icon={Folder} title="No data files">
        Drop text, weights, arrays, images or audio anywhere on the page.{isPython && " A script opens them by name."}{" "}
        {add}
      </Empty>
    );
  }
  return (
    <Scroller label="Data files">
      <table className="table files">
        <thead>
          <tr>
            <th>File</th>
            <th className="number">Size</th>
            {!isPython && <th className="wide-only">Read it with</th>}
            <th className="number">{add}</th>
          </tr>
        </thead>
        <tbody>
          {files.map((file) => (
            <tr key={file.name}>
              <td className="wrap">
                {file.name} {file.author === "script" && <span className="badge">saved by the script</span>}
              </td>
              <td className="number">{formatBytes(file.blob.size)}</td>
              {!isPython && (
                <td className="wide-only">
                  <code>{readerOf(file.name)}</code>
                </td>
              )}
              <td className="number">
                <Button
                  label={`Download ${file.name}`}
                  icon={Download}
                  look="icon"
                  onClick={() => offerFile(file.name, file.blob)}
                />
                <Button
                  label={`Rename ${file.name}`}
                  icon={Pencil}
                  look="icon"
                  onClick={() => rename(file, isPython)}
                />
                <Button label={`Delete ${file.name}`} icon={Trash2} look="icon" onClick={() => remove(file)} />
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </Scroller>
  );
}
