import { type ReactNode, useEffect, useRef } from "react";
import { useInput } from "../../store/input.ts";

/** The text box of `play.input`. */
export function InputLine(): ReactNode {
  const wanted = useInput((state) => state.wanted.at(0));
  const field = useRef<HTMLInputElement>(null);
  useEffect(() => {
    // A script must not catch the keys that were meant for the editor or another field.
    if (!document.activeElement?.closest("input, textarea, .monaco-editor")) field.current?.focus();
  }, [wanted]);
  if (!wanted) return null;
  const send = (form: FormData): void => wanted.answer(form.get("line") as string);
  return (
    <form className="console-input" action={send}>
      <label>
        <span>{wanted.prompt}</span>
        <input
          ref={field}
          name="line"
          type="text"
          autoComplete="off"
          aria-label="Text for the script"
          placeholder="Text for the script"
        />
      </label>
      <button type="submit" className="button">
        Send
      </button>
    </form>
  );
}
