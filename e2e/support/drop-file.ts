import { basename, resolve } from "node:path";
import type { Page } from "playwright-core";

/** Drags a file of any size from the disk onto the page, and waits until the project has it. */
export async function dropFile(page: Page, path: string): Promise<void> {
  const session = await page.context().newCDPSession(page);
  const data = { items: [], files: [resolve(path)], dragOperationsMask: 1 };
  const send = (type: "dragEnter" | "dragOver" | "drop"): Promise<unknown> =>
    session.send("Input.dispatchDragEvent", { type, x: 200, y: 300, data });
  for (const type of ["dragEnter", "dragOver"] as const) await send(type);
  // A new element under the pointer takes a drop only after it has been entered and crossed.
  await page.locator(".drop-zone").waitFor();
  for (const type of ["dragOver", "dragOver", "drop"] as const) await send(type);
  await page.getByText(`Added ${basename(path)} to the project`).waitFor();
}
