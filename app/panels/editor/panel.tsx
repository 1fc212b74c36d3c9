import { Pencil, Plus, Trash2 } from "lucide-react";
import type { ReactNode } from "react";
import { useShallow } from "zustand/react/shallow";
import { SourceEditor } from "../../editor/source-editor.tsx";
import { ENTRY } from "../../share/document.ts";
import { deleteFile, newFile, renameFile } from "../../shell/file-commands.ts";
import { notifyFailure } from "../../store/notices.ts";
import { renameSourceFile, useProject } from "../../store/project.ts";
import { showPanel, useView } from "../../store/view.ts";
import { Button } from "../../ui/controls.tsx";

function FileTabs(): ReactNode {
  const names = useProject(useShallow((state) => Object.keys(state.document.files)));
  const active = useProject((state) => state.activeFile);
  const renaming = useView((state) => state.renaming);
  const rename = (name: string): void => {
    useView.setState({ renaming: false });
    try {
      if (name) renameSourceFile(active, name.endsWith(".ts") ? name : `${name}.ts`);
    } catch (error) {
      notifyFailure(error);
    }
  };
  return (
    <div className="bar file-tabs" role="group" aria-label="Source files">
      {names.map((name) =>
        renaming && name === active ? (
          <input
            key={name}
            aria-label="File name"
            defaultValue={name}
            autoFocus
            onFocus={(event) => event.target.select()}
            onBlur={(event) => rename(event.target.value.trim())}
            onKeyDown={(event) => {
              if (event.key === "Escape") event.currentTarget.value = name;
              if (event.key !== "Enter" && event.key !== "Escape") return;
              event.currentTarget.blur();
              showPanel("editor", true);
            }}
          />
        ) : (
          <button
            key={name}
            type="button"
            className="file-tab"
            aria-pressed={name === active}
            onClick={() => useProject.setState({ activeFile: name })}
          >
            {name}
          </button>
        ),
      )}
      <Button label="New file" icon={Plus} look="icon" onClick={newFile} />
      <span className="spacer" />
      {active !== ENTRY && (
        <>
          <Button label="Rename file" icon={Pencil} look="icon" onClick={renameFile} />
          <Button label="Delete file" icon={Trash2} look="icon" onClick={deleteFile} />
        </>
      )}
    </div>
  );
}

export default function EditorPanel(): ReactNode {
  return (
    <>
      <FileTabs />
      <SourceEditor />
    </>
  );
}
