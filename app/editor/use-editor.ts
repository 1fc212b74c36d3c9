import { type RefObject, useCallback, useEffect, useRef, useState, useSyncExternalStore } from "react";
import { useTheme } from "../store/view.ts";
import { EDITOR_OPTIONS, monaco } from "./monaco.ts";

export type Editor = monaco.editor.IStandaloneCodeEditor;

/** The context menu is put beside the editor, and finds the theme's colours only under this class of Monaco's. */
export const HOST_CLASS = "code monaco-component";

export function useEditorTheme(): void {
  const theme = useTheme();
  useEffect(() => monaco.editor.setTheme(`brazier-${theme}`), [theme]);
}

/** Who tabs into an editor is passing through, so Tab indents only after another key or a click. */
function letTabPass(editor: Editor): void {
  let hasKey = false;
  const setPassing = (tabFocusMode: boolean): void => editor.updateOptions({ tabFocusMode });
  editor.onKeyUp(({ keyCode }) => keyCode === monaco.KeyCode.Tab && !hasKey && setPassing(true));
  editor.onKeyDown(({ keyCode }) => {
    hasKey = true;
    if (keyCode !== monaco.KeyCode.Tab && keyCode !== monaco.KeyCode.Shift) setPassing(false);
  });
  editor.onMouseDown(() => setPassing(false));
  editor.onDidBlurEditorText(() => {
    hasKey = false;
    setPassing(false);
  });
}

/** Mounts an editor in the element that takes the ref. `options` must keep its identity. */
export function useEditor(
  options: monaco.editor.IStandaloneEditorConstructionOptions,
): [RefObject<HTMLDivElement | null>, Editor | null] {
  const host = useRef<HTMLDivElement>(null);
  const [editor, setEditor] = useState<Editor | null>(null);
  useEditorTheme();
  useEffect(() => {
    if (!host.current) return undefined;
    const created = monaco.editor.create(host.current, { ...EDITOR_OPTIONS, model: null, ...options });
    if (!options.tabFocusMode) letTabPass(created);
    setEditor(created);
    return () => created.dispose();
  }, [options]);
  return [host, editor];
}

/** Gives the editor a model of its own, which starts anew when `text` changes. */
export function useOwnModel(editor: Editor | null, text: string, language: string): void {
  useEffect(() => {
    if (!editor) return undefined;
    const model = monaco.editor.createModel(text, language);
    editor.setModel(model);
    return () => model.dispose();
  }, [editor, text, language]);
}

export function useDecorations(editor: Editor | null, decorations: monaco.editor.IModelDeltaDecoration[]): void {
  useEffect(() => {
    const collection = editor?.createDecorationsCollection(decorations);
    return () => collection?.clear();
  }, [editor, decorations]);
}

/** Calls back when the user moves the cursor, or clicks where it already is. */
export function useCursorLine(editor: Editor | null, onLine: (line: number) => void): void {
  useEffect(() => {
    const listeners = [
      editor?.onDidChangeCursorPosition(({ source, position }) => {
        if (source !== "api" && source !== "model" && source !== "modelChange") onLine(position.lineNumber);
      }),
      // Lines may have wrapped anew since the button went down, so the pointer may be over another.
      editor?.onMouseUp(
        ({ target }) => target.position && onLine((editor.getPosition() ?? target.position).lineNumber),
      ),
    ];
    return () => listeners.forEach((listener) => listener?.dispose());
  }, [editor, onLine]);
}

/** An editor in a hidden panel has no size, so it cannot be scrolled to a line yet. */
export function useIsShown(editor: Editor | null): boolean {
  const subscribe = useCallback(
    (onChange: () => void) => {
      const listener = editor?.onDidLayoutChange(onChange);
      return () => listener?.dispose();
    },
    [editor],
  );
  return useSyncExternalStore(subscribe, () => (editor?.getLayoutInfo().height ?? 0) > EDITOR_OPTIONS.lineHeight);
}

/** Scrolls to the first of the lines, unless one of them is in view. */
export function revealAny(editor: Editor, lines: readonly number[]): void {
  const isVisible = (line: number): boolean =>
    editor.getVisibleRanges().some((range) => line >= range.startLineNumber && line <= range.endLineNumber);
  if (lines.length > 0 && !lines.some(isVisible))
    editor.revealLineInCenter(lines[0], monaco.editor.ScrollType.Immediate);
}
