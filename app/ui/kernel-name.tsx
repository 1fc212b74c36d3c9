import type { ReactNode } from "react";
import type { KernelEntry } from "../analysis/catalog.ts";
import { useReplacement } from "../store/run.ts";

export function KernelName({ entry: { kernel, program, place } }: { entry: KernelEntry }): ReactNode {
  const isOwn = useReplacement(kernel) !== undefined;
  return (
    <span className="kernel-name" title={`${kernel.name} in ${place}: ${program.mode}, ${kernel.phase}`}>
      <i className={`dot ${program.mode}`} />
      <code>{kernel.name}</code>
      {kernel.phase === "backward" && <span className="badge">bwd</span>}
      {isOwn && <span className="badge good">yours</span>}
      <span className="muted place">{place}</span>
    </span>
  );
}
