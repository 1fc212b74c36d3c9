import { randomBytes } from "node:crypto";
import { deflateSync } from "node:zlib";
import { LINKS } from "../app/share/testing/links.ts";
import { expectAccessible } from "./support/accessibility.ts";
import { expect, FRESH, FRESH_AND_LONG, test } from "./support/fixtures.ts";
import { linkTo } from "./support/ide.ts";
import { ON_GPU, SWEEP } from "./support/scripts.ts";

test("benchmarks show times, spread and agreement, export, and travel in links", async ({ ide, page }) => {
  await ide.open("");
  await ide.write(SWEEP.replace("[1000, 10000]", "[10000, 1000]"));
  await ide.run();
  const panel = await ide.show("Benchmarks");
  const row = (name: string) => panel.getByRole("row", { name }).first();
  await expect(row("compiled")).toContainText(/s ± .*\d×.*s ?agree/);
  await expect(row("half")).toContainText("agree to");
  await expect(row("=wrong")).toContainText("differ by");
  await expect(row("broken")).toContainText("no such luck");
  await expect(panel.locator("[data-series=compiled]")).toHaveAttribute("data-points", "2");
  const csv = (await ide.download(ide.button("Export Chain as CSV"))).toString();
  expect(csv).toContain(",'=wrong,1000,");
  expect(csv.trim().split("\r\n")).toHaveLength(11);
  expect(csv.indexOf(",1000,")).toBeLessThan(csv.indexOf(",10000,"));
  const svg = (await ide.download(ide.button("Export Chain as SVG"))).toString();
  expect(svg).toMatch(/^<svg xmlns=.*compiled/);
  expect(svg).not.toContain("var(");

  await ide.line("x.sin()").click();
  const link = await ide.shareLink();
  await page.goto("about:blank");
  await page.goto(ide.url + link);
  await expect(page.locator("[data-series='Author: squares']")).toBeVisible();
  await ide.button("Open the code").click();
  await expect.poll(() => ide.markedLines("linked-line")).toContain("x.sin()");
  await ide.show("Benchmarks");
  await expect(panel.getByRole("list", { name: "Whose results" })).toContainText(/Author cpu: WASM/);
  await expect(ide.status).toHaveAttribute("data-status", "idle");
  await ide.button("Run on my device").click();
  await ide.ended();
  await expect(row("Author: compiled")).toBeVisible();
  await expect(row("You: compiled")).toBeVisible();

  await ide.visitReport(await ide.shareLink());
  await expect(ide.button("Run on my device")).toBeVisible();
  await ide.show("Benchmarks");
  await expect(row("Author: compiled")).toBeVisible();
  await expect(row("Reader 1: compiled")).toBeVisible();
  const colours = ["Author", "Reader 1"].map((who) =>
    panel.locator(`[data-series='${who}: compiled'] path`).first().getAttribute("stroke"),
  );
  expect(new Set(await Promise.all(colours)).size).toBe(2);
});

test("a link of each version opens and runs, and leaves the reader's work alone", async ({ ide, page }) => {
  await ide.visit();
  await ide.replace("// my own work");
  for (const link of Object.values(LINKS)) {
    await page.goto(`${ide.url}${link}).`);
    await expect(page.locator("[data-series='Author: <b>train</b>']")).toBeVisible();
    await ide.button("Run on my device").click();
    await expect(ide.console).toContainText("tensor([2., 2.])");
  }
  await ide.visit();
  await expect(ide.line("my own work")).toBeVisible();
});

test("a cut-off, mangled, newer or oversized link gets a message and a working app", FRESH, async ({ ide, page }) => {
  const link = await linkTo("console.log(1);");
  const bomb = deflateSync(Buffer.alloc(20 * 2 ** 20, " ")).toString("base64url");
  const cases = [
    [link.slice(0, -20), "cut off"],
    [`${link.slice(0, 40)}AAAA${link.slice(44)}`, "damaged"],
    [link.replace("#v1", "#v99"), "newer Brazier"],
    [`#v1.${bomb.length}.${bomb}`, "more than 8 MiB"],
  ];
  for (const [fragment, message] of cases) {
    await ide.visit(fragment);
    await expect(page.getByRole("alert").filter({ hasText: message })).toBeVisible();
    await expect(ide.line("// nanoGPT")).toBeVisible();
  }
  await ide.visit(link);
  await expect(page.locator(".notice")).toHaveCount(0);
});

test("a project too large for a link is offered as a file", async ({ ide, page }) => {
  await ide.visit();
  await ide.drop(
    "noise.ts",
    `// ${randomBytes(60_000)
      .toString("base64")
      .replace(/.{100}/g, "$&\n// ")}`,
  );
  await expect(ide.button("noise.ts")).toBeVisible();
  await ide.button("Share").click();
  await expect(page.getByRole("dialog")).toContainText("too large for a link");
  expect((await ide.download(ide.button("Project file"))).subarray(0, 2).toString()).toBe("PK");
});

test("the page that tests a GPU checks it, times it, and gives a link with the results", async ({ ide, page }) => {
  await page.goto(`${ide.url}#test-gpu`);
  await ide.button("Start the test").click();
  await ide.ended();
  const field = page.getByRole("textbox", { name: "Link" });
  await expect(field).toHaveValue(/#v1/);
  await expectAccessible(page, "main");
  await page.goto(await field.inputValue());
  const table = (title: string) => page.getByRole("figure", { name: `Author: ${title}` });
  await expect(table("Agreement with PyTorch").locator("tbody tr")).toHaveText([
    /^eager[1-9]\d*0yes/,
    /^compiled[1-9]\d*0yes/,
  ]);
  await expect(table("Benchmarks")).toContainText(/software adapter.*copy-f32 eager.*\dyes/);
  await expect(table("Adapter")).toContainText("swiftshader");

  // An engine that computes wrongly is found out.
  await ide.open(
    `import { checkOperators } from "brazier/self-test";
const create = GPUDevice.prototype.createShaderModule;
GPUDevice.prototype.createShaderModule = function ({ code }) { return create.call(this, { code: code.replaceAll("abs(", "ceil(") }); };
console.log((await checkOperators({ operators: 1, cases: 1 }))[0].failure);`,
    ON_GPU,
  );
  await ide.run();
  await expect(ide.console).toContainText("elements differ");
});

test(
  "shared results say whose they are, at which size, and what they lack",
  FRESH_AND_LONG,
  async ({ ide, page, context }) => {
    await context.grantPermissions(["clipboard-read", "clipboard-write"]);
    await ide.open(`const n = play.bySize({ tiny: 25000, small: 10, large: 10 });
play.plot("Cloud", torch.randn([n]), torch.randn([n]), { scatter: true });
play.image("Noise", torch.rand([4, 4]));
await new Promise((resolve) => n < 100 && resolve());`);
    await ide.start();
    const csv = await ide.download(ide.button("Export Cloud as CSV"));
    expect(csv.toString().trim().split("\r\n")).toHaveLength(25_001);
    await ide.button("Stop").click();

    await ide.button("Share").click();
    const dialog = page.getByRole("dialog");
    await expect(dialog).toContainText(/the 1 picture, a reader must run.*too long for most chat apps.*was stopped/);
    await ide.button("Copy link").click();
    await expect(dialog).toContainText("Copied.");
    await dialog.getByLabel("Include charts").uncheck();
    await expect(dialog).toContainText("clipboard still holds the earlier one");
    await page.goto("about:blank");
    await ide.visit();
    await page.goto(await page.evaluate(() => navigator.clipboard.readText()));
    await ide.button("Open the code").click();
    const whose = ide.panel("charts").getByRole("list", { name: "Whose results" });
    await expect(whose).toContainText(/^Reader 1.*tiny size.*stopped early/);
    await expect(page.getByRole("figure", { name: "Cloud" })).toContainText("300 of 25,000 points");

    await ide.command("size small");
    await ide.run();
    await expect(page.getByRole("figure", { name: /^Cloud \((tiny|small) size\)$/ })).toHaveCount(2);
    await ide.button("Run at the tiny size, to compare").click();
    await expect(page.getByRole("figure", { name: "Cloud", exact: true })).toContainText(/Reader 1: Cloud.*You: Cloud/);
  },
);

test("Share tells which chat apps a link is too long for", async ({ ide, page }) => {
  // Random bytes do not compress, and take four characters for three in a link.
  for (const [bytes, least, most, warning] of [
    [1000, 0, 2000, null],
    [2000, 2000, 4096, "Discord, where a message holds 2,000"],
    [3200, 4096, 6000, "most chat apps, where a message holds 4,096"],
  ] as const) {
    await ide.open(`// ${randomBytes(bytes).toString("base64")}`);
    await ide.button("Share").click();
    const field = page.getByRole("textbox", { name: "Link" });
    await expect(field).toHaveValue(new RegExp(`^.{${least + 1},${most}}$`));
    await expect(page.getByRole("dialog").getByText("too long for")).toHaveText(warning ? [new RegExp(warning)] : []);
    await page.keyboard.press("Escape");
  }
});

test("an edited example has a short link", async ({ ide, page }) => {
  await ide.visit();
  await ide.button("Examples").click();
  await page.locator("[data-example=nanogpt]").click();
  await ide.line("// nanoGPT").click();
  await page.keyboard.press("End");
  await page.keyboard.type(" of mine");
  await ide.button("Share").click();
  await page.getByLabel("Short form").check();
  const field = page.getByRole("textbox", { name: "Link" });
  await expect(field).toHaveValue(/#v2\..{50,500}$/);
  await page.goto(await field.inputValue());
  await page.keyboard.press("Escape");
  await expect(ide.button("Run on my device")).toBeVisible();
  await expect(ide.line("of mine")).toBeVisible();
});
