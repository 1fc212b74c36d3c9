import type { LucideIcon } from "lucide-react";
import type { ButtonHTMLAttributes, ReactNode } from "react";

interface ButtonProps extends ButtonHTMLAttributes<HTMLButtonElement> {
  readonly label: string;
  readonly icon?: LucideIcon;
  /** `icon` shows no text, and `responsive` drops it where room is short. */
  readonly look?: "plain" | "primary" | "icon" | "responsive";
}

export function Button({ label, icon: Icon, look = "plain", ...rest }: ButtonProps): ReactNode {
  return (
    <button type="button" className={`button button-${look}`} aria-label={label} title={label} {...rest}>
      {Icon && <Icon size={15} aria-hidden />}
      {look !== "icon" && <span>{label}</span>}
    </button>
  );
}

interface ChoiceProps<T> {
  readonly label: string;
  readonly value: T;
  readonly options: readonly (readonly [T, string])[];
  onChange(value: T): void;
}

export function Select<T>({ label, value, options, onChange }: ChoiceProps<T>): ReactNode {
  return (
    <select
      aria-label={label}
      title={label}
      value={options.findIndex(([option]) => option === value)}
      onChange={(event) => onChange(options[Number(event.target.value)][0])}
    >
      {options.map(([, text], index) => (
        <option key={index} value={index}>
          {text}
        </option>
      ))}
    </select>
  );
}

export function Segments<T>({ label, value, options, onChange }: ChoiceProps<T>): ReactNode {
  return (
    <div className="segments" role="group" aria-label={label}>
      {options.map(([option, text], index) => (
        <button key={index} type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
          {text}
        </button>
      ))}
    </div>
  );
}

export function Check({ label, value, onChange }: Omit<ChoiceProps<boolean>, "options">): ReactNode {
  return (
    <label className="check">
      <input type="checkbox" checked={value} onChange={(event) => onChange(event.target.checked)} />
      {label}
    </label>
  );
}

interface SearchProps extends Omit<ChoiceProps<string>, "options"> {
  onEnter?(): void;
}

export function Search({ label, value, onChange, onEnter }: SearchProps): ReactNode {
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      value={value}
      spellCheck={false}
      onChange={(event) => onChange(event.target.value)}
      onKeyDown={(event) => {
        if (event.key !== "Enter" || !onEnter) return;
        event.preventDefault();
        onEnter();
      }}
    />
  );
}

interface EmptyProps {
  readonly icon: LucideIcon;
  readonly title: string;
  readonly children: ReactNode;
}

/** What a panel shows before it has content: what will come, and how to get it. */
export function Empty({ icon: Icon, title, children }: EmptyProps): ReactNode {
  return (
    <div className="empty">
      <Icon size={26} strokeWidth={1.4} aria-hidden />
      <strong>{title}</strong>
      <p>{children}</p>
    </div>
  );
}

/** A region that scrolls, from the keyboard too. */
export function Scroller({ label, children }: { label: string; children: ReactNode }): ReactNode {
  return (
    <div className="scroller" role="group" aria-label={label} tabIndex={0}>
      {children}
    </div>
  );
}
