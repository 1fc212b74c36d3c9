/** A call in the user's code. Lines count from 1, and columns from 0. */
export interface PythonSite {
  readonly file: string;
  readonly line: number;
  readonly column: number;
}

/** What runs Python, such as the terminal or the playground's worker. */
export interface Embedder {
  /** Whether `"cuda"` exists. It is asked once, when a script first wants to know, and must have started the device. */
  hasGpu(): boolean | Promise<boolean>;
  /** Gives the positive number that `position.site` holds during the site's calls. It is asked once for each site. */
  siteOf(site: PythonSite): number;
  /**
   * What `brazier.playground` calls. Tensors are borrowed until the result has settled, keyword arguments come as one
   * last object, and a Python function comes as an async one.
   */
  readonly helpers: Readonly<Record<string, unknown>>;
  /** Called after each batch of calls. Python waits for a promise, which lets the event loop turn. */
  pause?(isCapturing: boolean): Promise<unknown> | undefined;
}
