import { readFileSync } from "node:fs";
import { strFromU8, unzipSync } from "fflate";
import { readExample } from "./support/examples.ts";
import { expect, test } from "./support/fixtures.ts";
import type { Ide } from "./support/ide.ts";

function openExample(ide: Ide, name: string): Promise<void> {
  const { source, files } = readExample(`distributed/${name}.ts`);
  return ide.open(source, { files });
}

test("a plan shows its cuts, its collectives, its memory and its time", async ({ ide, page }) => {
  await openExample(ide, "3-plan");
  await ide.run();
  const panel = ide.panel("distributed");
  await expect(panel).toContainText("simulated, on 64 dp × 8 tp ranks");
  await expect(panel.getByRole("row", { name: /all_reduce on tp.*h\.0\.attn\.out.*128 MiB/ }).first()).toBeAttached();

  const estimate = panel.getByRole("definition").first();
  const before = (await estimate.textContent()) ?? "";
  await panel.getByLabel("tp link speed in GB/s").fill("3");
  await expect(estimate).not.toHaveText(before);

  await ide.button("Tensors").click();
  await page.getByLabel("Filter the tensors").fill("h.0.attn.qkv.weight");
  await expect(panel.getByRole("row").last()).toContainText("bf16[12288, 4096]Shard(0)Shard(0) ×3[24, 4096]192 KiB");
  await ide.button("Memory").click();
  await expect(panel.getByRole("listitem")).toContainText("ranks 0–511");
  await ide.button("Step").click();
  await expect(panel.getByLabel("tp link speed in GB/s")).toHaveValue("3");
  await ide.button("Share").click();
  await expect(page.getByRole("dialog")).toContainText(/sharding plans, a reader must run/);
  await page.keyboard.press("Escape");
  await panel.getByLabel("Plan").selectOption("GPT on 512 × 1");
  await expect(panel).toContainText("512 dp × 1 tp");
  const files = unzipSync(await ide.download(ide.button("Export to PyTorch")));
  expect(strFromU8(files["train.py"])).toContain("MESH_SHAPE = (512, 1)");
});

test("Export to PyTorch finds a script's model, plan, loss and optimizer", async ({ ide, page }) => {
  await openExample(ide, "2-mesh");
  await ide.show("Distributed");
  const sharded = unzipSync(await ide.download(ide.button("Export to PyTorch")));
  await expect(ide.console).toContainText(/The losses differ by at most (0\.0e\+0|\d\.\de-[5-9])/);
  expect(strFromU8(sharded["model.py"])).toContain("class Attention(nn.Module):");
  expect(strFromU8(sharded["train.py"])).toMatch(
    /MESH_SHAPE = \(2, 2\)[^]*"h\.0\.mlp\.0": ColwiseParallel[^]*fully_shard\(block/,
  );

  await ide.open(`const model = new torch.nn.Linear(3, 2);
const optimizer = new torch.optim.SGD(model.parameters(), { lr: 0.25 });
const step = torch.compile((x: torch.Tensor, y: torch.Tensor) => torch.nn.functional.l1_loss(model(x).tanh(), y.get(":4").view(-1, 2)));
torch.scope(() => step(torch.randn(4, 3), torch.randn(9, 1, 2)).backward());
optimizer.step();`);
  const [download] = await Promise.all([page.waitForEvent("download"), ide.command("Export to PyTorch")]);
  expect(download.suggestedFilename()).toBe("Linear-pytorch.zip");
  const script = strFromU8(unzipSync(readFileSync(await download.path()))["train.py"]);
  expect(script).toContain("return ranks.mean(F.l1_loss(model(inputs).tanh(), targets.reshape(-1, 2)))");
  expect(script).toContain("torch.optim.SGD(model.parameters(), lr=0.25)");

  await ide.open("console.log(torch.ones(2));");
  await ide.command("Export to PyTorch");
  await ide.ended("failed");
  await expect(ide.console).toContainText("nothing to export");
});
