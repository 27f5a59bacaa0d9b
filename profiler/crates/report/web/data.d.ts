// What `src/formats/html/data.rs` writes into the report. Times are in nanoseconds, except
// in the tables that `hotwait report --format json` gives too.

/** `cpu`, `off-cpu`, `wall`, `wakers`, `causes`, or one of `measured`. */
export type View = string;
export type Kind = "function" | "address" | "inlined" | "kernel" | "jit" | "interpreted" | "label";
export type TimeTableName = "functions" | "stalls" | "locks" | "processes" | "containers";
export type MeasuredTableName = "address space" | "lifetimes" | "timers";
export type TableName = TimeTableName | MeasuredTableName;

export interface Lengths {
  p50_ns: number | null;
  p99_ns: number | null;
  max_ns: number | null;
}

export interface Calls extends Lengths {
  name: string;
  calls: number;
  unfinished_calls: number;
  total_us: number;
  cpu_us: number | null;
  probe_us: number;
}

export interface Segment {
  name: string;
  pid: number;
  comm: string;
  start: string;
  bytes: number;
  faults: number;
  major_faults: number;
  place: string;
  spread: number[];
}

export interface AllocationSite extends Lengths {
  place: string;
  comm: string;
  bytes: number;
  blocks: number;
  unfreed_bytes: number;
  unknown_bytes: number;
  is_estimate: boolean;
}

export interface CollectedHeap {
  comm: string;
  allocated_bytes: number;
  generations: { collections: number; survived_bytes: number }[];
}

export interface WaitStats {
  count: number;
  p99_us: number;
  max_us: number;
  is_estimate: boolean;
  kind: string;
  comm: string;
}

/** Null where nothing is known to be missing. */
export type PartialFigures = { explanation: string } | null;

export interface Data {
  title: string;
  quality: string[];
  warnings: string[];
  views: View[];
  /** In the order of their rows' states. Events and bytes are in thousandths. */
  measured: {
    view: View;
    title: string;
    quantity: "time" | "events" | "bytes";
    partial: PartialFigures;
  }[];
  addressSpace: { segments: Segment[] } | null;
  lifetimes: {
    sites: AllocationSite[];
    collected_heaps: CollectedHeap[];
    partial: PartialFigures;
  } | null;
  timers: {
    functions: (Calls & { callers: Calls[] })[];
    untimed: { name: string; explanation: string }[];
    partial: PartialFigures;
  } | null;
  firstView: View;
  firstTable: TableName | null;
  isFolded: boolean;
  showsIdle: boolean;
  /** Whether the filters may have kept some of a site's stacks and not others. */
  splitsSites: boolean;
  /** 0 where the weights on the CPU are times. */
  sampleNs: number;
  /** In a history: where each slice begins, and where the last one ends. */
  dates: string[];
  startNs: number;
  endNs: number;
  stepNs: number;
  /** The last one reaches to the end. */
  slices: number;
  names: [string, Kind][];
  /** Node 1 comes first. Its parent is `back` nodes earlier, and 0 is the root. */
  tree: { back: number[]; name: number[] };
  processes: { pid: number; comm: string; container: string }[];
  stalls: (WaitStats & {
    place: string;
    peer: string | null;
    is_idle: boolean;
    ended_by: string | null;
    wait_us: number;
    cause: { text: string; wait_us: number } | null;
  })[];
  locks: (WaitStats & {
    name: string;
    holders: { place: string }[];
    releasers: { place: string }[];
  })[];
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
  estimates: {
    /** The waits that are not exact, with the means of their figures. */
    rows: [
      row: number,
      site: number | null,
      [sampleNs: number, lengthNs: number, spanNs: number, borrowedNs: number],
    ][];
    sites: [ns: number, borrowedNs: number][];
  };
}
