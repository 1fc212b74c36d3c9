import { describe, expect, it, vi } from "vitest";

const sleep = (milliseconds = 1) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** A fresh engine: in Node, or as in a page, which has no async context. */
async function engineOn(platform) {
  vi.resetModules();
  const lookup = platform === "Node" ? undefined : vi.spyOn(process, "getBuiltinModule").mockReturnValue(undefined);
  const { context, resumeInContext } = await import("./context.ts");
  lookup?.mockRestore();
  const torch = await import("../../index.ts");
  if (platform === "the playground") context.followsAwaits = true;
  // What the playground's script transform makes of an await.
  const wait = (value) => (platform === "the playground" ? resumeInContext(Promise.resolve(value)) : value);
  return { torch, wait };
}

const engines = [];
for (const platform of ["Node", "the playground", "a page"]) engines.push({ platform, ...(await engineOn(platform)) });

describe.each(engines)("a block in $platform", ({ platform, torch, wait }) => {
  const read = () => torch.ones(1).item();

  it("holds in all of its callback", async () => {
    const teacher = new torch.nn.Linear(2, 2);
    const batch = async () => (await wait(sleep()), torch.ones(1, 2));
    const seen = await torch.no_grad(() =>
      torch.autocast(async () => {
        const outputs = [teacher(await wait(batch()))];
        for (let count = 0; count < 200; count++) await wait(undefined);
        outputs.push(teacher(torch.ones(1, 2)));
        try {
          await wait(Promise.reject(new Error()));
        } catch {
          outputs.push(teacher(torch.ones(1, 2)));
        }
        return outputs.map(({ requires_grad, dtype }) => [requires_grad, dtype]);
      }),
    );
    expect(seen).toEqual(Array(3).fill([false, "bfloat16"]));
    expect([torch.is_grad_enabled(), torch.is_autocast_enabled()]).toEqual([true, false]);
  });

  it("never holds after it", async () => {
    const reads = [];
    await torch.no_grad(async () => (await wait(read()), reads.push(read(), read())));
    await Promise.all([...reads, ...torch.no_grad(() => [read()])]);
    expect(torch.is_grad_enabled()).toBe(true);

    let late;
    await torch.no_grad(async () => void (late = (async () => (await wait(sleep(5)), torch.is_grad_enabled()))()));
    expect(await late).toBe(true);
    await expect(torch.no_grad(async () => wait(Promise.reject(new Error("no"))))).rejects.toThrow("no");
    expect(torch.is_grad_enabled()).toBe(true);
  });

  it("does not stay open for a read that it only hands out", async () => {
    const value = torch.no_grad(read);
    expect([torch.is_grad_enabled(), await value]).toEqual([true, 1]);
  });

  it("may nest, overlap and change its mode", async () => {
    const inner = () => torch.enable_grad(async () => (await wait(read()), torch.is_grad_enabled()));
    const nested = torch.no_grad(async () => {
      const seen = [await wait(inner()), torch.is_grad_enabled()];
      torch.set_grad_enabled(true);
      await wait(sleep());
      return [...seen, torch.is_grad_enabled()];
    });
    expect(await nested).toEqual([true, false, true]);
    const cast = torch.autocast(async () => (await wait(sleep()), torch.is_autocast_enabled()));
    const frozen = torch.no_grad(async () => (await wait(sleep(5)), torch.is_grad_enabled()));
    expect(await Promise.all([cast, frozen])).toEqual([true, false]);
    expect([torch.is_grad_enabled(), torch.is_autocast_enabled()]).toEqual([true, false]);
  });

  it("leaves other tasks alone where there is an async context, and holds for them where there is none", async () => {
    const block = torch.no_grad(() => sleep(10));
    await sleep();
    expect(torch.is_grad_enabled()).toBe(platform !== "a page");
    await block;
  });

  it("frees and captures only its own task's tensors", async () => {
    const step = torch.compile(async (x) => (await wait(read()), await wait(sleep(5)), x.add(1)));
    let own;
    const block = torch.scope(async () => (await wait(read()), (own = torch.ones(1)), void (await wait(step(own)))));
    await sleep(2);
    const [stranger, isCompiling] = [torch.ones(1), torch.compiler.is_compiling()];
    await block;
    expect([await stranger.item(), isCompiling]).toEqual([1, false]);
    expect(() => own.item()).toThrow(/used after/);
  });

  it("runs what a compiled function has recorded before another task overwrites it", async () => {
    const x = torch.ones(2);
    let resume;
    const step = torch.compile(async () => {
      await wait(read());
      const doubled = x.mul(2);
      await wait(new Promise((resolve) => (resume(), setTimeout(resolve, 2))));
      return doubled;
    });
    const overwritten = new Promise((resolve) => (resume = resolve)).then(() => x.fill_(5));
    expect(await (await step()).tolist()).toEqual([2, 2]);
    expect(await (await overwritten).tolist()).toEqual([5, 5]);
  });

  it("is each rank's own", async () => {
    const dist = torch.distributed;
    const reduce = async () => void (await wait(dist.all_reduce(torch.ones(1))));
    const body = async () => (await wait(reduce()), await wait(read()), [dist.get_rank(), torch.is_grad_enabled()]);
    const seen = await dist.spawn(({ rank }) => (rank === 0 ? torch.no_grad(body) : body()), { nprocs: 2 });
    expect(seen).toEqual([
      [0, false],
      [1, true],
    ]);
  });

  it("finishes a call whose shape depends on data under the modes of the call", async () => {
    const x = torch.ones(3, { requires_grad: true });
    const [selected] = torch.no_grad(() => [x.masked_select(x.gt(0))]);
    expect((await selected).requires_grad).toBe(false);
  });
});
