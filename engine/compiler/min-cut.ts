/** Dinic's maximum flow, for its minimum cut. Capacities are whole numbers or Infinity. */
export class FlowNetwork {
  /** Edge `e` and its reverse `e ^ 1` lie side by side. */
  private readonly targets: number[] = [];
  private readonly capacities: number[] = [];
  private readonly edges: number[][];

  constructor(vertices: number) {
    this.edges = Array.from({ length: vertices }, () => []);
  }

  connect(from: number, to: number, capacity: number): void {
    this.edges[from].push(this.targets.length);
    this.edges[to].push(this.targets.length + 1);
    this.targets.push(to, from);
    this.capacities.push(capacity, 0);
  }

  /** Which vertices lie on the sink's side of the minimum cut that is nearest to the sink. */
  sinkSide(source: number, sink: number): boolean[] {
    for (;;) {
      const distances = this.distancesTo(sink);
      if (distances[source] < 0) return Array.from(distances, (distance) => distance >= 0);
      this.saturate(source, sink, distances);
    }
  }

  private distancesTo(sink: number): Int32Array {
    const distances = new Int32Array(this.edges.length).fill(-1);
    distances[sink] = 0;
    const queue = [sink];
    for (const vertex of queue) {
      for (const edge of this.edges[vertex]) {
        const from = this.targets[edge];
        if (distances[from] >= 0 || this.capacities[edge ^ 1] === 0) continue;
        distances[from] = distances[vertex] + 1;
        queue.push(from);
      }
    }
    return distances;
  }

  /** Fills every shortest path. Iterative, since paths are as long as the graph is deep. */
  private saturate(source: number, sink: number, distances: Int32Array): void {
    const { targets, capacities, edges } = this;
    const tried = new Int32Array(edges.length);
    const path: number[] = [];
    for (;;) {
      const vertex = path.length === 0 ? source : targets[path[path.length - 1]];
      if (vertex === sink) {
        const flow = path.reduce((least, edge) => Math.min(least, capacities[edge]), Infinity);
        if (flow === Infinity) throw new Error("Internal error in Brazier: the network has no finite cut");
        for (const edge of path) {
          capacities[edge] -= flow;
          capacities[edge ^ 1] += flow;
        }
        path.length = path.findIndex((edge) => capacities[edge] === 0);
      } else if (tried[vertex] === edges[vertex].length) {
        if (path.pop() === undefined) return;
        distances[vertex] = -1;
      } else {
        const edge = edges[vertex][tried[vertex]];
        if (capacities[edge] > 0 && distances[targets[edge]] === distances[vertex] - 1) path.push(edge);
        else tried[vertex]++;
      }
    }
  }
}
