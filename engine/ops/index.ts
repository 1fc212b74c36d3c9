// Importing a family defines its operators.
import "./activations.ts";
import "./advanced-indexing.ts";
import "./arithmetic.ts";
import "./attention.ts";
import "./class-losses.ts";
import "./comparisons.ts";
import "./copies.ts";
import "./creation.ts";
import "./dropout.ts";
import "./diagonals.ts";
import "./embedding.ts";
import "./gathers.ts";
import "./joins.ts";
import "./matmul.ts";
import "./normalization.ts";
import "./random.ts";
import "./reductions.ts";
import "./sampling.ts";
import "./selection.ts";
import "./softmax.ts";
import "./unary.ts";
import "./scatters.ts";
import "./softmax.ts";
import "./sorting.ts";
import "./views.ts";

export { allOperators } from "./define.ts";
