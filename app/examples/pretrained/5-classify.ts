// Classify a photo
//
// Drop a photo onto the page, and ResNet-50 (a download of 103 MB)
// names what it shows, out of ImageNet's 1,000 classes.
import * as torch from "brazier";
import { AutoModelForImageClassification, vision } from "brazier/models";
import * as play from "brazier/playground";

const PHOTOS = /\.(jpe?g|png|webp|avif|gif|bmp)$/i;
// Those of the photos that it was trained on.
const MEAN = [0.485, 0.456, 0.406];
const SPREAD = [0.229, 0.224, 0.225];

async function classify(files: string[]): Promise<void> {
  const name = "microsoft/resnet-50";
  console.log(`Loading ${name}: 103 MB, once`);
  const model = await AutoModelForImageClassification.from_pretrained(name);
  const names = model.config.id2label as Record<number, string>;
  for (const file of files) {
    const whole = await play.readImage(file);
    const photo = vision.center_crop(vision.resize(whole, 256), 224);
    const pixels = vision.normalize(photo, MEAN, SPREAD).unsqueeze(0);
    const { logits } = torch.no_grad(() => model(pixels));
    const { values, indices } = logits.get(0).softmax(0).topk(5);
    const chances = await values.tolist<number[]>();
    play.image(file, photo);
    console.log(`\n${file}`);
    for (const [rank, id] of (await indices.tolist<number[]>()).entries())
      console.log(
        `${(100 * chances[rank]).toFixed(1).padStart(5)}%`,
        names[id],
      );
  }
}

const files = play.listFiles().filter((name) => PHOTOS.test(name));
if (files.length > 0) await classify(files);
else console.log("Drop a photo onto this page, and run again.");
