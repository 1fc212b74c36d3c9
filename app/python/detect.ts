/** Lines that only Python has. */
const PYTHON = [
  /^\s*import [\w.]+( as \w+)?(, *[\w.]+( as \w+)?)*\s*(#.*)?$/,
  /^\s*from [\w.]+ import [\w*(]/,
  /^\s*(async )?def \w+\(/,
  /^\s*class \w+(\(.*\))?:\s*(#.*)?$/,
  /^\s*(for [\w, ()]+ in|with|elif|if|while) [^{;]*:\s*(#.*)?$/,
  /^\s*(print\(.*\)|self\.\w+ = .*[^;{,]|\w+ = (torch|nn|np)\.\w+\(.*\))\s*$/,
];
/** Lines that only TypeScript has. Python in a template or a comment comes with some of these. */
const TYPESCRIPT = /^\s*(import .*["'];?$|(export|const|let|function) [\w[{]|\/\/|\/\*)|^[^#]*(\) \{|[)\]];)$/;

/** Whether pasted text is a Python script. A line or two is more likely something to be ported. */
export function looksLikePython(text: string): boolean {
  const lines = text.split(/\r?\n/, 2000).map((line) => line.slice(0, 300));
  const python = lines.filter((line) => PYTHON.some((pattern) => pattern.test(line))).length;
  const hasImport = lines.some((line) => PYTHON[0].test(line) || PYTHON[1].test(line));
  const hasCode = lines.filter((line) => line.trim()).length > 1;
  return (python >= 3 || (hasImport && hasCode)) && python > 3 * lines.filter((line) => TYPESCRIPT.test(line)).length;
}
