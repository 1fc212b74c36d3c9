import type { ReactNode } from "react";
import { useShallow } from "zustand/react/shallow";
import { entryOf, MAX_ARGUMENTS_LENGTH } from "../share/document.ts";
import { argumentsOf, updateProject, useProject, writeArguments } from "../store/project.ts";
import { Select } from "../ui/controls.tsx";

/** What Run does in a Python project, as one would type it in a shell. */
export function CommandLine({ onEnter }: { onEnter?(): void }): ReactNode {
  const names = useProject(useShallow(({ document }) => Object.keys(document.files)));
  const entry = useProject(({ document }) => entryOf(document));
  const text = useProject(({ document }) => argumentsOf(document));
  return (
    <div className="command-line" role="group" aria-label="Command line">
      <span className="muted">python</span>
      <Select
        label="Script to run"
        value={entry}
        options={names.map((name) => [name, name] as const)}
        onChange={(next) => updateProject({ entry: next })}
      />
      <input
        aria-label="Arguments"
        placeholder="arguments"
        value={text}
        maxLength={MAX_ARGUMENTS_LENGTH}
        spellCheck={false}
        autoCapitalize="off"
        autoCorrect="off"
        onChange={(event) => writeArguments(event.target.value)}
        onKeyDown={(event) => event.key === "Enter" && onEnter?.()}
      />
    </div>
  );
}
