let skipping = false;

export const isSkippingInit = (): boolean => skipping;

/** While `create` runs, `nn.init` fills nothing: for a model whose every weight is about to be loaded. */
export function skippingInit<T>(create: () => T): T {
  const before = skipping;
  skipping = true;
  try {
    return create();
  } finally {
    skipping = before;
  }
}
