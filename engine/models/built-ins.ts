/** Vouches for the zoo's classes. Their own files must not, since a copy of one is the user's code. */
import { builtIn } from "../torch/tensor/scope.ts";
import * as camembert from "./zoo/camembert.ts";
import * as gpt2 from "./zoo/gpt2.ts";
import * as llama from "./zoo/llama.ts";
import * as resnet from "./zoo/resnet.ts";
import * as t5 from "./zoo/t5.ts";
import * as unet from "./zoo/unet.ts";
import * as vit from "./zoo/vit.ts";
import * as whisper from "./zoo/whisper.ts";
import * as yolov5 from "./zoo/yolov5.ts";

for (const source of [camembert, gpt2, llama, resnet, t5, unet, vit, whisper, yolov5])
  builtIn(...Object.values(source));
