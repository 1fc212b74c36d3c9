/** The layers whose temporaries the library's scopes may free. */
import { builtIn } from "./tensor/scope.ts";
import * as nn from "./nn/index.ts";

builtIn(...Object.values(nn));
