import { expect, test } from "./support/fixtures.ts";
import { LARGE_GRAPH, MLP, ON_GPU } from "./support/scripts.ts";

test("a line, a node and a kernel each light up the other two", async ({ ide, page }) => {
  await ide.open(MLP);
  await ide.run();
  const [graph, kernels, listing] = [ide.panel("graph"), ide.panel("kernels"), page.getByTestId("listing")];
  await expect(ide.line("this.up(x)")).toContainText(/f32\[64,32\]\s[\d.]+%/);

  await ide.line("hidden.tanh()").click();
  await expect(graph.locator(".row.linked", { hasText: "tanh" })).toBeVisible();
  await expect(kernels.locator("tr.linked[aria-current=true]")).toContainText("tanh");
  await expect(listing.locator(".linked-line").first()).toBeVisible();

  await graph.getByRole("application").press("ArrowDown");
  await graph.getByLabel("Find nodes").fill("softmax");
  await graph.getByLabel("Find nodes").press("Enter");
  await expect.poll(() => ide.markedLines("linked-line")).toContain("scores.softmax");
  await expect(kernels.locator("tr.linked")).toHaveCount(1);

  await kernels.getByLabel("Filter kernels").fill("tanh forward");
  await kernels.locator("tr[aria-current=true]").click();
  await expect.poll(() => ide.markedLines("linked-line")).toContain("hidden.tanh");
  await expect.poll(() => ide.markedLines("linked-line")).toContain("this.up(x)");
  await expect(graph.locator(".box.linked")).toContainText("tanh");
  await expect(graph.getByRole("status", { name: "Graph details" })).toContainText(/Not fused with \S+.{10}/);

  await kernels.getByRole("button", { name: "Loops" }).click();
  await ide.line("hidden.tanh()").click();
  await ide.line(/=\stanh/, listing).click();
  await expect.poll(() => ide.markedLines("linked-line")).not.toContain("this.up(x)");
  await expect(graph.locator(".row.linked").first()).toContainText("tanh");
  await expect(graph.locator(".row.linked", { hasText: "matmul" })).toHaveCount(0);
});

test("the graph shows each stage with its diff, and collapses by module", async ({ ide }) => {
  await ide.open(MLP);
  await ide.run();
  const graph = ide.panel("graph");
  const stage = graph.getByLabel("Stage");
  for (const name of ["captured", "joint · decomposed", "forward · fused", "backward · fused"]) {
    await expect(stage).toContainText(name);
  }
  await stage.selectOption({ label: "captured" });
  await expect(graph.locator(".box.node", { hasText: "tanh" })).toContainText("f32[64, 32]");
  await graph.getByLabel("Collapse modules").selectOption({ label: "Depth 1" });
  await graph.locator(".box.module", { hasText: "up" }).dblclick();
  await expect(graph.locator(".box.module")).toHaveText([/down/]);

  await stage.selectOption({ label: "joint · decomposed" });
  await graph.getByLabel("Diff").check();
  await expect(graph.getByRole("status", { name: "Graph details" })).toContainText(/added.*exp.*removed.*softmax/);
  for (const [label, before] of [
    ["joint · differentiated", "functionalized"],
    ["backward · partitioned (2)", "simplified"],
  ] as const) {
    await stage.selectOption({ label });
    await expect(graph.getByRole("status", { name: "Graph details" })).toContainText(
      new RegExp(`Since \\w+ · ${before}`),
    );
  }
});

test("a symbolic kernel's bytes, FLOPs, ceiling, roofline and trace are those of the profiled launch", async ({
  ide,
}) => {
  const n = 2 ** 21;
  await ide.open(`const f = torch.compile((x: torch.Tensor) => x.sin().cos(), { dynamic: true });
f(torch.ones([64]));
await play.profile("Large", () => f(torch.ones([${n}])));`);
  await ide.run();
  const row = (await ide.show("Kernels")).getByRole("row", { name: "sin_cos" });
  await expect(row).toContainText(/16 MiB4\.19? M.*%/);
  const percent = parseFloat(await row.locator(".meter").innerText());
  const roofline = (await ide.show("Profile")).getByRole("figure", { name: "Roofline" });
  const { traceEvents } = JSON.parse((await ide.download(ide.button("Chrome trace"))).toString());
  const { args, dur } = traceEvents.find(({ name }: { name: string }) => name.includes("sin_cos"));
  expect(args).toMatchObject({ bytes: 8 * n, flops: 2 * n });
  const points = (await ide.download(ide.button("Export Roofline as CSV"))).toString();
  expect(Number(/sin_cos.*,0\.25,(.*)/.exec(points)?.[1])).toBeCloseTo((2 * n) / dur / 1e3, 3);
  const bytesPerSecond = 1e9 * Number(/([\d.]+) GB\/s/.exec(await roofline.innerText())?.[1]);
  // Both are shown rounded.
  expect(percent / 100 / ((8 * n) / (dur / 1e6) / bytesPerSecond)).toBeCloseTo(1, 0);
});

test("a graph of 5,000 nodes opens, and only what is in view is drawn", async ({ ide }) => {
  await ide.open(LARGE_GRAPH);
  await ide.run();
  const graph = ide.panel("graph");
  await graph.getByLabel("Stage").selectOption({ label: "captured" });
  await expect(graph).toContainText(/5,00\d nodes/);
  await graph.getByLabel("Find nodes").fill("erf");
  await graph.getByLabel("Find nodes").press("Enter");
  await expect(graph.locator(".box.linked")).toContainText("erf");
  expect(await graph.locator(".box").count()).toBeLessThan(40);
  await graph.getByRole("application").hover();
  await ide.page.mouse.wheel(0, -3000);
  await expect(graph.locator(".box.linked")).toHaveCount(0);
});

test("kernels are sorted, set against ceilings, compared and profiled", async ({ ide, page }) => {
  await ide.open(MLP);
  await ide.run();
  const kernels = ide.panel("kernels");
  await expect(kernels.locator(".meter").first()).toHaveText(/\d%|reached/);
  await kernels.getByRole("button", { name: "Kernel", exact: true }).click();
  const names = await kernels.locator("td code").allTextContents();
  expect(names).toEqual(names.toSorted());
  await expect(kernels.locator("tr[aria-current=true] td").nth(1)).toHaveText("50");

  const profile = await ide.show("Profile");
  await expect(profile).toContainText(/launches in .* timed with .*clock/);
  await expect(profile.getByRole("figure", { name: "Roofline" })).toContainText(/measured: .*FLOP\/s/);
  const trace = JSON.parse((await ide.download(ide.button("Chrome trace"))).toString());
  expect(trace.traceEvents[1]).toMatchObject({ ph: "X", dur: expect.any(Number), args: { phase: "forward" } });
  await profile.getByRole("group", { name: /^Timeline/ }).press("ArrowRight");
  await expect(kernels.locator("tr.linked")).toHaveCount(1);

  const compare = await ide.show("Compare");
  await ide.line("hidden.tanh()").click();
  const count = (side: string) =>
    page
      .getByRole("region", { name: `${side} kernels` })
      .locator("td code")
      .count();
  await expect.poll(async () => (await count("Eager")) - (await count("Compiled"))).toBeGreaterThan(0);
  await ide.write(MLP.replace("tanh()", "sigmoid()"));
  await ide.run();
  await ide.button("Previous run and this one").click();
  await expect(compare).toContainText(/[1-9] changed, .*\d+ same/);
  await expect(page.getByTestId("diff").locator(".view-line").first()).toBeAttached();
});

test("a WebGPU kernel is read in each language, edited, checked, raced and shared", async ({ ide, page, allowed }) => {
  allowed.errors.push(/while parsing WGSL/);
  await ide.open(
    "const f = torch.compile((x: torch.Tensor) => x.abs().add(1.5).floor());\nf(torch.randn([4096]));",
    ON_GPU,
  );
  await ide.run();
  await expect(await ide.show("Profile")).toContainText("timestamp queries");
  const listing = page.getByTestId("listing");
  await ide.line("torch.compile").click();
  await ide.button("Metal").click();
  await expect(listing.locator(".linked-line").first()).toBeVisible();
  await expect(listing).toContainText("metal::floor");

  await ide.button("WGSL").click();
  await ide.button("Edit and race").click();
  const [shader, result] = [page.getByTestId("shader"), page.getByRole("status", { name: "Race result" })];
  await ide.button("Race").click();
  await expect(result).toContainText(/Original.*Yours.*Speedup.*agree exactly/);

  await shader.click();
  await page.keyboard.press("ControlOrMeta+End");
  await page.keyboard.insertText("\nconst wrong: f32 = nowhere;");
  await ide.button("Race").click();
  await expect(result).toContainText("does not compile");
  await expect.poll(() => ide.markedLines("error-line", shader)).toContain("nowhere");

  const stored = await page.evaluate(() => Object.entries(localStorage).find(([key]) => key.includes("project"))?.[1]);
  const { original } = JSON.parse(stored ?? "").document.edits[0];
  await ide.replace(original.replaceAll("floor(", "ceil("), shader);
  await ide.visit(await ide.shareLink());
  await expect(ide.button("Run on my device")).toBeVisible();
  await ide.button("See its 1 edited kernel").click();
  await ide.button("Race").click();
  await expect(result).toContainText(/Outputs.?differ/);

  await page.goto(ide.url + (await ide.shareLink()));
  await expect(
    page.getByRole("figure", { name: /^Race: / }).getByRole("row", { name: "Reader 1: edited" }),
  ).toContainText(/×.*differ/);
});

test("without timestamp queries, a profile says that it used the host's clock", async ({ ide }) => {
  await ide.open(
    `const { has } = GPUSupportedFeatures.prototype;
GPUSupportedFeatures.prototype.has = function (name) { return name !== "timestamp-query" && has.call(this, name); };
await play.profile("Sum", () => torch.ones([64]).sum());`,
    ON_GPU,
  );
  await ide.run();
  await expect(await ide.show("Profile")).toContainText(/2 launches in .*the host's clock around each kernel/);
});

test("a generated block program opens in the editor, and runs as a user kernel", async ({ ide }) => {
  await ide.open("torch.compile((x: torch.Tensor) => x.exp().add(1))(\ntorch.ones([64]));", ON_GPU);
  await ide.run();
  await ide.line("torch.compile").click();
  await ide.button("Block").click();
  await ide.button("Open in editor").click();
  await expect(
    ide.page.getByRole("group", { name: "Source files" }).getByRole("button", { pressed: true }),
  ).toContainText("exp");
  await expect(ide.source).toContainText("brazier/lang");
  await ide.button("main.ts").click();
  await ide.write(`import { kernel, grid, sizes } from "./pointwise_exp_add.ts";
const out = torch.empty([64]);
kernel.launch(grid, { ...sizes, in0: torch.zeros([64]), out1: out, scalar0: 1 });
console.log("total", await out.sum().item());`);
  await ide.run();
  await expect(ide.console).toContainText("total 128");
});

test("Compare sets one call against one call, and pairs kernels across edits and failed runs", async ({
  ide,
  page,
}) => {
  const script = `const f = (x: torch.Tensor) =>
  x.tanh().mul(x).add(1);
const [x, compiled] = [torch.randn([200_000]), torch.compile(f)];
await play.profile("other size", () => f(x.get(":10")));
await play.profile("eager", () => { for (let i = 0; i < 40; i++) f(x); x.sum(); });
await play.profile("compiled", () => { for (let i = 0; i < 2; i++) compiled(x); });`;
  await ide.open(script);
  await ide.run();
  const compare = await ide.show("Compare");
  await expect(page.getByRole("region", { name: "Eager kernels" })).toContainText(/3 launches, .* a call/);
  await expect(page.getByRole("region", { name: "Compiled kernels" })).toContainText(/1 launch, .* a call/);

  await ide.button("Previous run and this one").click();
  await ide.write(`torch.ones([2]).exp();\nthrow 1;`);
  await ide.run("failed");
  await ide.write(`// A line above.\n${script}`);
  await ide.run();
  await expect(compare.locator(".bar.muted")).toHaveText(/^\d+ same$/);
  await ide.line("A line above").click();
  await page.keyboard.press("End");
  await page.keyboard.press("Enter");
  await ide.line("x.tanh()").click();
  await ide.run();
  await expect.poll(() => ide.markedLines("linked-line")).toContain("x.tanh()");
  await ide.write(script.replace("tanh", "sigmoid"));
  await ide.run();
  await expect(compare.locator(".bar.muted")).toHaveText(/^3 changed, \d+ same$/);
});
