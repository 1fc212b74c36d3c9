import { Download, Plus, Trash2, Upload } from "lucide-react";
import { type ReactNode, useReducer } from "react";
import { titleOf } from "../share/document.ts";
import { newProject, pickProject, saveProjectFile } from "../shell/commands.ts";
import { deleteDataFiles } from "../store/data-files.ts";
import { notifyFailure } from "../store/notices.ts";
import {
  deleteProject,
  listProjects,
  openProject,
  type StoredProject,
  updateProject,
  useProject,
} from "../store/project.ts";
import { showDialog } from "../store/view.ts";
import { Button } from "../ui/controls.tsx";

const closing = (action: () => void) => (): void => {
  showDialog(null);
  action();
};

export default function Projects(): ReactNode {
  const { id: current, document } = useProject();
  const [, refresh] = useReducer((count: number) => count + 1, 0);
  const projects = listProjects();
  const remove = ({ id, document: stored }: StoredProject): void => {
    if (!confirm(`Delete "${titleOf(stored)}" and its files?`)) return;
    deleteProject(id);
    deleteDataFiles(id).catch(notifyFailure);
    refresh();
  };
  return (
    <>
      <label className="field">
        Name of this project
        <input
          value={document.name}
          maxLength={100}
          onChange={(event) => updateProject({ name: event.target.value })}
        />
      </label>
      <div className="actions start">
        <Button label="New" icon={Plus} onClick={closing(newProject)} />
        <Button label="Import" icon={Upload} onClick={closing(pickProject)} />
        <Button label="Export" icon={Download} onClick={saveProjectFile} />
      </div>
      <h3>Saved in this browser</h3>
      {projects.length === 0 && (
        <p className="muted">Nothing yet. An example or a link becomes your project when you change it.</p>
      )}
      <ul className="list">
        {projects.map((project) => (
          <li key={project.id}>
            <button type="button" aria-current={project.id === current} onClick={closing(() => openProject(project))}>
              <span>{titleOf(project.document)}</span>
              <span className="muted">
                {new Date(project.modified).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}
              </span>
            </button>
            <Button
              label={`Delete ${titleOf(project.document)}`}
              icon={Trash2}
              look="icon"
              onClick={() => remove(project)}
            />
          </li>
        ))}
      </ul>
    </>
  );
}
