export { checkpoint, checkpoint_sequential } from "../func/checkpoint.ts";
