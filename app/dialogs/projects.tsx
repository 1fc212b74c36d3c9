import { Download, Plus, Trash2, Undo2, Upload } from "lucide-react";
import type { ReactNode } from "react";
import { titleOf } from "../share/document.ts";
import { newProject, pickProject, saveProjectFile } from "../shell/commands.ts";
import { storeUnsavedFiles } from "../store/data-files.ts";
import { deleteForGood, KEPT_DAYS } from "../store/deleted-projects.ts";
import { notifyFailure } from "../store/notices.ts";
import {
  deleteProject,
  listProjects,
  openProject,
  restoreProject,
  type StoredProject,
  updateProject,
  useProject,
  useProjectList,
} from "../store/project.ts";
import { showDialog } from "../store/view.ts";
import { Button } from "../ui/controls.tsx";

const closing = (action: () => void) => (): void => {
  showDialog(null);
  action();
};

function remove(id: string): void {
  deleteProject(id);
  storeUnsavedFiles().catch(notifyFailure);
}

function DeletedProject({ id, document }: StoredProject): ReactNode {
  const title = titleOf(document);
  const erase = (): void => {
    if (confirm(`Delete "${title}" and its files for good?`)) deleteForGood(id).catch(notifyFailure);
  };
  return (
    <li>
      <button type="button" aria-label={`Restore ${title}`} onClick={() => restoreProject(id)}>
        <span className="muted">{title}</span>
        <span className="restore">
          <Undo2 size={14} aria-hidden /> Restore
        </span>
      </button>
      <Button label={`Delete ${title} for good`} icon={Trash2} look="icon" onClick={erase} />
    </li>
  );
}

export default function Projects(): ReactNode {
  const { id: current, document } = useProject();
  useProjectList();
  const all = listProjects();
  const projects = all.filter(({ deleted }) => !deleted);
  const deleted = all.filter((project) => project.deleted);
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
        <Button label="New" icon={Plus} onClick={closing(() => newProject("typescript"))} />
        <Button label="New in Python" icon={Plus} onClick={closing(() => newProject("python"))} />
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
            <button
              type="button"
              aria-current={project.id === current}
              onClick={closing(() => openProject(project.id))}
            >
              <span>{titleOf(project.document)}</span>
              <span className="muted">
                {new Date(project.modified).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}
              </span>
            </button>
            <Button
              label={`Delete ${titleOf(project.document)}`}
              icon={Trash2}
              look="icon"
              onClick={() => remove(project.id)}
            />
          </li>
        ))}
      </ul>
      {deleted.length > 0 && (
        <>
          <h3>Deleted</h3>
          <p className="muted">These are kept for {KEPT_DAYS} days, or until storage runs out.</p>
          <ul className="list">
            {deleted.map((project) => (
              <DeletedProject key={project.id} {...project} />
            ))}
          </ul>
        </>
      )}
    </>
  );
}
