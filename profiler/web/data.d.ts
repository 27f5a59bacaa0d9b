// What `profiler/src/output/html/data.rs` writes into the page. Times are in nanoseconds, except
// in the tables that `hotwait report --format json` gives too.

export type View = "cpu" | "off-cpu" | "wall" | "wakers";
export type Kind = "function" | "address" | "inlined" | "kernel" | "jit" | "interpreted" | "label";
export type TableName = "functions" | "stalls" | "locks" | "processes" | "containers";

export interface Figures {
  count: number;
  p99_us: number;
  max_us: number;
  is_estimate: boolean;
  kind: string;
  comm: string;
}

export interface Data {
  title: string;
  trust: string[];
  warnings: string[];
  views: View[];
  firstView: View;
  firstTable: TableName | null;
  isFolded: boolean;
  showsIdle: boolean;
  /** 0 where the weights on the CPU are times. */
  sampleNs: number;
  startNs: number;
  endNs: number;
  stepNs: number;
  /** The last one reaches to the end. */
  slices: number;
  names: [string, Kind][];
  /** Node 1 comes first. Its parent is `back` nodes earlier, and 0 is the root. */
  tree: { back: number[]; name: number[] };
  processes: { pid: number; comm: string; container: string }[];
  stalls: (Figures & { place: string; is_idle: boolean; woken_by: string | null })[];
  locks: (Figures & { name: string; releasers: { place: string }[] })[];
  notes: string[];
  rows: {
    process: number[];
    state: number[];
    /** Nodes of the tree: the stack with its kind of wait, and the frames from `--` on. */
    path: number[];
    waker: number[];
    /** -1 for none. */
    stall: number[];
    lock: number[];
    /** How many triples of `weights` each row has: a first slice, a count, and the weight of each. */
    runs: number[];
    weights: number[];
  };
}
