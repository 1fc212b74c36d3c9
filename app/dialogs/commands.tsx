import { type KeyboardEvent, type ReactNode, useState } from "react";
import { type Command, COMMANDS, describeKeys } from "../shell/commands.ts";
import { showDialog } from "../store/view.ts";
import { Search } from "../ui/controls.tsx";
import { matches } from "../ui/format.ts";

function perform(command: Command): void {
  showDialog(null);
  command.perform();
}

function moveFocus(event: KeyboardEvent): void {
  const stops = [...event.currentTarget.querySelectorAll<HTMLElement>("input, button")];
  const next = stops[stops.indexOf(event.target as HTMLElement) + ({ ArrowDown: 1, ArrowUp: -1 }[event.key] ?? NaN)];
  if (!next) return;
  event.preventDefault();
  next.focus();
}

export default function Commands(): ReactNode {
  const [query, setQuery] = useState("");
  const found = COMMANDS.filter(({ title }) => title !== "Commands" && matches(query, title));
  return (
    <div className="commands" onKeyDown={moveFocus}>
      <Search label="Search commands" value={query} onChange={setQuery} onEnter={() => found[0] && perform(found[0])} />
      {found.length === 0 && <p className="muted">No command has that name.</p>}
      <ul className="list">
        {found.map((command) => (
          <li key={command.title}>
            <button type="button" onClick={() => perform(command)}>
              {command.title}
              {command.keys && <kbd>{describeKeys(command.keys)}</kbd>}
            </button>
          </li>
        ))}
      </ul>
    </div>
  );
}
