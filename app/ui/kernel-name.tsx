import type { ReactNode } from "react";
import type { KernelEntry } from "../analysis/catalog.ts";

export function KernelName({ entry: { kernel, program, place } }: { entry: KernelEntry }): ReactNode {
  return (
    <span className="kernel-name" title={`${kernel.name} in ${place}: ${program.mode}, ${kernel.phase}`}>
      <i className={`dot ${program.mode}`} />
      <code>{kernel.name}</code>
      {kernel.phase === "backward" && <span className="badge">bwd</span>}
      <span className="muted">{place}</span>
    </span>
  );
}
