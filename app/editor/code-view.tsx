import { type ReactNode, useEffect, useMemo } from "react";
import { highlight } from "./monaco.ts";
import {
  HOST_CLASS,
  revealAny,
  useCursorLine,
  useDecorations,
  useEditor,
  useIsShown,
  useOwnModel,
} from "./use-editor.ts";

const OPTIONS = {
  ariaLabel: "Generated code",
  readOnly: true,
  readOnlyMessage: { value: "This code is generated. To change a kernel, open its WGSL and choose Edit and race." },
  tabFocusMode: true,
  fontSize: 11.5,
  lineHeight: 17,
  occurrencesHighlight: "off",
  links: false,
} as const;

interface Props {
  readonly text: string;
  readonly language: string;
  readonly highlighted: readonly number[];
  onLine(line: number): void;
}

/** A read-only listing whose lines can be picked and lit. */
export function CodeView({ text, language, highlighted, onLine }: Props): ReactNode {
  const [host, editor] = useEditor(OPTIONS);
  useOwnModel(editor, text, language);
  useDecorations(
    editor,
    useMemo(() => highlighted.map(highlight), [highlighted]),
  );
  useCursorLine(editor, onLine);
  const key = useIsShown(editor) ? highlighted.join() : "";
  useEffect(() => {
    if (editor && key) revealAny(editor, key.split(",").map(Number));
  }, [editor, key, text]);
  return <div ref={host} className={HOST_CLASS} data-testid="listing" />;
}
