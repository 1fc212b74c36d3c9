import { type ClipboardEvent, type ReactNode, useCallback, useEffect, useMemo, useRef } from "react";
import { flushSync } from "react-dom";
import { lineMarks } from "../analysis/line-marks.ts";
import { looksLikePython } from "../python/detect.ts";
import { currentLanguage, useProject } from "../store/project.ts";
import { useCatalog, useProfile, useRun } from "../store/run.ts";
import { select, useFocus, useSelection } from "../store/selection.ts";
import { usePreferences, useView } from "../store/view.ts";
import { mapLines } from "./line-map.ts";
import { choiceRemarks, type Locate, measurementMarks, remarkDecorations, remarksOf, setMarkers } from "./marks.ts";
import { modelOf, startChecking } from "./models.ts";
import { EDITOR_OPTIONS, highlight, monaco } from "./monaco.ts";
import {
  type Editor,
  HOST_CLASS,
  revealAny,
  useCursorLine,
  useDecorations,
  useEditor,
  useIsShown,
} from "./use-editor.ts";

const OPTIONS = {
  ariaLabel: "Script",
  lineDecorationsWidth: 12,
} as const;

/** The letters shrink a little before lines as long as the examples' wrap. `advance` is the font's, in ems. */
const FIT = { columns: 76, advance: 0.6, leastSize: 11, gutterLetters: 4, margins: 24 };

function useFittingFont(editor: Editor | null): void {
  useEffect(() => {
    const fit = (): void => {
      const room = (editor?.getLayoutInfo().width ?? 0) - FIT.margins;
      const fitting = Math.floor((2 * room) / (FIT.advance * (FIT.columns + FIT.gutterLetters))) / 2;
      editor?.updateOptions({ fontSize: Math.min(EDITOR_OPTIONS.fontSize, Math.max(FIT.leastSize, fitting)) });
    };
    fit();
    const listener = editor?.onDidLayoutChange(fit);
    return () => listener?.dispose();
  }, [editor]);
}

/** Shows the active file, and keeps each file's cursor and scroll position. */
function useActiveModel(editor: Editor | null, project: string, file: string): void {
  const views = useRef(new Map<string, monaco.editor.ICodeEditorViewState | null>());
  useEffect(() => {
    const [saved, key] = [views.current, `${project}/${file}`];
    editor?.setModel(modelOf(file));
    editor?.setScrollTop(0);
    editor?.restoreViewState(saved.get(key) ?? null);
    return () => void saved.set(key, editor?.saveViewState() ?? null);
  }, [editor, project, file]);
}

/** Go to Definition opens a file of the project, and peeks at the engine's declarations. */
function useDefinitions(editor: Editor | null): void {
  useEffect(() => {
    const opener = monaco.editor.registerEditorOpener({
      openCodeEditor(source, { path }, place) {
        if (source !== editor || !editor || path === editor.getModel()?.uri.path) return false;
        const file = path.slice(1);
        if (!modelOf(file)) editor.trigger("app", "editor.action.peekDefinition", null);
        else {
          flushSync(() => useProject.setState({ activeFile: file }));
          const position = monaco.Range.isIRange(place) ? monaco.Range.getStartPosition(place) : place;
          if (position) editor.setPosition(position);
          editor.revealLineInCenterIfOutsideViewport(position?.lineNumber ?? 1);
        }
        return true;
      },
    });
    return () => opener.dispose();
  }, [editor]);
}

/** Holds back Python that is pasted into TypeScript, until the user has said where it goes. */
function offerPython(editor: Editor | null, event: ClipboardEvent): void {
  const text = event.clipboardData.getData("text/plain");
  if (!editor?.hasTextFocus() || currentLanguage() === "python" || !looksLikePython(text)) return;
  event.preventDefault();
  event.stopPropagation();
  const insert = (): void => editor.trigger("keyboard", "paste", { text });
  useView.setState({ pastedPython: { text, insert } });
}

export function SourceEditor(): ReactNode {
  const [host, editor] = useEditor(OPTIONS);
  const project = useProject((state) => state.id);
  const file = useProject((state) => state.activeFile);
  const text = useProject((state) => state.document.files[file] ?? "");
  const ranText = useRun((run) => run.files[file]);
  const ranFiles = useRun((run) => run.files);
  // The cause of an error may lie in another file, and may have been put right there.
  const othersChanged = useProject(({ document: { files } }) =>
    Object.keys({ ...files, ...ranFiles }).some((name) => name !== file && files[name] !== ranFiles[name]),
  );
  const failure = useRun((run) => (othersChanged ? null : run.failure));
  const notices = useRun((run) => run.notices);
  const inlineMarks = usePreferences((state) => state.inlineMarks);
  const { selection, source } = useSelection();
  const catalog = useCatalog();
  const profile = useProfile();
  const focus = useFocus();
  useActiveModel(editor, project, file);
  useDefinitions(editor);
  // The language may change while the editor keeps the focus.
  useEffect(() => void (editor?.hasTextFocus() && startChecking()), [editor, project]);
  useFittingFont(editor);

  const lines = useMemo(() => mapLines(ranText ?? text, text), [ranText, text]);
  const locate = useCallback<Locate>(
    (site) => (site?.file === file ? lines.forward(site.line) : undefined),
    [file, lines],
  );
  const onLine = useCallback(
    (now: number) => {
      const line = lines.backward(now);
      select(line ? { kind: "line", file, line } : null, "editor");
    },
    [file, lines],
  );
  useCursorLine(editor, onLine);

  const marks = useMemo(() => lineMarks(catalog, profile), [catalog, profile]);
  const remarks = useMemo(
    () => remarksOf(failure, notices, catalog.sites, locate),
    [failure, notices, catalog, locate],
  );
  const focused = useMemo(() => {
    const asked = selection?.kind === "line" && source !== "editor";
    return asked ? [selection] : [...focus.sites].map((site) => catalog.sites[site]);
  }, [selection, source, focus, catalog]);
  const decorations = useMemo(
    () => [
      ...(inlineMarks ? measurementMarks(marks, catalog.sites, locate) : []),
      ...remarkDecorations(inlineMarks ? [...choiceRemarks(catalog, locate), ...remarks] : remarks),
      ...focused.flatMap((site) => locate(site) ?? []).map(highlight),
    ],
    [inlineMarks, marks, catalog, locate, remarks, focused],
  );
  useDecorations(editor, decorations);

  useEffect(() => {
    const model = modelOf(file);
    if (model) setMarkers(model, remarks);
  }, [file, remarks]);

  // Each new selection from elsewhere, and each new error, is brought into view once.
  const shown = useIsShown(editor);
  const revealed = useRef(new WeakSet<object>());
  useEffect(() => {
    const isNew = (subject: object | null): subject is object => subject !== null && !revealed.current.has(subject);
    const subject = [failure, source === "editor" ? null : selection].find(isNew);
    if (!editor || !subject || !shown) return;
    const sites = subject === failure ? (failure?.trace.slice(0, 1) ?? []) : focused;
    const elsewhere = sites.length > 0 && sites.every((site) => site?.file !== file) ? sites[0]?.file : undefined;
    if (elsewhere && modelOf(elsewhere)) return useProject.setState({ activeFile: elsewhere });
    revealed.current.add(subject);

    revealAny(
      editor,
      sites.flatMap((site) => locate(site) ?? []),
    );
  }, [editor, shown, failure, selection, source, focused, file, locate]);

  return (
    <div
      ref={host}
      className={HOST_CLASS}
      data-testid="source"
      onFocus={startChecking}
      onPasteCapture={(event) => offerPython(editor, event)}
    />
  );
}
