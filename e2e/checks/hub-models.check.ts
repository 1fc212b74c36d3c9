/** Real models in the playground. `npm run check:models -- --playground` runs this, with what it recorded in $RECORDED. */
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { dropFile } from "../support/drop-file.ts";
import type { Ide } from "../support/ide.ts";
import { expect, test as base } from "../support/fixtures.ts";

const HUB = "https://huggingface.co";
const FOLDER = process.env.RECORDED ?? "";
const RECORDED = FOLDER ? readdirSync(FOLDER).filter((name) => name.endsWith(".safetensors")) : [];
const settings = { device: process.env.DEVICE === "webgpu" ? "webgpu" : "cpu", size: "tiny" } as const;
const LONG = { timeout: 900_000 };

/** The browser reaches the Hub through Node, so that a mirror with a certificate of its own, or no CORS, serves too. */
const test = base.extend({
  launchOptions: [
    async ({ launchOptions }, use) => {
      const request = "req -x509 -newkey rsa:2048 -nodes -keyout - -subj /CN=relay";
      const pem = execFileSync("openssl", request.split(" "), { stdio: ["ignore", "pipe", "ignore"] });
      const relay = createServer({ key: pem, cert: pem }, (asked, response) => {
        const forward = async (): Promise<void> => {
          const { range } = asked.headers;
          const headers = { "accept-encoding": "identity", ...(range && { range }) };
          const answer = await fetch(HUB + asked.url, { headers });
          const kept = [...answer.headers].filter(([name]) =>
            /^(content-(length|range)|etag|x-error-code)$/.test(name),
          );
          const open = { "access-control-allow-origin": "*", "access-control-expose-headers": "*" };
          await pipeline(
            answer.body ?? [],
            response.writeHead(answer.status, { ...Object.fromEntries(kept), ...open }),
          );
        };
        forward().catch(() => response.destroy());
      });
      await once(relay.listen(0, "127.0.0.1"), "listening");
      const rule = `--host-resolver-rules=MAP huggingface.co 127.0.0.1:${(relay.address() as AddressInfo).port}`;
      await use({ ...launchOptions, args: [...(launchOptions.args ?? []), rule, "--ignore-certificate-errors"] });
      relay.close().closeAllConnections();
    },
    { scope: "worker" },
  ],
});

test.beforeEach(({ allowed }) => {
  allowed.urls.push(HUB);
  // A model lacks some of the files that are asked for.
  allowed.errors.push(/Failed to load resource/);
});

for (const name of RECORDED)
  test(`${name.replace(".safetensors", "")} agrees with transformers`, async ({ ide }) => {
    const compare = readFileSync("scripts/checks/models/compare.ts", "utf8")
      .replace("../../../engine/index.ts", "brazier")
      .replace("../../../engine/models/index.ts", "brazier/models");
    const script = `import { compare } from "./compare.ts";
      const { summary, faults } = await compare(await play.readBytes("${name}"));
      if (faults.length > 0) throw new Error(faults.join("\\n"));
      console.log(summary);`;
    await ide.open(script, { settings, files: { "compare.ts": compare } });
    await dropFile(ide.page, join(FOLDER, name));
    await ide.start();
    await expect(ide.status).toHaveAttribute("data-status", /finished|failed/, LONG);
    await ide.ended();
    console.log(await (await ide.show("Console")).locator(".console-line span").last().textContent());
  });

async function openIn(language: string, ide: Ide, id: string): Promise<void> {
  if (language === "Python")
    return ide.openPython(readFileSync(`app/examples/pretrained/${id}.py`, "utf8"), { settings });
  await ide.open("", { settings });
  await ide.button("Examples").click();
  await ide.page.locator(`[data-example="${id}"]`).click();
}

for (const language of ["TypeScript", "Python"])
  test.describe(`the examples in ${language}`, () => {
    const openExample = (ide: Ide, id: string): Promise<void> => openIn(language, ide, id);
    const needs = (name: string): void => test.skip(!RECORDED.includes(`${name}.safetensors`));

    test("chat", async ({ ide }) => {
      needs("SmolLM2-135M-Instruct");
      await openExample(ide, "1-chat");
      await ide.start();
      for (const line of ["What is the capital of France?", "And of Italy?", ""]) await ide.answer(line, LONG);
      await ide.ended();
      // What transformers writes in the eight tokens of this size, with the same settings.
      await expect(ide.console).toContainText("The capital of France is Paris. It");
      await expect(ide.console).toContainText('Italy is also known as the "City');
    });

    test("fine-tuning", async ({ ide }) => {
      needs("SmolLM2-135M-Instruct");
      await openExample(ide, "2-fine-tune");
      await ide.drop("mine.txt", "\uFEFFA line of my own.\r\n".repeat(20));
      await ide.run();
      await expect(await ide.show("Files")).toContainText("adapter_model.safetensors");
    });

    test("search", async ({ ide }) => {
      needs("all-MiniLM-L6-v2");
      await openExample(ide, "3-search");
      await ide.drop("mine.txt", "Prices rose in May. The cat slept all day. It rained.");
      await ide.start();
      for (const line of ["a lazy pet", ""]) await ide.answer(line, LONG);
      await ide.ended();
      await expect(await ide.show("Console")).toContainText(/lazy pet.*The cat slept all day/s);
    });

    test("transcribing", async ({ ide }) => {
      needs("whisper-tiny");
      await openExample(ide, "4-transcribe");
      const file = test.info().outputPath("said.wav");
      execFileSync("espeak-ng", ["-v", "en-us", "-s", "140", "-w", file, "The fishing boats are coming home."]);
      await dropFile(ide.page, file);
      await ide.run();
      await expect(ide.console).toContainText(/0:00.0 .*coming home/i);
    });

    test("classifying", async ({ ide }) => {
      needs("resnet-50");
      await openExample(ide, "5-classify");
      await dropFile(ide.page, "docs/playground.png");
      await ide.run();
      await expect(await ide.show("Console")).toContainText(/% web site/);
    });
  });
