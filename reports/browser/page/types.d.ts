// The pieces that reports/src/html writes. Files and modules are named by their position in the index.

/** Hit and all: of lines, then functions, then branches. */
type Totals = [number, number, number, number, number, number];

/** A page of a module's disassembly, and a section and address on it. */
type ListingPlace = [page: number, place: string];
type FunctionRow = [name: string, count: number, instructions: number, file: number | null, line: number | null, listing: ListingPlace | null];
type BlockRow = [section: string | null, address: string, size: number, count: number, instructions: number, page: number | null];

interface Work {
  user: number;
  /** In task context. */
  kernel: number;
  interrupt: number;
}

interface Process extends Work {
  run: number;
  pid: number | null;
  parent: number | null;
  kind: 'process' | 'kernel-thread' | 'idle' | 'raw';
  command: string;
  arguments: string;
  status: number | null;
  /** Instructions by module. */
  modules: Record<string, number>;
}

interface Module {
  name: string;
  buildId: string | null;
  instructions: number;
  totals: Totals;
  advice: string | null;
  listingPages: number;
}

interface IndexPiece extends Work {
  runs: { number: number; name: string | null; command: string; kernel: string; status: number }[];
  selection: string[];
  warnings: string[];
  modules: Module[];
  files: [treePath: string, totals: Totals][];
  hottest: [module: number, row: FunctionRow][];
  busiest: Process[];
  processes: number;
  /** Files are named by path where this report, which is of the second side, lacks them. */
  comparison: { names: [string, string]; files: Difference[] } | null;
}

interface ModulePiece {
  files: [file: number, totals: Totals][];
  functions: FunctionRow[];
  blocks: BlockRow[];
}

type Difference = [file: number | string, onlyFirst: number, onlySecond: number];

interface CodeGroup {
  module: string;
  section: string | null;
  function: string | null;
  rows: [address: string, text: string, count: number, taken: number | null, faults: number, isPatched: number][];
}

interface LineDetails {
  code: CodeGroup[];
  more: number;
  runners: [runner: [command: string, phase: string] | null, count: number][];
}

interface SourcePiece {
  isChanged: boolean;
  /** Whether there is a piece with the details of its lines. */
  hasDetails: boolean;
  /** In a comparison, the lines that ran on the first side. */
  before: number[] | null;
  path: string;
  text: string | null;
  problem: string | null;
  lines: [line: number, count: number][];
  patched: number[];
  functions: [line: number, name: string, count: number, isHit: number][];
  branches: [line: number, taken: number, notTaken: number][];
}

type FunctionsPiece = [name: string, file: number, line: number, isHit: number][];

// What the page's scripts share.

type Child = Node | string | null | undefined | false | Child[];

interface TreeNode {
  name: string;
  path: string;
  /** Null for a folder. */
  file: number | null;
  parent: TreeNode | null;
  children: TreeNode[];
  totals: Totals;
}

interface Column<Row> {
  title: string;
  /** What it is sorted by: texts upwards, numbers downwards. */
  key: (row: Row) => number | string;
  cell: (row: Row) => Child;
  kind: 'name' | 'number' | 'meter';
}

interface View {
  title: string;
  tab: 'overview' | 'source' | 'modules' | 'processes';
  node: HTMLElement;
  /** Called once the node is in the page, and again when only the line in the address changes. */
  show?: (line: number | null) => void;
  keys?: Record<string, () => void>;
}

interface Box {
  x: number;
  y: number;
  width: number;
  height: number;
}
