// As much of each agent's interface as its plugin uses.

declare const SESSION: { gate: [string, ...string[]]; briefing: string };

interface HookInput {
  hook_event_name: string;
  session_id?: string;
  tool_use_id?: string;
  tool_name?: string;
  tool_input?: object;
  tool_response?: string;
  error?: string;
  cwd?: string;
}

interface OpencodeCall {
  tool: string;
  sessionID: string;
  callID: string;
}

type OpencodePlugin = (project: { directory: string }) => Promise<{
  config(config: { mcp?: object }): Promise<void>;
  "chat.message"(message: { sessionID: string }): Promise<void>;
  "experimental.chat.system.transform"(input: unknown, output: { system: string[] }): Promise<void>;
  "shell.env"(input: unknown, output: { env: Record<string, string> }): Promise<void>;
  "tool.execute.before"(call: OpencodeCall, output: { args: Record<string, unknown> }): Promise<void>;
  "tool.execute.after"(call: OpencodeCall, result?: { output?: string }): Promise<void>;
  event(input: { event: { type: string } }): Promise<void>;
}>;

interface PiCall {
  toolName: string;
  toolCallId: string;
  input: { path?: string };
}

interface PiContext {
  cwd: string;
  sessionManager: { getSessionId(): string };
}

interface PiEvents {
  before_agent_start: { systemPrompt: string };
  tool_call: PiCall;
  tool_result: PiCall & { content: { text?: string }[]; isError: boolean };
  agent_end: object;
}

interface Pi {
  on<N extends keyof PiEvents>(name: N, handle: (event: PiEvents[N], context: PiContext) => unknown): void;
}

// The same for Node.js.

declare const process: { env: Record<string, string | undefined> };

declare module "node:fs" {
  function writeSync(descriptor: number, text: string): number;
  function existsSync(path: string): boolean;
}

declare module "node:path" {
  function resolve(...parts: string[]): string;
}

declare module "node:child_process" {
  interface Stream {
    setEncoding(name: "utf8"): Stream;
    on(event: "data" | "error", handle: (text: string) => void): void;
    end(text: string): void;
  }
  interface Child extends Record<"stdin" | "stdout" | "stderr", Stream> {
    on(event: "error" | "close", handle: (cause: unknown) => void): void;
  }
  function spawn(program: string, args: string[]): Child;
}
