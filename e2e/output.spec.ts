import { expect, test } from "./support/fixtures.ts";
import { ON_GPU } from "./support/scripts.ts";

test("the console prints tensors as PyTorch does, with the values of that moment, in order", async ({ ide }) => {
  await ide.open(`const t = torch.tensor([[1, 2.5], [3, 4]]);
console.log(t);
t.mul_(2);
console.log("then", { t: t.sum() }, [1, "a"]);
console.log("<img src=x onerror=alert(1)>");
for (const text of ["1 of 2", "\\r2 of \\x1b[32m2\\x1b[0m"]) play.write(text);`);
  await ide.run();
  await expect(ide.console.locator(".console-line > span")).toHaveText([
    "tensor([[1.0000, 2.5000],",
    "        [3.0000, 4.0000]])",
    'then { t: tensor(21.) } [1, "a"]',
    "<img src=x onerror=alert(1)>",
    "2 of 2",
  ]);
  await ide.console.getByRole("button", { name: "main.ts:5" }).click();
  await expect.poll(() => ide.markedLines("linked-line")).toContain('"then"');
});

test("a run lasts until the work that the script did not await is done", async ({ ide }) => {
  const late = {
    main: `async function main() { for (let i = 0; i < 9; i++) await x.item(); console.log("main"); }\nmain();`,
    chain: `x.item().then(() => x.item()).then(() => x.item()).then(() => x.item()).then(() => console.log("chain"));`,
    timer: `const timer = setInterval(() => { clearInterval(timer); setTimeout(console.log, 100, "timer"); }, 100);`,
    benchmark: `play.benchmark("B", { sizes: [1, 2], variants: { v: () => 0 }, inputs: (n) => (n > 1 && console.log("benchmark"), []) });`,
  };
  for (const [name, script] of Object.entries(late)) {
    await ide.open(`const x = torch.ones([1]);\n${script}`, ON_GPU);
    await ide.run();
    await expect(ide.console.locator(".console-line > span")).toHaveText([name]);
  }
});

test("scripts draw curves, images, heat maps and tables, and report progress", async ({ ide, page }) => {
  await ide.open(`play.plot("Wave", torch.arange(50), { sine: torch.arange(50).div(8).sin() });
play.image("Red", torch.tensor([1, 0, 0]).view(3, 1, 1).expand(3, 4, 4));
play.heatmap("Grid", torch.arange(4).view(2, 2), { rows: ["a", "b"], columns: ["c", "d"] });
play.table("Facts", [{ name: "<i>a</i>", count: 1200, fine: true }, { name: "=1+1", fine: false }]);
play.plot("Close", [2020, 2021], [0.9991, 0.9996]);
play.progress(1, 4, "a quarter");
await new Promise(() => {});`);
  await ide.start();
  await expect(page.locator("[data-series=sine]")).toHaveAttribute("data-points", "50");
  const pixel = (canvas: HTMLCanvasElement) => [...(canvas.getContext("2d")?.getImageData(1, 1, 1, 1).data ?? [])];
  await expect.poll(() => page.getByRole("img", { name: "Red" }).evaluate(pixel)).toEqual([255, 0, 0, 255]);
  const grid = page.getByRole("img", { name: "Grid" });
  await grid.hover({ position: { x: 5, y: ((await grid.boundingBox())?.height ?? NaN) - 5 } });
  await expect(page.getByRole("figure", { name: "Grid" })).toContainText("[b, c] = 2");
  await expect(page.getByRole("figure", { name: "Grid" }).locator(".labels")).toHaveText(["ab", "cd"]);
  await expect(page.getByRole("img", { name: "Close: Close 0.9996" })).toContainText(/0\.9992.*0\.9994.*20202021/);
  await expect(page.getByRole("progressbar")).toHaveAttribute("value", "0.25");
  await expect((await ide.show("Benchmarks")).getByRole("cell")).toHaveText([
    "<i>a</i>",
    "1,200",
    "yes",
    "=1+1",
    "",
    "no",
  ]);
  const csv = await ide.download(ide.button("Export Facts as CSV"));
  expect(csv.toString()).toBe("name,count,fine\r\n<i>a</i>,1200,true\r\n'=1+1,,false\r\n");
});

test("misuse of the playground's functions is named", async ({ ide }) => {
  const cases = {
    'play.plot("a", 0, 1, { logY: 1 })': "logY must be a boolean",
    'play.plot("a", ["x"], [1])': "arrays of numbers",
    'play.benchmark("b", { variants: { a: 5 } })': '"a" must be a function',
    'play.timed("a", () => 1)': "two names and a function",
    "play.bySize({ small: 1 })": 'no value for "tiny"',
    'play.saveFile("a.json", { a: 1 })': "JSON.stringify",
  };
  await ide.open(
    Object.keys(cases)
      .map((call) => `try { await ${call}; } catch (e) { console.log(e.message); }`)
      .join("\n"),
  );
  await ide.run();
  await expect(ide.console.locator(".console-line > span")).toContainText(Object.values(cases));
});

function wave(samples: number, rate: number): Buffer {
  const file = Buffer.alloc(44 + 2 * samples);
  file.write("RIFF....WAVEfmt ");
  file.write("data", 36);
  const words = { 4: file.length - 8, 16: 16, 20: 0x10001, 24: rate, 28: 2 * rate, 32: 0x100002, 40: 2 * samples };
  for (const [offset, value] of Object.entries(words)) file.writeUInt32LE(value, Number(offset));
  return file;
}

function npy(values: number[]): Buffer {
  const header = `{'descr': '<f4', 'fortran_order': False, 'shape': (${values.length},), }`.padEnd(117) + "\n";
  return Buffer.concat([
    Buffer.from(`\x93NUMPY\x01\x00\x76\x00${header}`, "latin1"),
    Buffer.from(new Float32Array(values).buffer),
  ]);
}

test("scripts read dropped files, and what they save outlasts the run", async ({ ide, page }) => {
  await ide.open(`console.log(JSON.stringify(await play.readText("poem.txt")));
console.log("image", (await play.readImage("shot.png")).shape, "audio", (await play.readAudio("beep.wav")).shape);
console.log(await play.readTensors("values.npy"));
if (play.listFiles().includes("w.safetensors")) console.log("restored", (await play.readTensors("w.safetensors")).w);
await play.saveFile("w.safetensors", { w: torch.ones([2]) });
await play.saveFile("poem.txt", "").catch((error) => console.log(error.message));
import { word } from "./wide-cafe.ts";
console.log(word, JSON.stringify(await play.readText("café.txt")));`);
  await ide.drop("poem.txt", Buffer.from("\ufeffcafé\r\nnoir", "utf16le"));
  await ide.drop("shot.png", await page.screenshot({ clip: { x: 0, y: 0, width: 6, height: 4 } }));
  await ide.drop("beep.wav", wave(800, 8000));
  await ide.drop("values.npy", npy([1, 2, 3]));
  await ide.drop("cafe\u0301.txt", "\ufeffone\r\ntwo");
  await ide.drop("wide café.ts", Buffer.from('\ufeffexport const word = "naïve";\r\n', "utf16le"));
  await expect((await ide.show("Files")).locator("tbody tr")).toHaveCount(5);
  await expect(ide.button("wide-cafe.ts")).toBeVisible();
  await ide.show("Console");
  await ide.run();
  for (const text of [
    '"café\\nnoir"',
    "image [3, 4, 6] audio [1600]",
    "tensor([1., 2., 3.])",
    "may not overwrite",
    'naïve "one\\ntwo"',
  ]) {
    await expect(ide.console).toContainText(text);
  }
  await page.reload();
  await ide.run();
  await expect(ide.console).toContainText("restored tensor([1., 1.])");
  await ide.show("Files");
  expect((await ide.download(ide.button("Download w.safetensors"))).toString()).toContain('"dtype":"F32"');
});

test("100,000 console lines stay out of the page, and an endless flood meets a limit", async ({ ide }) => {
  await ide.open("for (let i = 1; i <= 100_000; i++) console.log('line', i);");
  await ide.run();
  await expect(ide.console).toContainText("line 100000");
  expect(await ide.console.locator(".console-line").count()).toBeLessThan(100);
  await ide.console.getByRole("log").press("Home");
  await expect(ide.console.getByText("line 1", { exact: true })).toBeVisible();

  await ide.open("for (;;) console.log('again');");
  await ide.start();
  await expect(ide.console).toContainText("The console is full");
  await ide.button("Stop").click();
  await ide.ended("stopped");
});

test("a logged tensor whose read fails keeps its line, and ends the run", async ({ ide }) => {
  await ide.open("console.log(torch.ones([3]).index_select(0, torch.tensor([7n])));", ON_GPU);
  await ide.run("failed");
  await expect(ide.console).toContainText(/tensor\(<could not be read>.*index 7 is out of bounds/s);
  await expect(ide.console).not.toContainText("not read yet");
});
