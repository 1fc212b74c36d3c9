import { readdirSync } from "node:fs";
import { EXAMPLES, readExample } from "./support/examples.ts";
import { expect, LONG, test } from "./support/fixtures.ts";

/** models.spec.ts runs the zoo's, and checks/hub-models.check.ts those that download their weights. */
const ELSEWHERE = /^(models[/\\](?!gcn).*ts$|pretrained)/;
const paths = readdirSync(EXAMPLES, { recursive: true, encoding: "utf8" }).filter(
  (path) => /^[^/\\]+[/\\][^/\\]+\.(ts|py)$/.test(path) && !ELSEWHERE.test(path),
);

test("every example runs offline at its smallest size", LONG, async ({ ide }) => {
  test.setTimeout(60_000 * paths.length);
  for (const path of paths) {
    await test.step(path, async () => {
      const { source, files } = readExample(path);
      expect.soft(source, `${path} starts with a title and a summary`).toMatch(/^(\/\/|#) \S.*\n\1\n\1 \S/);
      await ide.open(source, {
        files,
        version: path.endsWith(".py") ? 2 : 1,
        settings: { device: "auto", size: "tiny" },
      });
      await ide.start();
      await expect(ide.status).toHaveAttribute("data-status", /finished|failed/, { timeout: 300_000 });
      expect.soft(await ide.page.locator(".failure").allTextContents(), path).toEqual([]);
      if (!source.includes("play.benchmark(")) return;
      const results = await ide.show("Benchmarks");
      await expect(results.getByRole("table").first()).toBeVisible();
      expect.soft(await results.locator("td.wrap :is(.bad, .error)").allTextContents(), path).toEqual([]);
    });
  }
});

test("nanoGPT reads a download from a public host with no question, or a dropped file", async ({
  ide,
  page,
  allowed,
}) => {
  const host = "https://raw.githubusercontent.com/";
  allowed.urls.push(host);
  await page.route(`${host}**`, (route) =>
    route.fulfill({ body: "A stand-in. ".repeat(100), headers: { "Access-Control-Allow-Origin": "*" } }),
  );
  const { source } = readExample("training/nanogpt.ts");
  const upToTraining = source.slice(0, source.indexOf("function gpt_loss"));
  await ide.open(upToTraining.replace("tiny_shakespeare = false", "tiny_shakespeare = true"));
  await ide.run();
  await expect(ide.console).toContainText("1200 characters");
  await ide.open(upToTraining);
  await ide.drop("Mine.TXT", "My own. ".repeat(50));
  await expect(await ide.show("Files")).toContainText("Mine.TXT");
  await ide.show("Console");
  await ide.run();
  await expect(ide.console).toContainText("400 characters");
});
