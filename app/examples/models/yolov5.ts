// A YOLOv5-shaped detector
//
// From a picture to boxes: three scales of predictions, decoding, and
// non-maximum suppression.
//
// The model's source is in yolov5.ts: edit it, and run again.
import * as torch from "brazier";
import { Detector } from "brazier/models";
import * as models from "brazier/models";
import * as play from "brazier/playground";

torch.manual_seed(0);
const side = play.bySize({ tiny: 32, small: 160, large: 320 });
const model = new Detector({
  width: play.bySize({ tiny: 2, small: 8, large: 16 }),
  num_classes: 3,
}).eval();

// Drop a picture onto the page to use it instead of noise.
const name = play
  .listFiles()
  .find((file) => /\.(png|jpe?g|webp)$/i.test(file));
const picture = name ? await play.readImage(name) : torch.rand(3, 48, 64);
const input = models.vision.resize(picture, [side, side]);
play.image("Input", input);

// Each anchor of each cell proposes one box.
const maps = torch.no_grad(() => model(input.unsqueeze(0)));
const [places, objectness, classes] = model
  .decode(maps)
  .get(0)
  .split([4, 1, 3], 1);
const best = classes.mul(objectness).max(1);
const boxes = models.vision.box_convert(places, "cxcywh", "xyxy");
const kept = await models.vision.batched_nms(
  boxes,
  best.values,
  best.indices,
  0.45,
);

// The weights are random, so the boxes mean nothing until it is trained.
console.log(`${boxes.size(0)} boxes, ${kept.size(0)} after suppression`);
console.log(boxes.get(kept.get(":5")));
