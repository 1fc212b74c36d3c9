import type { IncomingHttpHeaders } from "node:http";
import { expect, test } from "./support/fixtures.ts";
import { listen } from "./support/servers.ts";

const SHARED = { "Access-Control-Allow-Origin": "*" };

test("a script reaches neither the network nor storage", async ({ ide, allowed }) => {
  let connections = 0;
  const server = await listen(
    (_, response) => response.writeHead(200, SHARED).end(),
    () => connections++,
  );
  allowed.errors.push(/Content Security Policy|Refused to/);
  allowed.urls.push(server.url);
  await ide.open(
    `const url = "${server.url}/probe";
const event = (target) => new Promise((resolve, reject) => { target.onopen = target.onload = target.onmessage = resolve; target.onerror = reject; });
const attempts = {
  fetch: () => fetch(url),
  xhr: () => { const xhr = new XMLHttpRequest(); xhr.open("GET", url); xhr.send(); return event(xhr); },
  socket: () => event(new WebSocket(url.replace("http", "ws"))),
  events: () => event(new EventSource(url)),
  import: () => import(url),
  font: () => new FontFace("f", "url(" + url + ")").load(),
  worker: () => event(new Worker("data:text/javascript," + encodeURIComponent('importScripts("' + url + '"); postMessage(1)'))),
  site: () => fetch("${ide.url}"),
  indexedDB: () => indexedDB.open("brazier"),
  caches: () => caches.open("brazier"),
  files: () => navigator.storage.getDirectory(),
  localStorage: () => localStorage.length,
  page: () => parent.document,
};
addEventListener("error", (event) => event.preventDefault());
const passed = [];
for (const [name, attempt] of Object.entries(attempts)) {
  try { await attempt(); passed.push(name); } catch {}
}
console.log("origin", origin, "passed", passed);`.replace(
      "target.onerror = reject",
      "target.onerror = (e) => { e.preventDefault(); reject(e); }",
    ),
  );
  await ide.run();
  await expect(ide.console).toContainText("origin null passed []");
  expect(connections).toBe(0);
  server.close();
});

test("the app fetches for a script only with consent, and with no credentials", async ({
  ide,
  page,
  context,
  allowed,
}) => {
  const requests: IncomingHttpHeaders[] = [];
  const elsewhere = await listen((_, response) => response.writeHead(200, SHARED).end("from elsewhere"));
  const server = await listen((request, response) => {
    requests.push(request.headers);
    if (request.url === "/moved") response.writeHead(302, { ...SHARED, Location: elsewhere.url }).end();
    else response.writeHead(200, SHARED).end("the data");
  });
  allowed.urls.push(server.url, elsewhere.url);
  await context.addCookies([{ name: "session", value: "1", url: server.url }]);
  await ide.open(`console.log(await (await play.fetch("${server.url}/data")).text());
console.log(await play.readText("${server.url}/moved").catch((error) => error.message));`);

  await ide.start();
  await expect(page.getByRole("dialog")).toContainText(`${server.url}/data`);
  await ide.button("Deny").click();
  await ide.ended("failed");
  await expect(ide.console).toContainText("You did not allow");
  expect(requests).toEqual([]);

  await ide.start();
  await ide.button("Allow").click();
  await expect(page.getByRole("dialog")).toContainText(elsewhere.url);
  await ide.button("Deny").click();
  await ide.ended();
  await expect(ide.console).toContainText(/the data.*You did not allow/);
  expect(requests.map(({ cookie, referer }) => cookie ?? referer)).toEqual([undefined, undefined]);
  for (const item of [server, elsewhere]) item.close();
});

test("a malformed message from the worker ends the run, and not the app", async ({ ide }) => {
  await ide.open(`const post = MessagePort.prototype.postMessage;
MessagePort.prototype.postMessage = function () { post.call(this, { type: "reports", reports: [{ type: "points" }] }); };
console.log("x");`);
  await ide.run("failed");
  await expect(ide.console).toContainText("malformed message");
});
