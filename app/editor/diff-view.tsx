import { type ReactNode, useEffect, useRef } from "react";
import { EDITOR_OPTIONS, monaco } from "./monaco.ts";
import { HOST_CLASS, useEditorTheme } from "./use-editor.ts";

interface Props {
  readonly before: string;
  readonly after: string;
  readonly language: string;
}

export function DiffView({ before, after, language }: Props): ReactNode {
  const host = useRef<HTMLDivElement>(null);
  useEditorTheme();
  useEffect(() => {
    if (!host.current) return undefined;
    const editor = monaco.editor.createDiffEditor(host.current, {
      ...EDITOR_OPTIONS,
      readOnly: true,
      tabFocusMode: true,
      fontSize: 11.5,
      lineHeight: 17,
      renderOverviewRuler: false,
      renderGutterMenu: false,
      originalAriaLabel: "Before",
      modifiedAriaLabel: "After",
    });
    const [original, modified] = [before, after].map((text) => monaco.editor.createModel(text, language));
    const view = editor.createViewModel({ original, modified });
    editor.setModel(view);
    editor.revealFirstDiff();
    return () => {
      editor.setModel(null);
      editor.dispose();
      // Monaco rejects, with nobody to hear it, if a model goes while its diff is being computed.
      void view.waitForDiff().then(() => [view, original, modified].forEach((item) => item.dispose()));
    };
  }, [before, after, language]);
  return <div ref={host} className={HOST_CLASS} data-testid="diff" />;
}
