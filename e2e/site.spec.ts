import type { Page } from "@playwright/test";
import { PANELS } from "../app/panels/index.ts";
import { expectAccessible } from "./support/accessibility.ts";
import { expect, FRESH, FRESH_AND_LONG, LONG, test } from "./support/fixtures.ts";
import { Ide } from "./support/ide.ts";
import { MLP, SWEEP } from "./support/scripts.ts";
import { listen, serveSite } from "./support/servers.ts";

async function setScheme(page: Page, colorScheme: "light" | "dark"): Promise<void> {
  await page.emulateMedia({ colorScheme });
  await expect(page.locator("html")).toHaveAttribute("data-theme", colorScheme);
}

test(
  "no serious accessibility findings, in light and dark, with every panel and dialog",
  LONG,
  async ({ ide, page }) => {
    await ide.open(`${MLP}\n${SWEEP}`);
    await ide.run();
    await ide.line("hidden.tanh()").click();
    for (const { title, id } of PANELS) {
      await expect(await ide.show(title)).not.toContainText("Loading…");
      const within = id === "kernels" ? "body" : `[data-panel=${id}]`;
      await expectAccessible(page, within);
      await setScheme(page, "dark");
      await expectAccessible(page, within, ["color-contrast"]);
      await setScheme(page, "light");
    }
    await ide.button("Manual").click();
    await expect(page.getByRole("article")).toBeVisible();
    await expectAccessible(page, "dialog");
    await page.keyboard.press("Escape");
    for (const key of ["e", "o", "s", ",", "k"]) {
      await page.keyboard.press(`ControlOrMeta+${key}`);
      await expect(page.getByRole("dialog")).toBeVisible();
      await expectAccessible(page, "dialog");
      await page.keyboard.press("Escape");
    }
  },
);

test("the whole loop works from the keyboard", async ({ ide, page }) => {
  await ide.open(MLP);
  const script = ide.source.getByRole("textbox");
  await ide.button("New file").focus();
  await page.keyboard.press("Tab");
  await expect(script).toBeFocused();
  await page.keyboard.press("Tab");
  await expect(script).not.toBeFocused();
  await page.keyboard.press("Alt+Shift+Digit1");
  await expect(script).toBeFocused();
  await page.keyboard.press("ControlOrMeta+Enter");
  await ide.ended();
  await expect(ide.panel("kernels")).toBeVisible();
  await expect(script).toBeFocused();
  for (let line = 1; line < 7; line++) await page.keyboard.press("ArrowDown");
  await expect(ide.panel("kernels").locator("tr.linked").first()).toBeVisible();
  await page.keyboard.press("Alt+Shift+Digit5");
  await expect(ide.panel("kernels")).toBeFocused();
  const table = page.getByRole("group", { name: "Kernel table" });
  for (let stop = 0; stop < 4; stop++) await page.keyboard.press("Tab");
  await expect(table).toBeFocused();
  await page.keyboard.press("End");
  await expect(table.locator("tr[aria-rowindex]").last()).toHaveClass("linked");
  await page.keyboard.press("ControlOrMeta+s");
  await expect(page.getByRole("textbox", { name: "Link" })).toBeFocused();
});

test("at phone width one panel shows at a time, and nothing overflows", FRESH, async ({ ide, page }) => {
  await page.setViewportSize({ width: 375, height: 740 });
  await ide.open(`${MLP}\nplay.plot("Curve", [0, 1], [1, 2]);`);
  await ide.run();
  await expect(ide.button("Settings")).toBeInViewport({ ratio: 1 });
  await expect(page.getByRole("img", { name: /^Curve/ })).toBeInViewport({ ratio: 1 });
  await page.setViewportSize({ width: 844, height: 340 });
  await expect(page.getByRole("img", { name: /^Curve/ })).toBeInViewport({ ratio: 1 });
  await page.setViewportSize({ width: 375, height: 740 });
  await ide.button("Kernels").click();
  await expect(page.getByRole("columnheader", { name: "Time" })).toBeInViewport({ ratio: 0.9 });
  await expect(ide.source).toBeHidden();

  await ide.button("Graph").click();
  const width = async () => (await ide.panel("graph").locator(".box").first().boundingBox())?.width ?? NaN;
  const before = await width();
  const touch = await page.context().newCDPSession(page);
  const fingers = (gap: number) => [100, 100 + gap].map((x, id) => ({ x, y: 200, id }));
  await touch.send("Input.dispatchTouchEvent", { type: "touchStart", touchPoints: fingers(60) });
  await touch.send("Input.dispatchTouchEvent", { type: "touchMove", touchPoints: fingers(90) });
  await expect.poll(async () => (await width()) / before).toBeCloseTo(1.5, 1);
  await expectAccessible(page, "header, nav, footer");
});

test("a first visit loads none of the heavy parts", FRESH, async ({ ide, page }) => {
  const loaded: string[] = [];
  page.on("request", (request) => loaded.push(request.url()));
  await ide.visit();
  await expect(page.getByTestId("device")).toContainText("cpu");
  await expectAccessible(page, "aside");
  expect(
    loaded.filter((url) => /naga|typescript\.worker|engine-types|recordings|mnist|gallery|archive/.test(url)),
  ).toEqual([]);
});

test(
  "with no service worker, a tab still runs after a new release, and a panel that is gone says why",
  FRESH,
  async ({ page, allowed }) => {
    let released = false;
    const server = await serveSite(undefined, (_, content) => (released ? undefined : content));
    allowed.urls.push(server.url);
    allowed.errors.push(/404|dynamically imported/);
    const ide = new Ide(page, server.url);
    const fetched = page.waitForEvent("requestfinished", (request) => /transform-/.test(request.url()));
    await ide.open("console.log('still here');");
    await fetched;
    await expect(await ide.show("Console")).toContainText("No output yet");
    released = true;
    await ide.run();
    await expect(ide.console).toContainText("still here");
    await expect(await ide.show("Profile")).toContainText(/new release.*Your work is kept/);
    server.close();
  },
);

test.describe(() => {
  test.use({ serviceWorkers: "allow" });

  test(
    "the cached site is used when the server hangs or is unavailable",
    FRESH_AND_LONG,
    async ({ page, site, allowed }) => {
      let state = "up";
      const server = await listen(async (request, response) => {
        if (state === "unavailable") response.writeHead(503).end();
        if (state !== "up") return;
        const answer = await fetch(new URL(request.url ?? "", site.url));
        response.writeHead(answer.status, { "Content-Type": answer.headers.get("Content-Type") ?? "" });
        response.end(Buffer.from(await answer.arrayBuffer()));
      });
      allowed.urls.push(server.url);
      const ide = new Ide(page, server.url + new URL(site.url).pathname);
      await ide.visit();
      await page.waitForFunction(() => navigator.serviceWorker.controller);
      for (state of ["unavailable", "hanging"]) await ide.visit();
      server.close();
    },
  );

  test(
    "after one visit the site outlives a new release, and works offline",
    FRESH_AND_LONG,
    async ({ page, allowed }) => {
      let released = false;
      const server = await serveSite(undefined, (name, content) => {
        if (!released) return content;
        if (name === "service-worker.js")
          return content
            .toString()
            .replace(/FILES = .*/, "FILES = [];")
            .replace("PREFIX + ", "PREFIX + 2 + ");
        return name === "index.html" ? "<title>A new release</title>" : undefined;
      });
      allowed.urls.push(server.url);
      const ide = new Ide(page, server.url);
      await ide.open(MLP);
      await page.waitForFunction(() => navigator.serviceWorker.controller);

      released = true;
      await page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
      await expect(page.getByText("A new release of Brazier")).toBeVisible();
      await ide.run();
      await expect(await ide.show("Profile")).toContainText("Roofline");

      server.close();
      await page.reload();
      await ide.run();
      await expect(await ide.show("Compare")).toContainText("Compiled");
      // The service worker's headers let the CPU use threads.
      await expect(page.getByTestId("device")).not.toContainText("cross-origin isolated");
    },
  );
});
