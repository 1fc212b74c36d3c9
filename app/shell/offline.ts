import { notify } from "../store/notices.ts";

const NEW_RELEASE =
  "A new release of Brazier is out. This tab keeps working, and a reload brings it with your work kept.";
/** Fetching the whole site must not compete with the first keystrokes. */
const DELAY_MILLISECONDS = 2000;

async function register(): Promise<void> {
  const registration = await navigator.serviceWorker.register("./service-worker.js");
  const entry = document.querySelector<HTMLScriptElement>("script[type=module]")?.getAttribute("src") ?? "";
  // The page comes from the network, so it may be the new release already.
  const announce = async (): Promise<void> => {
    const page = await fetch("./index.html", { cache: "no-cache" });
    if (page.ok && !(await page.text()).includes(entry)) notify("info", NEW_RELEASE);
  };
  registration.addEventListener("updatefound", () => {
    if (registration.active) announce().catch(() => undefined);
  });
  document.addEventListener("visibilitychange", () => {
    if (!document.hidden) registration.update().catch(() => undefined);
  });
}

/** Python is large, so it is kept only for those who use it. */
export async function keepPythonOffline(): Promise<void> {
  const { active, waiting, installing } = await navigator.serviceWorker.ready;
  for (const worker of [active, waiting, installing]) worker?.postMessage("keep Python");
}

/** Where a browser forbids service workers, the site still works online. */
export function enableOffline(): void {
  if (import.meta.env.PROD) setTimeout(() => void register().catch(() => undefined), DELAY_MILLISECONDS);
}
