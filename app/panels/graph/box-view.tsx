import { memo, type MouseEvent, type ReactNode } from "react";
import type { NodeArtifact } from "../../../engine/protocol/index.ts";
import { clip } from "../../ui/format.ts";
import { type Box, typeOf } from "./boxes.ts";
import { HEADER_HEIGHT, LETTER_WIDTH, type Place, ROW_HEIGHT } from "./layout.ts";

/** The classes that mark a node: linked to the selection, found by the search, or added by the pass. */
export type Classify = (nodes: readonly NodeArtifact[], box: Box) => string;

interface Props {
  readonly box: Box;
  readonly place: Place;
  /** Too small to read, so no text is drawn. */
  readonly distant: boolean;
  readonly classify: Classify;
  onPick(box: Box, node?: NodeArtifact): void;
  onToggle(box: Box): void;
}

export const BoxView = memo(function BoxView({ box, place, distant, classify, onPick, onToggle }: Props): ReactNode {
  const { x, y, width, height } = place;
  const letters = Math.round((width - 18) / LETTER_WIDTH);
  const pickRow = (event: MouseEvent, node: NodeArtifact): void => {
    event.stopPropagation();
    onPick(box, node);
  };
  return (
    <g
      className={`box ${box.kind} ${classify(box.nodes, box)}`}
      transform={`translate(${x - width / 2} ${y})`}
      onClick={() => onPick(box)}
      onDoubleClick={() => onToggle(box)}
    >
      <rect className="outline" width={width} height={height} rx={6} />
      {!distant && (
        <>
          <text className="title" x={9} y={16}>
            {clip(box.title, letters)}
          </text>
          {box.rows.map((node, index) => (
            <g
              key={node.id}
              className={`row ${classify([node], box)}`}
              transform={`translate(0 ${HEADER_HEIGHT + index * ROW_HEIGHT})`}
              onClick={(event) => pickRow(event, node)}
            >
              <rect x={3} width={width - 6} height={ROW_HEIGHT} rx={3} />
              <text x={9} y={12}>
                {clip(node.op, 12)}
              </text>
              <text className="type" x={width - 9} y={12} textAnchor="end">
                {clip(typeOf(node).replaceAll(" ", ""), letters - Math.min(12, node.op.length))}
              </text>
            </g>
          ))}
          <text
            className="type"
            x={9}
            y={HEADER_HEIGHT + box.rows.length * ROW_HEIGHT + (box.rows.length > 0 ? 12 : 9)}
          >
            {clip(box.subtitle, letters + 3)}
          </text>
        </>
      )}
    </g>
  );
});
