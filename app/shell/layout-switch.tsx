import type { ReactNode } from "react";
import { Segments } from "../ui/controls.tsx";
import { JOBS } from "./jobs.ts";
import { type LayoutName, pickLayout, useLayout } from "./layout.ts";

const titleOf = (name: LayoutName): string => (name === "saved" ? "Saved" : JOBS[name].title);

export function LayoutSwitch(): ReactNode {
  const { current, names } = useLayout();
  return (
    <Segments
      label="Layout"
      value={current}
      options={names.map((name) => [name, titleOf(name)])}
      onChange={pickLayout}
    />
  );
}
