/** The module from which a user starts a kernel of their own, in the place of a generated one. */
import type { KernelArtifact, KernelInterface, KernelLanguage } from "../../engine/protocol/index.ts";
import type { Language } from "../share/document.ts";

export const KERNEL_LANGUAGES = { typescript: "block", python: "triton" } as const satisfies Record<
  Language,
  KernelLanguage
>;

const BLOCK = 1024;

function taskOf(kernel: KernelArtifact, { sizes }: KernelInterface): string[] {
  const loops = kernel.listings.find(({ language }) => language === "loop")?.text.split("\n") ?? [];
  return [
    "Each pointer is the start of a whole buffer. The generated kernel does this:",
    "",
    ...loops,
    ...(sizes.length > 0 ? ["", `with ${sizes.map((size, slot) => `size${slot} = ${size}`).join(", ")}`] : []),
  ];
}

const commented = (lines: readonly string[], sign: string): string =>
  lines.map((line) => `${sign} ${line}`.trimEnd()).join("\n");

const blockOutline = (task: readonly string[], { tensors, scalars }: KernelInterface): string => {
  const kinds = [
    ...tensors.map(({ name }) => `${name}: tl.pointer`),
    ...scalars.map(({ name, dtype }) => `${name}: tl.${dtype}`),
  ];
  return `${commented(task, "//")}
import * as tl from "brazier/lang";

export const kernel = tl.kernel(
  "mine",
  { ${kinds.join(", ")}, BLOCK: tl.constexpr },
  ({ ${[...tensors, ...scalars].map(({ name }) => name).join(", ")}, BLOCK }) => {
    const offsets = tl.program_id(0).mul(BLOCK).add(tl.arange(0, BLOCK));
  },
);

export const grid = [1];
export const sizes = { BLOCK: ${BLOCK} };
`;
};

const tritonOutline = (task: readonly string[], { tensors, scalars }: KernelInterface): string =>
  `${commented(task, "#")}
import triton
import triton.language as tl


@triton.jit
def kernel(${[...tensors, ...scalars].map(({ name }) => name).join(", ")}, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


grid = (1,)
sizes = dict(BLOCK=${BLOCK})
`;

/** The kernel's own listing where it is one program, and else an outline with its parameters. */
export function starterOf(kernel: KernelArtifact, replaces: KernelInterface, language: Language): string {
  const listings = kernel.listings.filter((listing) => listing.language === KERNEL_LANGUAGES[language]);
  if (listings.length === 1) return listings[0].text;
  return (language === "python" ? tritonOutline : blockOutline)(taskOf(kernel, replaces), replaces);
}
