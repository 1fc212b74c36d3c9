/** Vouches for the zoo's classes. Their own files must not, since an edited copy of one is the user's code. */
import { builtIn } from "../torch/tensor/scope.ts";
import * as bert from "./zoo/bert.ts";
import * as distilbert from "./zoo/distilbert.ts";
import * as gemma3 from "./zoo/gemma3.ts";
import * as gpt2 from "./zoo/gpt2.ts";
import * as llama from "./zoo/llama.ts";
import * as mistral from "./zoo/mistral.ts";
import * as phi3 from "./zoo/phi3.ts";
import * as qwen from "./zoo/qwen.ts";
import * as resnet from "./zoo/resnet.ts";
import * as roberta from "./zoo/roberta.ts";
import * as smollm3 from "./zoo/smollm3.ts";
import * as t5 from "./zoo/t5.ts";
import * as unet from "./zoo/unet.ts";
import * as vit from "./zoo/vit.ts";
import * as whisper from "./zoo/whisper.ts";
import * as yolov5 from "./zoo/yolov5.ts";

const decoders = [gemma3, gpt2, llama, mistral, phi3, qwen, smollm3];
for (const source of [...decoders, bert, distilbert, roberta, t5, whisper, resnet, unet, vit, yolov5])
  builtIn(...Object.values(source));
