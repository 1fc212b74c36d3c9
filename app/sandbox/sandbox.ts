import { engineUrl } from "virtual:brazier/engine";
import type { AppMessage, BootOptions, DeviceReport, HostRequest, Job, Report } from "../../engine/protocol/index.ts";
import { pythonRuntime } from "../python/load.ts";
import type { Language } from "../share/document.ts";
import { messageOf } from "../ui/format.ts";
import { StatusError } from "../../engine/protocol/download.ts";
import { FRAME_DOCUMENT } from "./frame.ts";
import { workerMessage } from "./messages.ts";
import { createStopFile } from "./stop-file.ts";

export interface SandboxOptions {
  readonly appleProfile: boolean;
  readonly language: Language;
}

export interface Client {
  report(reports: readonly Report[]): void;
  serve(request: HostRequest, signal: AbortSignal): Promise<ArrayBuffer>;
}

/** The frame answers even while its worker spins, so a silence of this many seconds means that its process died. */
const SILENT_SECONDS = 20;
const WIND_DOWN_MILLISECONDS = 10_000;

let engine: string | undefined;

async function loadEngine(): Promise<string> {
  if (engine !== undefined) return engine;
  const response = await fetch(engineUrl).catch(() => undefined);
  if (!response?.ok) throw new Error("the engine could not be downloaded; check the connection or reload the page");
  return (engine = await response.text());
}

async function bootMessage({
  appleProfile,
  language,
}: SandboxOptions): Promise<{ engine: string; options: BootOptions }> {
  if (language === "typescript") return { engine: await loadEngine(), options: { appleProfile } };
  const runtime = await (await pythonRuntime()).loadRuntime();
  return { engine: runtime.engine, options: { appleProfile, python: runtime.files } };
}

/** A worker with no network and no storage, good for one job. */
export class Sandbox {
  readonly options: SandboxOptions;
  readonly ready: Promise<readonly DeviceReport[]>;
  private readonly frame = document.createElement("iframe");
  private readonly control = new MessageChannel();
  private readonly channel = new MessageChannel();
  private readonly life = new AbortController();
  private readonly stopping = new AbortController();
  private stopFile: File | undefined;
  private client: Client | undefined;
  private rejectReady: (error: Error) => void = () => undefined;

  constructor(options: SandboxOptions) {
    this.options = options;
    this.ready = new Promise((resolve, reject) => {
      this.rejectReady = reject;
      this.channel.port1.onmessage = (event) => this.receive(event.data, resolve);
    });
    // A spare may fail with nobody waiting for it.
    this.ready.catch(() => undefined);
    this.boot().catch((error: unknown) => this.crash(messageOf(error)));
  }

  get alive(): boolean {
    return !this.life.signal.aborted;
  }

  start(job: Job, client: Client): void {
    this.client = client;
    this.send(job);
  }

  /** For a job whose output may still wait on a GPU at Stop. */
  async prepareToWindDown(): Promise<File | undefined> {
    return (this.stopFile = await createStopFile(this.stopping.signal));
  }

  get canWindDown(): boolean {
    return this.stopFile !== undefined && !this.stopping.signal.aborted;
  }

  /** Stops the script, and takes the output that it has made by now. */
  async windDown(take: Client["report"]): Promise<void> {
    await new Promise<void>((resolve) => {
      const report = (reports: readonly Report[]): void => {
        const end = reports.findIndex(({ type }) => type === "finished");
        take(reports.slice(0, end < 0 ? undefined : end).filter(({ type }) => type !== "preview"));
        if (end >= 0) resolve();
      };
      this.client = { report, serve: () => new Promise(() => undefined) };
      this.stopping.abort();
      this.send({ type: "stop" });
      setTimeout(resolve, WIND_DOWN_MILLISECONDS);
    });
    this.dispose();
  }

  dispose(): void {
    if (!this.alive) return;
    this.stopping.abort();
    this.life.abort();
    this.rejectReady(new Error("The run was stopped."));
    this.channel.port1.close();
    // Neither ending the worker nor removing its frame is reliable alone.
    const remove = (): void => {
      this.control.port1.close();
      this.frame.remove();
    };
    this.control.port1.onmessage = null;
    this.control.port1.postMessage("stop");
    setTimeout(remove, 500);
  }

  private async boot(): Promise<void> {
    const message = await bootMessage(this.options);
    if (!this.alive) return;
    this.frame.setAttribute("sandbox", "allow-scripts");
    if (crossOriginIsolated) this.frame.allow = "cross-origin-isolated *";
    this.frame.hidden = true;
    this.frame.title = "Script sandbox";
    this.frame.srcdoc = FRAME_DOCUMENT;
    await new Promise((resolve) => {
      this.frame.addEventListener("load", resolve, { once: true });
      document.body.append(this.frame);
    });
    if (!this.alive) return;
    const ports = [this.control.port2, this.channel.port2];
    this.frame.contentWindow?.postMessage(message, "*", ports);
    this.watch();
  }

  private watch(): void {
    let unanswered = 0;
    this.control.port1.onmessage = ({ data }: MessageEvent<{ crashed?: string }>) => {
      unanswered = 0;
      if (data.crashed !== undefined) this.crash(data.crashed.slice(0, 1000));
    };
    const timer = setInterval(() => {
      if (++unanswered > SILENT_SECONDS) this.crash("its process ended, most likely for lack of memory");
      else this.control.port1.postMessage("ping");
    }, 1000);
    this.life.signal.addEventListener("abort", () => clearInterval(timer));
  }

  private crash(cause: string): void {
    if (!this.alive) return;
    const message = `The script's worker stopped: ${cause}. Your work is kept, and Run starts a new worker.`;
    this.rejectReady(new Error(message));
    this.client?.report([{ type: "finished", failure: { name: "WorkerError", message, trace: [] } }]);
    this.dispose();
  }

  private send(message: AppMessage, transfer: Transferable[] = []): void {
    this.channel.port1.postMessage(message, transfer);
  }

  private receive(data: unknown, onReady: (devices: readonly DeviceReport[]) => void): void {
    if (!this.alive) return;
    const parsed = workerMessage.safeParse(data);
    if (!parsed.success) return this.crash(`it sent a malformed message (at ${parsed.error.issues[0].path.join(".")})`);
    const message = parsed.data;
    if (message.type === "ready") onReady(message.devices);
    else if (message.type === "reports") this.client?.report(message.reports);
    else {
      this.client?.serve(message.request, this.life.signal).then(
        (bytes) => this.send({ type: "reply", id: message.id, bytes }, [bytes]),
        (error: unknown) =>
          this.send({
            type: "refusal",
            id: message.id,
            reason: messageOf(error),
            status: error instanceof StatusError ? error.status : undefined,
          }),
      );
    }
  }
}

let spare: Sandbox | undefined;

/** Starts the next job's worker ahead of time. */
export function warmSandbox(options: SandboxOptions): Sandbox {
  if (
    spare?.alive &&
    spare.options.appleProfile === options.appleProfile &&
    spare.options.language === options.language
  )
    return spare;
  spare?.dispose();
  return (spare = new Sandbox(options));
}

export function takeSandbox(options: SandboxOptions): Sandbox {
  const sandbox = warmSandbox(options);
  spare = undefined;
  return sandbox;
}
