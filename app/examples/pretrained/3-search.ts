// Semantic search
//
// Search a text by its meaning, with all-MiniLM-L6-v2 (a download of
// 91 MB). Drop a text file onto the page, or search the sonnets.
import { SentenceTransformer } from "brazier/models";
import * as play from "brazier/playground";

const file = play.listFiles().find((own) => /\.(txt|md)$/i.test(own));
const text = await (file ? play.readText(file) : play.sonnets());

// A passage ends with its sentence or its paragraph.
const all = text
  .split(/(?<=[.!?])\s+|\n\s*\n/)
  .map((passage) => passage.replace(/\s+/g, " ").trim())
  .filter(Boolean);
const most = play.bySize({ tiny: 8, small: 500, large: 20_000 });
const passages = all.slice(0, most);

const name = "sentence-transformers/all-MiniLM-L6-v2";
console.log(`Loading ${name}: 91 MB, once`);
const model = await SentenceTransformer.from_pretrained(name);
console.log(`Reading ${passages.length} of ${all.length} passages`);
const vectors = model.encode(passages);

async function search(query: string): Promise<void> {
  const scores = model.similarity(model.encode(query), vectors).get(0);
  const { values, indices } = scores.topk(Math.min(5, passages.length));
  const cosines = await values.tolist<number[]>();
  const rows = (await indices.tolist<number[]>()).map((index, rank) => ({
    cosine: cosines[rank],
    passage: passages[index],
  }));
  console.log(rows[0].passage);
  play.table("The nearest passages", rows);
}

console.log('Try "growing old". An empty line ends the search.');
for (let query; (query = await play.input("Search: "));) await search(query);
