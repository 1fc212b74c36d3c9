import { Pencil, Plus, Trash2 } from "lucide-react";
import type { ReactNode } from "react";
import { useShallow } from "zustand/react/shallow";
import { SourceEditor } from "../../editor/source-editor.tsx";
import { run } from "../../sandbox/runner.ts";
import { entryOf, LANGUAGES } from "../../share/document.ts";
import { CommandLine } from "../../shell/command-line.tsx";
import { deleteFile, newFile, renameFile } from "../../shell/file-commands.ts";
import { ExampleLanguage } from "../../shell/language-switch.tsx";
import { notifyFailure } from "../../store/notices.ts";
import { renameSourceFile, useLanguage, useProject } from "../../store/project.ts";
import { showPanel, useView } from "../../store/view.ts";
import { Button } from "../../ui/controls.tsx";

function FileTabs(): ReactNode {
  const names = useProject(useShallow((state) => Object.keys(state.document.files)));
  const active = useProject((state) => state.activeFile);
  const isEntry = useProject((state) => entryOf(state.document) === active);
  const language = useLanguage();
  const { extension } = LANGUAGES[language];
  const renaming = useView((state) => state.renaming);
  const rename = (name: string): void => {
    useView.setState({ renaming: false });
    try {
      if (name) renameSourceFile(active, name.endsWith(extension) ? name : name + extension);
    } catch (error) {
      notifyFailure(error);
    }
  };
  return (
    <div className="bar wraps file-tabs" role="group" aria-label="Source files">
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
            title={name}
            aria-pressed={name === active}
            onClick={() => useProject.setState({ activeFile: name })}
          >
            {name}
          </button>
        ),
      )}
      <Button label="New file" icon={Plus} look="icon" onClick={newFile} />
      <span className="spacer" />
      {(!isEntry || language === "python") && (
        <Button label="Rename file" icon={Pencil} look="icon" onClick={renameFile} />
      )}
      {!isEntry && <Button label="Delete file" icon={Trash2} look="icon" onClick={deleteFile} />}
      <ExampleLanguage />
    </div>
  );
}

export default function EditorPanel(): ReactNode {
  const isPython = useLanguage() === "python";
  return (
    <>
      <FileTabs />
      <SourceEditor />
      {isPython && <CommandLine onEnter={() => void run()} />}
    </>
  );
}
