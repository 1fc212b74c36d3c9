import { X } from "lucide-react";
import { type ReactNode, useEffect, useRef } from "react";
import { Button } from "./controls.tsx";

interface Props {
  readonly title: string;
  readonly wide?: boolean;
  readonly children: ReactNode;
  onClose(): void;
}

/** A modal dialog. The browser traps the focus, and gives it back on closing. */
export function Dialog({ title, wide, children, onClose }: Props): ReactNode {
  const element = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    const [dialog, opener] = [element.current, document.activeElement];
    dialog?.showModal();
    dialog?.querySelector<HTMLElement>(".dialog-body :is(input, select, button)")?.focus();
    return () => {
      if (opener instanceof HTMLElement && document.activeElement === document.body) opener.focus();
    };
  }, []);
  return (
    <dialog
      ref={element}
      className={wide ? "wide" : undefined}
      aria-label={title}
      onClose={onClose}
      onKeyDown={(event) => event.key === "Escape" && onClose()}
      onMouseDown={(event) => event.target === event.currentTarget && onClose()}
    >
      <div className="dialog-title">
        <h2>{title}</h2>
        <Button label="Close" icon={X} look="icon" onClick={onClose} />
      </div>
      <div className="dialog-body">{children}</div>
    </dialog>
  );
}
