import { notify } from "../store/notices.ts";
import type { Files } from "./edits.ts";

/** Times the variants of the open project, or of other files with its settings. */
export const speedUp = (files?: Files): Promise<void> =>
  import("./climb.ts").then(
    ({ climb }) => climb(files),
    () => notify("error", "A part of the app could not be downloaded. Reload the page: your work is kept."),
  );
