import { create } from "zustand";
import { messageOf } from "../ui/format.ts";

export interface Notice {
  readonly level: "info" | "error";
  readonly text: string;
}

const INFO_MILLISECONDS = 5000;

export const useNotices = create<{ notices: readonly Notice[] }>(() => ({ notices: [] }));

export function dismiss(text: string): void {
  useNotices.setState(({ notices }) => ({ notices: notices.filter((notice) => notice.text !== text) }));
}

/** An error stays until it is dismissed. */
export function notify(level: Notice["level"], text: string): void {
  const { notices } = useNotices.getState();
  if (notices.some((notice) => notice.text === text)) return;
  useNotices.setState({ notices: [...notices.slice(-3), { level, text }] });
  if (level === "info") setTimeout(() => dismiss(text), INFO_MILLISECONDS);
}

export const notifyFailure = (error: unknown): void => notify("error", messageOf(error));
