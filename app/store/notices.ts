import { create } from "zustand";
import { messageOf } from "../ui/format.ts";

export interface Notice {
  readonly level: "info" | "error";
  readonly text: string;
  /** What it is about, so that it can be taken back when that has passed. */
  readonly topic?: "link" | "storage" | "project" | "progress";
  readonly action?: { readonly label: string; perform(): unknown };
}

const INFO_MILLISECONDS = 5000;
const UNDO_MILLISECONDS = 30_000;

export const useNotices = create<{ notices: readonly Notice[] }>(() => ({ notices: [] }));

function drop(matches: (notice: Notice) => boolean): void {
  const { notices } = useNotices.getState();
  if (notices.some(matches)) useNotices.setState({ notices: notices.filter((notice) => !matches(notice)) });
}

export const dismiss = (notice: Notice): void => drop((item) => item === notice);
export const retract = (topic: NonNullable<Notice["topic"]>): void => drop((notice) => notice.topic === topic);

/** An error, or word of work in progress, stays until it is dismissed or retracted. */
export function notify(level: Notice["level"], text: string, rest: Pick<Notice, "topic" | "action"> = {}): void {
  const notice = { level, text, ...rest };
  const others = useNotices.getState().notices.filter((item) => item.text !== text);
  useNotices.setState({ notices: [...others.slice(-3), notice] });
  if (level === "info" && rest.topic !== "progress")
    setTimeout(() => dismiss(notice), rest.action ? UNDO_MILLISECONDS : INFO_MILLISECONDS);
}

/** The offer ends when another project opens. */
export const offerUndo = (text: string, perform: () => unknown): void =>
  notify("info", text, { topic: "project", action: { label: "Undo", perform } });

export const notifyFailure = (error: unknown): void => notify("error", messageOf(error));
