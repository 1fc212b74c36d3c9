export { checkpoint, checkpoint_sequential } from "../autograd/checkpoint.ts";
