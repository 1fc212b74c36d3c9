/** Playwright drives only its own build of WebKit, so the system's is spoken to in WebDriver. */
import { spawn } from "node:child_process";
import { expect } from "@playwright/test";
import { listen } from "./servers.ts";

export interface WebKit {
  visit(url: string): Promise<void>;
  evaluate<T, A>(work: (argument: A) => T, argument?: A): Promise<Awaited<T>>;
  textOf(selector: string): Promise<string>;
  /** Waits for the element. */
  click(selector: string): Promise<void>;
  close(): Promise<void>;
}

export async function launchWebKit(): Promise<WebKit> {
  const spare = await listen(() => undefined);
  spare.close();
  const driver = spawn("xvfb-run", ["-a", "WebKitWebDriver", `--port=${new URL(spare.url).port}`, "--host=127.0.0.1"], {
    env: { ...process.env, WEBKIT_DISABLE_COMPOSITING_MODE: "1" },
    stdio: "ignore",
    detached: true,
  });
  const end = (): unknown => driver.pid && process.kill(-driver.pid);
  const send = async <T>(path: string, body?: object, method = "POST"): Promise<T> => {
    const response = await fetch(spare.url + path, { method, body: body && JSON.stringify(body) });
    const { value } = (await response.json()) as { value: T };
    if (!response.ok) throw new Error(`WebDriver ${path}: ${JSON.stringify(value)}`);
    return value;
  };
  let session: string;
  try {
    await expect(() => send("/status", undefined, "GET")).toPass({ timeout: 30_000 });
    session = `/session/${(await send<{ sessionId: string }>("/session", { capabilities: {} })).sessionId}`;
    await send(`${session}/window/rect`, { width: 1280, height: 900 });
  } catch (error) {
    end();
    throw error;
  }
  const evaluate: WebKit["evaluate"] = (work, argument) =>
    send(`${session}/execute/sync`, { script: `return (${String(work)})(...arguments)`, args: [argument ?? null] });
  return {
    evaluate,
    async visit(url) {
      // An address that differs only in its fragment would load nothing.
      await send(`${session}/url`, { url: "about:blank" });
      await send(`${session}/url`, { url });
    },
    textOf: (selector) =>
      evaluate(
        (all) => Array.from(document.querySelectorAll(all), ({ textContent }) => textContent).join("\n"),
        selector,
      ),
    // The driver's own click does not take a part of an SVG.
    async click(selector) {
      const centre = (): Promise<number[] | null> =>
        evaluate((one) => {
          const box = document.querySelector(one)?.getBoundingClientRect();
          return box?.width ? [box.x + box.width / 2, box.y + box.height / 2].map(Math.round) : null;
        }, selector);
      await expect.poll(centre).not.toBeNull();
      const [x, y] = (await centre()) ?? [];
      const actions = [
        { type: "pointerMove", x, y },
        ...["pointerDown", "pointerUp"].map((type) => ({ type, button: 0 })),
      ];
      await send(`${session}/actions`, { actions: [{ type: "pointer", id: "mouse", actions }] });
    },

    close: () => send<void>(session, undefined, "DELETE").finally(end),
  };
}
