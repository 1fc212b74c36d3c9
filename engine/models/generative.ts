import { PreTrainedModel } from "./pretrained.ts";

/** A model that writes tokens. */
export abstract class GenerativeModel<Settings extends object = object> extends PreTrainedModel<Settings> {}
