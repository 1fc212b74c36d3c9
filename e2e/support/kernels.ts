import type { Page } from "@playwright/test";
import type { ProjectDocument } from "../../app/share/document.ts";
import type { Ide } from "./ide.ts";

/** Races a module in the project's language against the first kernel that the filter finds. */
export async function raceOwn(ide: Ide, filter: string, rewrite: (starter: string) => string): Promise<void> {
  const kernels = await ide.show("Kernels");
  await kernels.getByLabel("Filter kernels").fill(filter);
  await kernels.getByRole("button", { name: "Loops" }).click();
  await ide.button("Race your own").click();
  const editor = ide.page.getByTestId("shader");
  // The first change stores the edit, with the text that it began as.
  await ide.replace(" ", editor);
  const { original } = (await storedEdits(ide.page)).at(-1) ?? { original: "" };
  await ide.replace(rewrite(original), editor);
  await ide.button("Race").click();
}

export async function storedEdits(page: Page): Promise<ProjectDocument["edits"]> {
  const stored = await page.evaluate(() => Object.entries(localStorage).filter(([key]) => key.includes("project")));
  return stored.flatMap(([, text]) => JSON.parse(text).document?.edits ?? []);
}
