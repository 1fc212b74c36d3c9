import { type ReactNode, useEffect, useRef } from "react";
import { PANELS } from "../panels/index.ts";
import { showPanel, useView } from "../store/view.ts";
import { useFilled } from "./filled.ts";
import { PanelFrame } from "./panel-frame.tsx";

/** One panel at a time, with the others in a bar under the thumb. */
export function PhoneLayout(): ReactNode {
  const active = useView((state) => state.request?.panel ?? PANELS[0].id);
  const filled = useFilled();
  const offered = PANELS.filter(({ id }) => filled.has(id) || id === active || id === "files");
  const bar = useRef<HTMLElement>(null);
  useEffect(() => {
    bar.current?.querySelector("[aria-current=true]")?.scrollIntoView({ inline: "center", block: "nearest" });
  }, [active]);
  return (
    <div className="stack phone-layout">
      {PANELS.map((panel) => (
        <PanelFrame key={panel.id} panel={panel} visible={panel.id === active} />
      ))}
      <nav ref={bar} className="phone-tabs" aria-label="Panels">
        {offered.map(({ id, title, icon: Icon }) => (
          <button key={id} type="button" aria-current={id === active} onClick={() => showPanel(id)}>
            <Icon size={18} aria-hidden />
            {title}
          </button>
        ))}
      </nav>
    </div>
  );
}
