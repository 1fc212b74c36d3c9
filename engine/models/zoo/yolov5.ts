/** A detector shaped like YOLOv5: a backbone, a neck that mixes three scales, and a head with anchors. */
import { nn, type Tensor } from "../../index.ts";
import * as torch from "../../index.ts";
import * as modeling from "../modeling.ts";

const F = nn.functional;

/** YOLOv5n's. */
const DEFAULTS = {
  width: 16,
  depths: [1, 2, 3, 1],
  num_classes: 80,
  /** For each scale, the widths and heights of its anchors in pixels. */
  anchors: [
    [10, 13, 16, 30, 33, 23],
    [30, 61, 62, 45, 59, 119],
    [116, 90, 156, 198, 373, 326],
  ],
  strides: [8, 16, 32],
};
export type DetectorConfig = typeof DEFAULTS;

export class Conv extends nn.Module {
  conv: nn.Conv2d;
  bn: nn.BatchNorm2d;

  constructor(from: number, to: number, kernel = 1, stride = 1) {
    super();
    this.conv = new nn.Conv2d(from, to, kernel, stride, (kernel - 1) >> 1, { bias: false });
    this.bn = new nn.BatchNorm2d(to, { eps: 1e-3, momentum: 0.03 });
  }

  override forward(x: Tensor): Tensor {
    return F.silu(this.bn(this.conv(x)));
  }
}

export class Bottleneck extends nn.Module {
  cv1: Conv;
  cv2: Conv;
  residual: boolean;

  constructor(width: number, residual: boolean) {
    super();
    this.cv1 = new Conv(width, width);
    this.cv2 = new Conv(width, width, 3);
    this.residual = residual;
  }

  override forward(x: Tensor): Tensor {
    const branch = this.cv2(this.cv1(x));
    return this.residual ? x.add(branch) : branch;
  }
}

/** Half of the channels go through the bottlenecks, and half go around them. */
export class C3 extends nn.Module {
  cv1: Conv;
  cv2: Conv;
  cv3: Conv;
  m: nn.Sequential;

  constructor(from: number, to: number, depth = 1, residual = false) {
    super();
    const half = to >> 1;
    this.cv1 = new Conv(from, half);
    this.cv2 = new Conv(from, half);
    this.cv3 = new Conv(2 * half, to);
    this.m = new nn.Sequential(...Array.from({ length: depth }, () => new Bottleneck(half, residual)));
  }

  override forward(x: Tensor): Tensor {
    return this.cv3(torch.cat([this.m(this.cv1(x)), this.cv2(x)], 1));
  }
}

/** Pools over windows of 5, 9 and 13 pixels, by pooling over 5 three times. */
export class SPPF extends nn.Module {
  cv1: Conv;
  cv2: Conv;

  constructor(width: number) {
    super();
    this.cv1 = new Conv(width, width >> 1);
    this.cv2 = new Conv(2 * width, width);
  }

  override forward(x: Tensor): Tensor {
    const maps = [this.cv1(x)];
    for (let round = 0; round < 3; round++) maps.push(F.max_pool2d(maps[round], 5, 1, 2));
    return this.cv2(torch.cat(maps, 1));
  }
}

/** Joins its input with the output of an earlier layer. */
export class Concat extends nn.Module {
  source: number;

  constructor(source: number) {
    super();
    this.source = source;
  }

  override forward(x: Tensor, earlier: Tensor[]): Tensor {
    return torch.cat([x, earlier[this.source]], 1);
  }
}

export class Detect extends nn.Module {
  /** [scale, anchor, 2], in cells of the scale's grid. */
  anchors: Tensor;
  m: nn.ModuleList<nn.Conv2d>;

  constructor({ anchors, strides, num_classes }: DetectorConfig, widths: number[]) {
    super();
    const cells = torch.tensor(anchors.map((sizes, scale) => sizes.map((size) => size / strides[scale])));
    this.anchors = this.register_buffer("anchors", cells.unflatten(1, [-1, 2]));
    this.m = new nn.ModuleList(
      widths.map((width) => new nn.Conv2d(width, this.anchors.shape[1] * (5 + num_classes), 1)),
    );
  }

  override forward(maps: Tensor[]): Tensor[] {
    return this.m.map((conv, scale) => conv(maps[scale]).unflatten(1, [this.anchors.shape[1], -1]).movedim(2, -1));
  }
}

export class Detector extends modeling.PreTrainedModel<DetectorConfig> {
  model: nn.ModuleList<nn.Module>;

  constructor(config: modeling.ConfigOf<DetectorConfig> = {}) {
    super(config, DEFAULTS);
    const { width, depths, anchors, strides } = this.config;
    modeling.check_setting("depths.length", depths.length, [4]);
    modeling.check_setting("anchors.length", anchors.length, [3]);
    modeling.check_setting("strides.length", strides.length, [3]);
    const [w2, w4, w8, w16, w32] = [1, 2, 4, 8, 16].map((factor) => factor * width);
    const stage = (from: number, depth: number): nn.Module[] => [
      new Conv(from, 2 * from, 3, 2),
      new C3(2 * from, 2 * from, depth, true),
    ];
    const up = (to: number, source: number): nn.Module[] => [
      new Conv(2 * to, to),
      new nn.Upsample({ scale_factor: 2 }),
      new Concat(source),
      new C3(2 * to, to),
    ];
    const down = (from: number, source: number): nn.Module[] => [
      new Conv(from, from, 3, 2),
      new Concat(source),
      new C3(2 * from, 2 * from),
    ];
    this.model = new nn.ModuleList<nn.Module>([
      new Conv(3, w2, 6, 2),
      ...[w2, w4, w8, w16].flatMap((from, index) => stage(from, depths[index])),
      new SPPF(w32),
      ...up(w16, 6),
      ...up(w8, 4),
      ...down(w8, 14),
      ...down(w16, 10),
      new Detect(this.config, [w8, w16, w32]),
    ]);
  }

  /** For each scale, raw predictions as [batch, anchor, y, x, 5 + classes]. */
  override forward(images: Tensor): Tensor[] {
    if (images.ndim !== 4 || images.shape[2] % 32 !== 0 || images.shape[3] % 32 !== 0)
      throw new torch.ArgumentError(
        `The detector takes [batch, 3, height, width] in multiples of 32, but got [${images.shape}]`,
      );
    const outputs: Tensor[] = [];
    for (const layer of this.model.slice(0, -1)) {
      const x = outputs.at(-1) ?? images;
      outputs.push(modeling.temporaries(() => (layer instanceof Concat ? layer(x, outputs) : (layer as Conv)(x))));
    }
    return (this.model.at(-1) as Detect)([outputs[17], outputs[20], outputs[23]]);
  }

  /** [batch, boxes, 5 + classes]: the centre and the size in pixels, the objectness, and the score of each class. */
  decode(maps: Tensor[]): Tensor {
    const { anchors } = this.model.at(-1) as Detect;
    const boxes = maps.map((map, scale) => {
      const stride = this.config.strides[scale];
      const [ys, xs] = map.shape.slice(2, 4).map((count) => torch.arange(count, { device: map.device }));
      const cells = torch.stack(torch.meshgrid([xs, ys], { indexing: "xy" }), -1);
      const [shift, size, scores] = map.sigmoid().split([2, 2, map.shape[4] - 4], -1);
      const centre = shift.mul(2).sub(0.5).add(cells).mul(stride);
      const extent = size
        .mul(2)
        .square()
        .mul(anchors.get(scale, ":", null, null))
        .mul(stride);
      return torch.cat([centre, extent, scores], -1).flatten(1, 3);
    });
    return torch.cat(boxes, 1);
  }
}
