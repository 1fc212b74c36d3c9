import { create } from "zustand";
import { useProject } from "./project.ts";

interface Question {
  readonly url: URL;
  answer(allowed: boolean): void;
}

export const useConsent = create<{ questions: readonly Question[] }>(() => ({ questions: [] }));

/** Consent holds for one host and one project, until the tab closes. */
const granted = new Set<string>();
/** A run gets one question for each host, so that a script cannot nag. */
const asked = new WeakMap<AbortSignal, Map<string, Promise<boolean>>>();

export function askConsent(url: URL, run: AbortSignal): Promise<boolean> {
  const key = `${useProject.getState().id} ${url.origin}`;
  if (granted.has(key)) return Promise.resolve(true);
  const answers = asked.get(run) ?? new Map<string, Promise<boolean>>();
  const answer =
    answers.get(key) ??
    new Promise<boolean>((resolve) => {
      const question: Question = {
        url,
        answer(allowed) {
          if (allowed) granted.add(key);
          useConsent.setState(({ questions }) => ({ questions: questions.filter((item) => item !== question) }));
          resolve(allowed);
        },
      };
      run.addEventListener("abort", () => question.answer(false));
      useConsent.setState(({ questions }) => ({ questions: [...questions, question] }));
    });
  asked.set(run, answers.set(key, answer));
  return answer;
}
