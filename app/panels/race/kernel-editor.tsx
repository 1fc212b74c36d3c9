import { type ReactNode, useEffect, useMemo, useState } from "react";
import type { ShaderProblem } from "../../../engine/protocol/index.ts";
import { type Remark, remarkDecorations, setMarkers } from "../../editor/marks.ts";
import { HOST_CLASS, revealAny, useDecorations, useEditor, useOwnModel } from "../../editor/use-editor.ts";

const OPTIONS = {
  ariaLabel: "Edited kernel's code",
  fontSize: 11.5,
  lineHeight: 17,
  folding: false,
} as const;

interface Props {
  readonly text: string;
  readonly syntax: string;
  readonly problems: readonly ShaderProblem[];
  onChange(text: string): void;
}

export function KernelEditor({ text, syntax, problems, onChange }: Props): ReactNode {
  const [host, editor] = useEditor(OPTIONS);
  const [initial] = useState(text);
  useOwnModel(editor, initial, syntax);
  useEffect(() => {
    const model = editor?.getModel();
    if (model && model.getValue() !== text)
      model.pushEditOperations([], [{ range: model.getFullModelRange(), text }], () => null);
  }, [editor, text]);
  useEffect(() => {
    const listener = editor?.onDidChangeModelContent(() => onChange(editor.getValue()));
    return () => listener?.dispose();
  }, [editor, onChange]);

  const remarks = useMemo(
    () => problems.map(({ line, message }): Remark => ({ line: Math.max(1, line), severity: "error", message })),
    [problems],
  );
  useDecorations(
    editor,
    useMemo(() => remarkDecorations(remarks), [remarks]),
  );
  useEffect(() => {
    const model = editor?.getModel();
    if (!editor || !model) return;
    setMarkers(model, remarks);
    revealAny(
      editor,
      remarks.map(({ line }) => line),
    );
  }, [editor, remarks]);

  return <div ref={host} className={HOST_CLASS} data-testid="shader" />;
}
