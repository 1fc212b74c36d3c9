import { create } from "zustand";
import { useProject } from "./project.ts";

interface Question {
  readonly url: URL;
  /** The package that is wanted from PyPI. */
  readonly wanted?: string;
  answer(allowed: boolean): void;
}

export const useConsent = create<{ questions: readonly Question[] }>(() => ({ questions: [] }));

/** Consent holds for one host, or one package of PyPI's, and one project, until the tab closes. */
const granted = new Set<string>();
/** A run gets one question for each host, so that a script cannot nag. */
const asked = new WeakMap<AbortSignal, Map<string, Promise<boolean>>>();

export function askConsent(url: URL, run: AbortSignal, wanted?: string): Promise<boolean> {
  const key = `${useProject.getState().id} ${wanted === undefined ? url.origin : `package ${wanted}`}`;
  if (granted.has(key)) return Promise.resolve(true);
  const answers = asked.get(run) ?? new Map<string, Promise<boolean>>();
  const answer =
    answers.get(key) ??
    new Promise<boolean>((resolve) => {
      const question: Question = {
        url,
        wanted,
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
