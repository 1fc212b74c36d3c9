/** The fields of modules as they were before a trace, whose tensors must not stay in them. */
export class SavedFields {
  readonly saved = new Map<object, Record<string, unknown>>();

  save(holder: object): void {
    if (!this.saved.has(holder)) this.saved.set(holder, { ...holder });
  }

  restore(): void {
    for (const [holder, fields] of this.saved) {
      for (const name of Object.keys(holder)) if (!(name in fields)) Reflect.deleteProperty(holder, name);
      Object.assign(holder, fields);
    }
  }
}
