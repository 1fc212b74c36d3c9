import { longestBar } from "../speedup/ladder.ts";
import { type Comparison, textsOf } from "./summary.ts";

const [WIDTH, MARGIN, ROW, SCALE] = [800, 32, 34, 2];
const HEAD = 124;
const COLUMNS = { bar: 232, barEnd: 440, time: 580, speedup: 642, verdict: 660 };

/** A PNG of one comparison, in the colours of the current theme. */
export async function drawPicture(title: string, { title: headline, device, rows }: Comparison): Promise<Blob> {
  const height = HEAD + ROW * rows.length + 52;
  const canvas = new OffscreenCanvas(WIDTH * SCALE, height * SCALE);
  const pen = canvas.getContext("2d") as OffscreenCanvasRenderingContext2D;
  const style = getComputedStyle(document.documentElement);
  const ink = (color: string): void => void (pen.fillStyle = style.getPropertyValue(`--${color}`));
  const write = (text: string, x: number, y: number, color: string, font: string, room: number): void => {
    ink(color);
    pen.font = `${font} Inter, system-ui, sans-serif`;
    pen.textAlign = room < 0 ? "right" : "left";
    let shown = text;
    while (shown.length > 1 && pen.measureText(shown).width > Math.abs(room)) shown = `${shown.slice(0, -2)}…`;
    pen.fillText(shown, x, y);
  };
  pen.scale(SCALE, SCALE);
  ink("surface");
  pen.fillRect(0, 0, WIDTH, height);
  const whole = WIDTH - 2 * MARGIN;
  write(title, MARGIN, 50, "text", "650 24px", whole);
  write(headline, MARGIN, 78, "accent-text", "600 17px", whole);
  write(device, MARGIN, 100, "muted", "13px", whole);

  const medians = rows.map(({ time }) => time?.median ?? 0);
  const slowest = longestBar(medians);
  const fastest = Math.min(
    ...rows.map(({ time, agreement }) => (agreement?.agrees !== false && time?.median) || Infinity),
  );
  for (const [index, row] of rows.entries()) {
    const y = HEAD + ROW * (index + 0.5);
    const { time, speedup, verdict } = textsOf(row, rows);
    write(row.name, MARGIN, y + 5, "text", "500 14px", COLUMNS.bar - MARGIN - 10);
    ink(index === 0 ? "series-1" : medians[index] === fastest ? "series-0" : "edge");
    pen.beginPath();
    pen.roundRect(COLUMNS.bar, y - 9, Math.min(1, medians[index] / slowest) * (COLUMNS.barEnd - COLUMNS.bar), 18, 4);
    pen.fill();
    ink("surface");
    if (medians[index] > slowest) for (const gap of [8, 18, 28]) pen.fillRect(COLUMNS.barEnd - gap, y - 9, 4, 18);
    write(time, COLUMNS.time, y + 5, "text", "13px", COLUMNS.barEnd - COLUMNS.time + 6);
    write(speedup, COLUMNS.speedup, y + 5, "text", "700 15px", COLUMNS.time - COLUMNS.speedup + 4);
    const color = row.failure || row.agreement?.agrees === false ? "bad" : row.agreement ? "good" : "muted";
    write(verdict, COLUMNS.verdict, y + 5, color, "13px", WIDTH - COLUMNS.verdict - 12);
  }
  write(
    "Medians ± half the interquartile range, measured in a browser with Brazier",
    MARGIN,
    height - 22,
    "muted",
    "12px",
    whole,
  );
  return canvas.convertToBlob();
}
