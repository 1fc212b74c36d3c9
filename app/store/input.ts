import { create } from "zustand";
import { showPanel } from "./view.ts";

interface Wanted {
  readonly prompt: string;
  answer(text: string): void;
}

/** The lines that the script waits for, the first of which the console asks for. */
export const useInput = create<{ wanted: readonly Wanted[] }>(() => ({ wanted: [] }));

const MOST_WANTED = 100;

export function askForLine(prompt: string, run: AbortSignal): Promise<string> {
  const { length } = useInput.getState().wanted;
  if (length >= MOST_WANTED)
    throw new Error(`A script may wait for at most ${MOST_WANTED} lines at once. Is an await missing?`);
  return new Promise((resolve) => {
    const answered = new AbortController();
    const own: Wanted = {
      prompt,
      answer(text) {
        answered.abort();
        useInput.setState(({ wanted }) => ({ wanted: wanted.filter((item) => item !== own) }));
        resolve(text);
      },
    };
    run.addEventListener("abort", () => own.answer(""), { signal: answered.signal });
    useInput.setState(({ wanted }) => ({ wanted: [...wanted, own] }));
    if (length === 0) showPanel("console");
  });
}
