// The API's answers. Only the type checker reads this file.

interface Running {
  id: string;
  agent: string;
  user: string;
  pid: number;
  worktree: string;
  task: string | null;
  scope: string[] | null;
  state: "active" | "ended" | "lost";
  started: string;
}

interface ActiveRow extends Running {
  layers: string[];
  own: boolean;
}

interface Session extends Running {
  run: string;
  holds: Record<string, string>;
  ended: string | null;
  exit: number | null;
  verdict: "clean" | "violations" | "incomplete" | "refused" | null;
  violations: number;
  hosts: string[];
  refusals: number;
  stopped: boolean;
  limit_reached: boolean;
  violations_undone: boolean;
}

interface SessionPage extends Session {
  has_processes: boolean;
  seq: number;
  version: string;
  undos: string[];
}

interface TrailEvent {
  seq: number;
  time: string;
  session: string | null;
  event: string;
  parents?: { pid: number; program: string }[];
  [field: string]: unknown;
}

interface Refusal extends TrailEvent {
  times: number;
}

type Remedy = { grant: string; caution: string | null; once: string; project: string } | { obstacle: string };

interface Concern {
  session: Session;
  unsettled: boolean;
  leftovers: number;
  refused: number;
  refusals: Refusal[];
}

interface Waiting {
  kind: "proposal" | "block";
  id: string;
  path: string;
  session: string;
  worktree: string | null;
  what: string;
  accept: string;
  drop: string;
}

interface Attention {
  seq: number;
  sessions: Concern[];
  session_count: number;
  waiting: Waiting[];
}

interface RefMove {
  name: string;
  before: string | null;
  after: string | null;
  foreign?: boolean;
}

interface Step {
  step: number;
  started: string;
  tool: string;
  command: string;
  changes: { path: string }[];
  change_count: number;
  violations: number;
  refs?: RefMove[];
  refused?: boolean;
  /** The page's own addition. */
  redo?: Undo;
}

interface Steps {
  total: number;
  steps: Step[];
  early?: number;
  absent?: string;
}

interface ChangedFile {
  id: string;
  path: string;
  kind: string;
  violation: boolean;
  binary?: boolean;
  added?: number;
  removed?: number;
}

interface Changes {
  total: number;
  files: ChangedFile[];
  refs: RefMove[];
  notes: string[];
  others?: number;
  absent?: string;
}

interface Patch {
  lines: string[];
  remark: string;
  added?: number;
  removed?: number;
}

interface Undo {
  step?: number;
  from?: number;
  violations?: boolean;
  redo?: boolean;
}

interface Lines {
  lines: string[];
  total: number;
}

/** The result of a command. */
interface Ran {
  command: string;
  exit: number | null;
  printed: Lines;
  said: Lines;
  digest: string;
  /** Whether an undo did nothing, since its plan is no longer the one that was shown. */
  outdated?: boolean;
}

interface Health {
  version: string;
  started: number;
  watched_cgroup: string | null;
  operator: boolean;
  unchecked_execs: number;
}

interface Overview {
  host: string;
  user: string;
  agents: string[];
  seq: number;
  sessions: ActiveRow[];
  alerts: TrailEvent[];
  alert_count: number;
  probe: { socket: string; health?: Health; error?: string; stopped?: boolean };
}

interface Period {
  since: number;
  sessions: number;
  violations: number;
}

/** One of the page's screens. `update` is called with each new overview. */
interface View {
  title: string;
  element: HTMLElement;
  update(overview: Overview, attention: Attention): void | Promise<void>;
}

/** One of the lists on a session's page. */
interface Tab {
  element: HTMLElement;
  update(session: SessionPage): unknown;
  search?(words: string): void;
}

type Child = Node | string | number | null | undefined | false;
