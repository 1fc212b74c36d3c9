/** After torchvision's functional transforms and box operators. Images are [..., channels, height, width]. */
import { check } from "../../core/errors.ts";
import type { Tensor } from "../../index.ts";
import { handOut, saveModes } from "../../torch/tensor/blocks.ts";
import { describeValue } from "../../torch/tensor/index.ts";
import { check_setting } from "../config.ts";
import * as torch from "../../index.ts";

const F = torch.nn.functional;

/** An ImageData, or any bytes in its order: rows of pixels, each of 1, 3 or 4 channels. */
export interface Pixels {
  readonly data: Uint8Array | Uint8ClampedArray;
  readonly width: number;
  readonly height: number;
}

/** float32 [channels, height, width] from 0 to 1. Alpha is dropped. */
export function to_tensor(pic: Pixels): Tensor {
  const { data, width, height } = pic;
  const channels = data?.length / (width * height);
  check(
    data?.BYTES_PER_ELEMENT === 1 && [1, 3, 4].includes(channels),
    () =>
      `to_tensor takes an ImageData, or { data, width, height } with 1, 3 or 4 bytes a pixel, but got ${describeValue(pic)}`,
  );
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.length);
  return torch.scope(() =>
    torch.tensor(bytes).view(height, width, channels).get("...", ":3").permute(2, 0, 1).contiguous().div(255),
  );
}

function sidesOf(name: string, image: Tensor): number[] {
  check(
    image instanceof torch.Tensor && image.ndim >= 3,
    () => `${name} takes [..., channels, height, width], but got ${describeValue(image)}`,
  );
  return image.shape.slice(-2);
}

export interface ResizeOptions {
  readonly interpolation?: "nearest" | "nearest-exact" | "bilinear" | "bicubic";
  readonly antialias?: boolean;
}

/** To [height, width]; one number sets the shorter side, and keeps the proportions. */
export function resize(
  img: Tensor,
  size: number | readonly number[],
  { interpolation: mode = "bilinear", antialias = true }: ResizeOptions = {},
): Tensor {
  const [sides, wanted] = [sidesOf("resize", img), [size].flat()];
  const target =
    wanted.length === 1 ? sides.map((side) => Math.trunc((side * wanted[0]) / Math.min(...sides))) : wanted;
  return torch.scope(() => {
    const batch = img.reshape(-1, ...img.shape.slice(-3));
    const options = { size: target, mode, antialias: antialias && mode.startsWith("bi") };
    let resized = F.interpolate(img.is_floating_point() ? batch : batch.float(), options);
    if (!img.is_floating_point())
      resized = (img.dtype === torch.uint8 ? resized.clamp(0, 255) : resized).round().to(img.dtype);
    return resized.reshape([...img.shape.slice(0, -2), ...target]);
  });
}

/** An image that is too small is padded with zeros. */
export function center_crop(img: Tensor, output_size: number | readonly number[]): Tensor {
  const [height, width = height] = [output_size].flat();
  const margins = sidesOf("center_crop", img).map((side, axis) => {
    const extra = side - [height, width][axis];
    // Python rounds a half to the even number.
    const before = extra < 0 ? -(-extra >> 1) : (extra >> 1) + Number(extra % 4 === 3);
    return [0 - before, before - extra];
  });
  return F.pad(img, margins.reverse().flat());
}

/** (image - mean) / std, with one number of each for every channel. */
export function normalize(tensor: Tensor, mean: number | readonly number[], std: number | readonly number[]): Tensor {
  sidesOf("normalize", tensor);
  check(tensor.is_floating_point(), `normalize takes a float image, but got ${tensor.dtype}: use to_tensor first`);
  check(![std].flat().includes(0), "normalize: std must not be 0");
  const channels = tensor.shape[tensor.ndim - 3];
  return torch.scope(() => {
    const [shift, scale] = [[mean].flat(), [std].flat()].map((values) => {
      check(
        values.length === 1 || values.length === channels,
        `normalize got ${values.length} values for ${channels} channels`,
      );
      return torch.tensor(values, { dtype: tensor.dtype, device: tensor.device }).view(-1, 1, 1);
    });
    return tensor.sub(shift).div(scale);
  });
}

export type BoxFormat = "xyxy" | "xywh" | "cxcywh";

/** Between corners, a corner and a size, and a centre and a size. */
export function box_convert(boxes: Tensor, in_fmt: BoxFormat, out_fmt: BoxFormat): Tensor {
  for (const format of [in_fmt, out_fmt]) check_setting("format", format, ["xyxy", "xywh", "cxcywh"]);
  check(boxes.shape.at(-1) === 4, () => `box_convert takes [..., 4], but got [${boxes.shape}]`);
  return torch.scope(() => {
    const [first, second] = boxes.chunk(2, -1);
    const size = in_fmt === "xyxy" ? second.sub(first) : second;
    const corner = in_fmt === "cxcywh" ? first.sub(size.div(2)) : first;
    return torch.cat(
      [out_fmt === "cxcywh" ? corner.add(size.div(2)) : corner, out_fmt === "xyxy" ? corner.add(size) : size],
      -1,
    );
  });
}

async function suppress(boxes: Tensor, scores: Tensor, classes: Tensor | null, threshold: number): Promise<Tensor> {
  const step = saveModes();
  const [corners, ranks, kinds] = await Promise.all([
    boxes.tolist<number[][]>(),
    scores.tolist<number[]>(),
    classes?.tolist<number[]>(),
  ]);
  const area = ([left, top, right, bottom]: number[]): number => (right - left) * (bottom - top);
  const overlap = (a: number[], b: number[]): number => {
    const [wide, high] = [0, 1].map((axis) =>
      Math.max(0, Math.min(a[axis + 2], b[axis + 2]) - Math.max(a[axis], b[axis])),
    );
    return (wide * high) / (area(a) + area(b) - wide * high);
  };
  const kept: number[] = [];
  for (const box of [...ranks.keys()].sort((a, b) => ranks[b] - ranks[a]))
    if (!kept.some((other) => kinds?.[other] === kinds?.[box] && overlap(corners[other], corners[box]) > threshold))
      kept.push(box);
  return step(() => torch.tensor(kept, { dtype: torch.int64, device: boxes.device }));
}

/** `nms` within each class of `idxs`: boxes of different classes never suppress each other. */
export function batched_nms(
  boxes: Tensor,
  scores: Tensor,
  idxs: Tensor | null,
  iou_threshold: number,
): Promise<Tensor> {
  check(
    boxes.ndim === 2 &&
      boxes.shape[1] === 4 &&
      [scores, idxs ?? scores].every(({ shape }) => shape.join() === `${boxes.shape[0]}`),
    () => `nms takes [N, 4] boxes with [N] scores and classes, but got [${boxes.shape}] and [${scores.shape}]`,
  );
  check(Number.isFinite(iou_threshold), "nms needs an iou_threshold");
  return handOut(suppress(boxes, scores, idxs, iou_threshold));
}

/** The indices of the boxes, given by their corners, that no better box overlaps by more than the threshold. The best come first. */
export const nms = (boxes: Tensor, scores: Tensor, iou_threshold: number): Promise<Tensor> =>
  batched_nms(boxes, scores, null, iou_threshold);
