import { test as base, expect } from "@playwright/test";
import { Ide } from "./ide.ts";
import { type Server, serveSite } from "./servers.ts";

interface Allowances {
  /** Console errors that the test provokes. */
  readonly errors: RegExp[];
  /** Starts of the URLs outside the site that the test asks for. */
  readonly urls: string[];
}

/** Every test also fails on a console error, and on a request that leaves the origin unasked. */
export const test = base.extend<{ ide: Ide; allowed: Allowances; typeChecking: boolean }, { site: Server }>({
  site: [
    async ({ browserName: _browser }, use) => {
      const site = await serveSite();
      await use(site);
      site.close();
    },
    { scope: "worker" },
  ],
  // The TypeScript compiler takes seconds to start, so it runs only for the tests that are about editing.
  typeChecking: [false, { option: true }],
  allowed: [
    async ({ context, site, typeChecking }, use) => {
      if (!typeChecking)
        await context.route(/typescript\.worker/, (route) => route.fulfill({ contentType: "text/javascript" }));
      const allowed: Allowances = {
        errors: [/Service Worker registration blocked/],
        urls: [site.url, "data:", "blob:"],
      };
      const [errors, urls]: string[][] = [[], []];
      context.on("console", (message) => message.type() === "error" && errors.push(message.text()));
      context.on("weberror", (error) => errors.push(error.error().stack ?? error.error().message));
      context.on("request", (request) => urls.push(request.url()));
      await use(allowed);
      expect(errors.filter((text) => !allowed.errors.some((pattern) => pattern.test(text)))).toEqual([]);
      expect(urls.filter((url) => !allowed.urls.some((start) => url.startsWith(start)))).toEqual([]);
    },
    { auto: true },
  ],
  ide: ({ page, site }, use) => use(new Ide(page, site.url)),
});

export { expect };
