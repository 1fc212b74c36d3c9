/** The document of the sandboxed frame. It only starts and ends the worker: no script of a user ever runs in it. */

const SHARED_MEMORY = { initial: 16, maximum: 65536, shared: true };
const MAX_THREADS = 32;

const POLICY =
  "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval' blob: data:; worker-src data: blob:; connect-src 'none'";

// A blob worker in a sandboxed frame gets no WebGPU, and a data: URL is too short for the engine in Chromium.
// WebKit lets a data: worker import only data: URLs, and takes long ones.
const WORKER = `onmessageerror = () => postMessage({ unshared: true });
let port;
onmessage = async ({ data, ports }) => {
  if (!port) return void (port = ports[0]);
  onmessage = null;
  try {
    const blobOf = (code) => URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
    const dataModules = await import(blobOf("")).then(() => false, () => true);
    const engine = await import(dataModules ? "data:text/javascript," + encodeURIComponent(data.engine) : blobOf(data.engine));
    await engine.default(port, { ...data.options, dataModules }, data.memory);
  } catch (error) {
    postMessage(String(error));
  }
};`;

const THREAD = `onmessage = ({ data: { thread, memory, index } }) => (0, eval)(thread)(memory, index);`;

// The worker is never cross-origin isolated, so it can make neither shared memory nor threads. The frame may be.
const FRAME = `onmessage = ({ source, data, ports: [control, port] }) => {
  if (source !== parent) return;
  onmessage = null;
  const workers = [];
  const start = (url) => workers[workers.push(new Worker(url, { type: "module" })) - 1];
  const worker = start("data:text/javascript,${encodeURIComponent(WORKER)}");
  let memory;
  try {
    if (crossOriginIsolated) memory = new WebAssembly.Memory(${JSON.stringify(SHARED_MEMORY)});
  } catch {}
  worker.onerror = (event) => control.postMessage({ crashed: event.message || "the browser gave no reason" });
  worker.onmessage = ({ data: message }) => {
    if (message?.unshared) return worker.postMessage(data);
    if (typeof message?.thread !== "string") return control.postMessage({ crashed: String(message) });
    if (!memory || workers.length > ${MAX_THREADS}) return;
    start("data:text/javascript,${encodeURIComponent(THREAD)}").postMessage({ ...message, memory });
  };
  worker.postMessage(null, [port]);
  try {
    worker.postMessage({ ...data, memory });
  } catch {
    worker.postMessage(data);
  }
  control.onmessage = (event) => {
    if (event.data === "stop") for (const each of workers) each.terminate();
    control.postMessage({});
  };
};`;

export const FRAME_DOCUMENT = `<!doctype html><meta http-equiv="Content-Security-Policy" content="${POLICY}"><script>${FRAME}</script>`;
