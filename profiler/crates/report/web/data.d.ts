// What `src/formats/html` writes into a page, where each column is described. A table has an array for
// each of its columns. Times are in nanoseconds, and other weights in thousandths.

/** A number in `texts`. */
type Text = number;
/** A row's number in another table. */
type Id = number;
type Table<Row> = { [Column in keyof Row]: Row[Column][] };

export type NameKind =
  "function" | "address" | "inlined" | "kernel" | "jit" | "interpreted" | "label";
export type Quantity = "samples" | "time" | "events" | "bytes";
export type Range = [from: number, to: number];

export interface Page {
  header: { title: string; facts: string[]; warnings: string[] };
  texts: string[];
  names: Table<{ text: Text; kind: NameKind; function: Text; bare: Text; isIdle: boolean }>;
}

export interface View {
  name: string;
  title: string;
  quantity: Quantity;
  unit: number;
  partial: string | null;
}

export interface Source {
  name: string;
  views: string[];
  events: Table<{
    thread: Id;
    path: Id;
    start: number;
    span: number;
    weight: number;
    sampleWeight: number;
    scale: number;
  }>;
}

export interface Report extends Page {
  flags: string[];
  findings: string[];
  noteOnLocks: string;
  noteOnTasks: string;
  views: View[];
  firstView: string | null;
  firstTable: string | null;
  showsIdle: boolean | null;
  isFolded: boolean;
  hasWaits: boolean;
  picksWaits: boolean;
  hasPatterns: boolean;
  splitsSites: boolean;
  period: number;
  range: Range;
  clock: [start: number, localMicroseconds: number][];
  kinds: {
    name: string;
    wantsCpu: boolean;
    isLock: boolean;
    fallsAnywhere: boolean;
    awaited: string;
    awaitedByTask: string;
    doing: string;
  }[];
  separator: Id;
  sources: Source[];

  lines: Table<{
    file: Text;
    number: number;
    function: Text;
    text: Text | null;
    note: Text | null;
  }>;
  frames: Table<{ name: Id; line: Id | null; isManaged: boolean; ownKinds: number }>;
  locations: Table<{ frames: number }>;
  stacks: Table<{ back: number; location: Id }>;
  roots: Table<{ names: Id[] }>;
  paths: Table<{ root: Id; stack: Id; label: Id | null }>;

  threads: Table<{
    pid: number;
    tid: number;
    name: Text;
    comm: Text;
    identity: Id;
    process: Id;
    command: Text | null;
    container: Text | null;
    enclosing: Text[];
    isSummed: boolean;
  }>;
  lives: Table<{ thread: Id; start: number; end: number; hasEnded: boolean }>;
  usage: Table<{ life: Id; span: number; running: number; off: number }>;

  waits: Table<{
    thread: Id;
    context: Id;
    start: number;
    length: number;
    span: number | null;
    sampledWeight: number | null;
    sampleWeight: number;
    borrowed: number;
    count: number;
    longest: number | null;
    source: number;
    scale: number;
  }>;
  contexts: Table<{
    isShown: boolean;
    isWoken: boolean;
    path: Id;
    kind: Id;
    isIdle: boolean;
    isInPause: boolean;
    isOfTasks: boolean;
    isRequest: boolean;
    comm: Text;
    place: Text;
    peer: Text | null;
    reason: Text;
    waker: Id;
    lock: Id | null;
    lockName: Text | null;
    variable: Text | null;
    holder: [comm: Text, container: Text | null] | null;
    site: Id | null;
  }>;
  wakers: Table<{ stack: Id; name: Id; place: Text; endedBy: Text }>;

  steps: Table<{ thread: Id; root: Id; stack: Id; kind: Id | null; label: Id | null; place: Text }>;
  endings: Table<{ names: Id[]; text: Text | null; advice: Text | null; isOlderCapture: boolean }>;
  chains: Table<{ steps: Id[]; ending: Id | null; pausedBy: Text | null; alike: Id }>;
  pools: Table<{ shares: number; samples: number; isSingle: boolean }>;
  shares: Table<{ chain: Id; weight: number }>;

  segments: Table<{ name: Text; first: number; end: number; pageBytes: number }>;
  faults: Table<{ segment: Id; page: number; isMajor: boolean; place: Text }>;
  allocations: Table<{ bytes: number; isFollowed: boolean; place: Text }>;
  releases: Table<{ allocation: Id; time: number; bytes: number; isUnseen: boolean }>;
  collections: Table<{ thread: Id; time: number; survived: number }>;
  timers: Table<{ name: Text; file: Text }>;
  calls: Table<{
    timer: Id;
    caller: Text;
    calls: number;
    own: number;
    cpu: number | null;
    longest: number;
    cost: number;
    isUnfinished: boolean;
  }>;
  untimed: string[];
}

export type Change = [before: number, after: number, isNoise: boolean];

export interface Diff extends Page {
  quantity: Quantity;
  unit: number;
  nodes: Table<{ parent: Id; name: Id }>;
  changes: Table<{ node: Id; change: Change }>;
  functions: Table<{ name: Text; own: Change; total: Change }>;
  callSites: Table<{
    comm: Text;
    kind: Text;
    place: Text;
    isIdle: boolean;
    total: Change;
    counts: [number, number];
    typical: Change;
  }>;
}
