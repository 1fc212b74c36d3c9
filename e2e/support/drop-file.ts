import { basename, resolve } from "node:path";
import type { Page } from "playwright-core";

/** Drags a file of any size from the disk onto the page, and waits until the project has it. */
export async function dropFile(page: Page, path: string): Promise<void> {
  const session = await page.context().newCDPSession(page);
  const data = { items: [], files: [resolve(path)], dragOperationsMask: 1 };
  for (const type of ["dragEnter", "dragOver", "drop"] as const)
    await session.send("Input.dispatchDragEvent", { type, x: 200, y: 300, data });
  await page.getByText(`Added ${basename(path)} to the project`).waitFor();
}
