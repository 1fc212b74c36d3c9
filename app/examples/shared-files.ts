/** Examples of one topic keep what they have in common in its folder `shared`, and open with the files that they import. */

const IMPORT = /"\.\/shared\/([\w.-]+)"|(?<=^from )shared\.(\w+)/gm;

/** `read` gives a file of that folder by its name. In the project, the files lie beside the example. */
export function withSharedFiles(
  text: string,
  read: (name: string) => string,
): { source: string; files: Record<string, string> } {
  const files: Record<string, string> = {};
  const source = text.replace(IMPORT, (_, file: string | undefined, module: string) => {
    const name = file ?? `${module}.py`;
    files[name] = read(name);
    return file ? `"./${file}"` : module;
  });
  return { source, files };
}
