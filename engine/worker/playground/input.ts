import { request } from "../channel.ts";
import { write } from "./output.ts";

/** Shows a text box under the console, and gives the line that is sent from it. */
export async function input(prompt = ""): Promise<string> {
  const text = String(prompt);
  const line = new TextDecoder().decode(await request({ type: "ask", prompt: text }));
  write(`${text}${line}\n`);
  return line;
}
