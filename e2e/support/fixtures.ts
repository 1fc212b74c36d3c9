import {
  test as base,
  type BrowserContext,
  type ConsoleMessage,
  expect,
  type Page,
  type Request,
  type WebError,
} from "@playwright/test";
import { Ide } from "./ide.ts";
import { type Server, serveSite } from "./servers.ts";

/**
 * Loading the app costs more than most tests, so they take turns in one tab. This tag gives a test a browser profile of
 * its own, for what cannot be undone: a fake clock, an init script, a preference, a first visit.
 */
export const FRESH = { tag: "@fresh" };
/** A fresh profile in which the TypeScript compiler runs too. It takes seconds to start, so others go without. */
export const TYPE_CHECKED = { tag: ["@fresh", "@type-checked"] };

/** `npm test` leaves it to `npm test -- --long`. */
export const LONG = { tag: "@long" };
export const FRESH_AND_LONG = { tag: ["@fresh", "@long"] };

interface Allowances {
  /** Console errors that the test provokes. */
  readonly errors: RegExp[];
  /** Starts of the URLs outside the site that the test asks for. */
  readonly urls: string[];
}

async function withoutTypeChecking(context: BrowserContext): Promise<void> {
  await context.route(/typescript\.worker/, (route) => route.fulfill({ contentType: "text/javascript" }));
}

/** Leaves only the device's ceilings, which take a second to measure. */
async function tidy(ide: Ide): Promise<void> {
  const { page } = ide;
  await page.unrouteAll();
  if (!page.url().startsWith(ide.url)) return;
  await page.keyboard.press("Escape");
  await page.keyboard.press("ControlOrMeta+Shift+Enter");
  await ide.command("reset the layout");
  await page.evaluate(() => {
    for (const button of document.querySelectorAll<HTMLElement>(".notice [aria-label=Dismiss]")) button.click();
    for (const key of Object.keys(localStorage)) if (!key.includes("ceilings")) localStorage.removeItem(key);
    sessionStorage.clear();
  });
}

/** Every test also fails on a console error, and on a request that leaves the origin unasked. */
export const test = base.extend<{ ide: Ide; allowed: Allowances }, { site: Server; sharedTab: Page }>({
  site: [
    async ({ browserName: _browser }, use) => {
      const site = await serveSite();
      await use(site);
      site.close();
    },
    { scope: "worker" },
  ],
  sharedTab: [
    async ({ browser }, use, { project }) => {
      const { viewport, serviceWorkers, actionTimeout = 0 } = project.use;
      const context = await browser.newContext({ viewport, serviceWorkers });
      context.setDefaultTimeout(actionTimeout);
      await withoutTypeChecking(context);
      await use(await context.newPage());
      await context.close();
    },
    { scope: "worker" },
  ],
  context: async ({ context, sharedTab }, use, { tags }) => {
    if (!tags.includes("@fresh")) return use(sharedTab.context());
    if (!tags.includes("@type-checked")) await withoutTypeChecking(context);
    return use(context);
  },
  page: async ({ context, sharedTab, site }, use, info) => {
    if (context !== sharedTab.context()) return use(await context.newPage());
    await use(sharedTab);
    // After a failure, Playwright starts a new browser.
    if (info.status === "passed") await tidy(new Ide(sharedTab, site.url));
  },
  allowed: [
    async ({ context, site }, use) => {
      const allowed: Allowances = {
        errors: [/Service Worker registration blocked/],
        urls: [site.url, "data:", "blob:"],
      };
      const [errors, urls]: string[][] = [[], []];
      const onConsole = (message: ConsoleMessage): unknown => message.type() === "error" && errors.push(message.text());
      const onError = (error: WebError): unknown => errors.push(error.error().stack ?? error.error().message);
      const onRequest = (request: Request): unknown => urls.push(request.url());
      context.on("console", onConsole).on("weberror", onError).on("request", onRequest);
      await use(allowed);
      context.off("console", onConsole).off("weberror", onError).off("request", onRequest);
      expect(errors.filter((text) => !allowed.errors.some((pattern) => pattern.test(text)))).toEqual([]);
      expect(urls.filter((url) => !allowed.urls.some((start) => url.startsWith(start)))).toEqual([]);
    },
    { auto: true },
  ],
  ide: ({ page, site }, use) => use(new Ide(page, site.url)),
});

export { expect };
