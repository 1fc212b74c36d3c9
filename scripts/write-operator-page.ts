import { writeFileSync } from "node:fs";
import "../engine/index.ts";
import { operatorPage } from "./operator-page.ts";

writeFileSync("docs/operators.md", operatorPage());
