/** What can be done to the source files, from the editor's bar and from the command list. */
import { entryOf, LANGUAGES } from "../share/document.ts";
import { notify, notifyFailure } from "../store/notices.ts";
import { addSourceFile, currentLanguage, deleteSourceFile, useProject } from "../store/project.ts";
import { showPanel, useView } from "../store/view.ts";

function isEntryShown(verb: string): boolean {
  const { activeFile, document } = useProject.getState();
  const shown = activeFile === entryOf(document);
  if (shown) notify("info", `Run starts at ${activeFile}, so it cannot be ${verb}.`);
  return shown;
}

export function renameFile(): void {
  if (currentLanguage() === "typescript" && isEntryShown("renamed")) return;
  showPanel("editor");
  // A dialog that is closing would take the focus back from the name's field.
  setTimeout(() => useView.setState({ renaming: true }));
}

export function newFile(): void {
  try {
    addSourceFile(`module${LANGUAGES[currentLanguage()].extension}`, "");
    renameFile();
  } catch (error) {
    notifyFailure(error);
  }
}

export function deleteFile(): void {
  const { activeFile } = useProject.getState();
  if (!isEntryShown("deleted") && confirm(`Delete ${activeFile}?`)) deleteSourceFile(activeFile);
}
