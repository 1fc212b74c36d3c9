import { modes } from "./modes.ts";

/** Call it before the fields or entries of `holder` change, so that a warm-up can put them back. */
export function aboutToChange(holder: object): void {
  modes().journal?.note(holder, () => {
    if (holder instanceof Map) {
      const entries = [...holder];
      return () => (holder.clear(), entries.forEach(([key, value]) => holder.set(key, value)));
    }
    const fields = { ...holder };
    return () => {
      for (const name of Object.keys(holder)) if (!(name in fields)) Reflect.deleteProperty(holder, name);
      Object.assign(holder, fields);
    };
  });
}
