// A row imports only from itself and the rows above it. Imports of types count too.
const layers = [
  ["engine/core"],
  ["engine/ir"],
  ["engine/protocol"],
  ["engine/backend"],
  ["kernels"],
  ["engine/ops"],
  ["engine/compiler"],
  ...["tensor", "dispatch", "autograd", "transforms", "graph", "index"].map((folder) => [`engine/host/${folder}`]),
  ["engine/torch"],
  ["engine/index"],
  ["engine/models"],
  ["engine/export"],
  ["engine/bench"],
  ["engine/python"],
  ["engine/worker"],
  ["engine/cli"],
  ["app", "scripts", "e2e"],
];
const anyOf = (folders) => `^(${folders.join("|")})[/.]`;
const tests = "(\\.test\\.tsx?$|/testing/)";

export default {
  forbidden: [
    {
      name: "no-cycles",
      severity: "error",
      from: {},
      to: { circular: true, viaOnly: { dependencyTypesNot: ["type-only"] } },
    },
    ...layers.slice(0, -1).map((folders, index) => ({
      name: `layer-${index}`,
      severity: "error",
      from: { path: anyOf(folders), pathNot: tests },
      to: { path: anyOf(layers.slice(index + 1).flat()) },
    })),
    {
      name: "the-host-has-one-interface",
      severity: "error",
      from: { pathNot: ["^engine/host/", tests] },
      to: { path: "^engine/host/", pathNot: "^engine/host/index\\.ts$" },
    },
    {
      name: "the-host-is-tested-alone",
      severity: "error",
      from: { path: "^engine/host/" },
      to: { path: "^engine/torch/", reachable: true },
    },
    {
      name: "app-uses-only-the-protocol",
      severity: "error",
      from: { path: "^app/", pathNot: [tests, "^app/examples/"] },
      to: { path: "^(engine|kernels)/", pathNot: "^engine/protocol/" },
    },
    {
      name: "test-support-stays-in-tests",
      severity: "error",
      from: { pathNot: [tests, "^engine/backend/runtime/reference/"] },
      to: { path: ["/testing/", "^engine/backend/runtime/reference/"], pathNot: "node_modules" },
      comment: "The reference interpreter and the test helpers are not part of the product.",
    },
    {
      name: "engine-has-no-ui",
      severity: "error",
      from: { path: "^(engine|kernels)/" },
      to: { path: "node_modules/(react|monaco-editor|zustand)" },
    },
  ],
  options: { doNotFollow: { path: "node_modules" }, tsPreCompilationDeps: true },
};
