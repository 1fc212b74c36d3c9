import { expect, it } from "vitest";
import { buildCatalog } from "../analysis/catalog.ts";
import { findingsOf } from "./findings.ts";

it("gives a read the device's idle time, and not its longer wait under the profile", () => {
  const findings = findingsOf({
    catalog: buildCatalog(
      [],
      [
        { file: "", line: 0 },
        { file: "main.ts", line: 7 },
      ],
    ),
    profile: { label: "", method: "", timings: [{ kernel: 1, start: 0, duration: 9 }] },
    steps: 1,
    stalls: [{ kind: "read", site: 1, count: 1, milliseconds: 38 }],
    notices: [],
    milliseconds: 12,
    profiledMilliseconds: 45,
    ceilings: undefined,
  });
  expect(findings).toMatchObject([{ kind: "read", site: { line: 7 }, milliseconds: 3 }]);
});
