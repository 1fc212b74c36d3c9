// Importing a family defines its operators.
import "./arithmetic.ts";
import "./attention.ts";
import "./copies.ts";
import "./creation.ts";
import "./matmul.ts";
import "./normalization.ts";
import "./reductions.ts";
import "./softmax.ts";
import "./views.ts";

export { allOperators } from "./define.ts";
