import { expect, FRESH_AND_LONG, LONG, test } from "./support/fixtures.ts";
import { ON_GPU } from "./support/scripts.ts";
import { PACKAGE_HOSTS, standIn, wheelOf } from "./support/wheels.ts";

const MODEL = `import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(8, 16)

    def forward(self, x):
        hidden = self.up(x)
        return hidden.tanh()
`;

const TRAIN = `import argparse, torch
from model import Net

parser = argparse.ArgumentParser()
parser.add_argument("--note")
torch.manual_seed(0)
print(parser.parse_args().note, torch.rand(2), open("words.txt").read().split())
torch.compile(Net())(torch.ones(4, 8)).sum().backward()
with open("log.txt", "w") as log:
    log.write("done")
`;

test("dropped files run with their arguments and data, and a line lights its kernel", async ({ ide, page }) => {
  await ide.open("");
  await ide.drop("train.py", `\ufeff${TRAIN.replaceAll("\n", "\r\n")}`);
  await expect(ide.button("train.py")).toBeVisible();
  await ide.drop("model.py", MODEL);
  await expect(ide.button("model.py")).toBeVisible();
  await page.getByRole("textbox", { name: "Arguments" }).fill("--note 'two words'");
  await ide.run("failed");
  await expect(page.locator(".failure")).toContainText(/FileNotFoundError.*Drop the file.*train\.py:7/s);
  await ide.drop("words.txt", "a b");
  await expect(await ide.show("Files")).toContainText("words.txt");
  await ide.run();
  await expect(await ide.show("Files")).toContainText("log.txt");
  // PyTorch's own numbers for this seed.
  await expect(await ide.show("Console")).toContainText("two words tensor([0.4963, 0.7682]) ['a', 'b']");

  await ide.button("model.py").click();
  await expect(ide.line("self.up(x)")).toContainText("f32[4,16]");
  await ide.line("hidden.tanh()").click();
  await expect((await ide.show("Kernels")).locator("tr.linked[aria-current=true]")).toContainText(/tanh.*up/);
  await expect(ide.panel("graph").locator(".row.linked", { hasText: "tanh" })).toBeVisible();

  await ide.visit(await ide.shareLink());
  await expect(ide.button("Run on my device")).toBeVisible();
  await expect(page.getByRole("textbox", { name: "Arguments" })).toHaveValue("--note 'two words'");
});

test("on a GPU, Python reads in a hook, in a Function's backward and in a compiled body", async ({ ide }) => {
  await ide.openPython(
    `import torch
class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x
    @staticmethod
    def backward(ctx, grad):
        print("backward", grad.sum().item())
        return 2 * grad
@torch.compile
def body(x):
    return x.abs() * (3 if x.sum() > 0 else 5)
x = torch.ones(4, device="cuda", requires_grad=True)
x.register_hook(lambda grad: print("hook", grad.tolist()))
body(Twice.apply(x)).sum().backward()
print(x.grad)
print(input("Word? ").upper())
while True: pass`,
    ON_GPU,
  );
  await ide.start();
  await expect(ide.console).toContainText(/backward 12\.0.*hook \[6\.0, 6\.0, 6\.0, 6\.0\].*6\.\], device='cuda:0'\)/s);
  await ide.console.getByRole("textbox").fill("loud");
  await ide.console.getByRole("textbox").press("Enter");
  await expect(ide.console).toContainText("LOUD");
  await ide.button("Stop").click();
  await ide.ended("stopped");
});

test("pasted Python is offered a project of its own, and a notebook becomes a script", LONG, async ({ ide, page }) => {
  await ide.open("");
  await ide.replace("import torch\n\nprint(torch.ones(2) @ torch.ones(3))\n");
  await ide.button("Open as a Python project").click();
  await ide.run("failed");
  await expect(page.locator(".failure")).toContainText(/^RuntimeError.*main\.py:3$/s);

  const cells = [
    { cell_type: "markdown", source: ["# Sums"] },
    { cell_type: "code", source: ["!pip install torch\n", "import torch\n", "torch.arange(4).sum()"] },
  ];
  await ide.open("");
  await ide.drop("Sums.ipynb", JSON.stringify({ cells, metadata: {} }));
  await expect(ide.button("Sums.py")).toBeVisible();
  await ide.run();
  await expect(ide.console).toContainText("tensor(6)");
});

test(
  "only Python loads Python, which gets pinned packages, and the CPU without JSPI",
  FRESH_AND_LONG,
  async ({ ide, page, context, allowed }) => {
    allowed.urls.push(...PACKAGE_HOSTS);
    // A worker is out of an init script's reach, so its bundle loses JSPI as it is served.
    await page.addInitScript(() => Reflect.deleteProperty(WebAssembly, "Suspending"));
    await context.route(/python\/engine-.*\.js$/, async (route) => {
      const code = await (await route.fetch()).text();
      await route.fulfill({ body: `delete WebAssembly.Suspending; delete WebAssembly.promising;\n${code}` });
    });
    const [greeter, forged] = [wheelOf("greeter", "WORD = 'hello'"), wheelOf("forged", "")];
    const asked = await standIn(context, { pinned: [greeter, forged], served: [greeter, wheelOf("forged", "1")] });
    const loaded: string[] = [];
    page.on("request", (request) => loaded.push(request.url()));
    await ide.open("console.log(1);");
    await ide.run();
    expect(loaded.filter((url) => /python|pyodide/i.test(new URL(url).pathname))).toEqual([]);

    await ide.openPython(
      `import torch, greeter
print(greeter.WORD, torch.cuda.is_available(), torch.compile(lambda x: x + 1)(torch.ones(2)))
import forged`,
      ON_GPU,
    );
    await ide.run("failed");
    await expect(ide.console).toContainText("hello False tensor([2., 2.])");
    await expect(page.locator(".failure")).toContainText(/No module named 'forged'.*SHA-256/s);
    await expect(page.locator(".device-note")).toContainText("lacks JSPI");
    await ide.run("failed");
    expect(asked.filter((file) => file === greeter.file)).toHaveLength(1);
  },
);

test(
  "the editor completes and explains torch",
  { tag: ["@fresh", "@type-checked", "@long"] },
  async ({ ide, page }) => {
    await ide.openPython("import torch\nx = torch.ones(2).softmax(0)\n");
    await ide.line("import torch").click();
    await ide.expectHover(ide.line("softmax").getByText("softmax"), /softmax.*dim/s);
    await page.keyboard.press("ControlOrMeta+End");
    await page.keyboard.type("torch.nn.Conv2");
    await page.keyboard.press("Control+Space");
    await expect(page.locator(".suggest-widget")).toContainText("Conv2d");
    await page.keyboard.press("Enter");
    await page.keyboard.type("(");
    await expect(page.locator(".parameter-hints-widget")).toContainText("in_channels");
  },
);
