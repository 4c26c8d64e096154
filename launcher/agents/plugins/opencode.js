import { ask, report, tellDoctor } from "./gate.js";

/** @type {OpencodePlugin} */
export const AgentShim = async ({ directory }) => {
  // The shim moved the cache for opencode alone, which has read the variable by now.
  if (process.env.AGENT_SHIM_CACHE) process.env.XDG_CACHE_HOME = process.env.AGENT_SHIM_CACHE;
  let news = "";
  /** @type {string[]} */
  let servers = [];
  /** @type {(event: string, call: OpencodeCall, args: Record<string, unknown>) => HookInput} */
  const about = (event, { tool, sessionID, callID }, args) => ({
    hook_event_name: event,
    session_id: sessionID,
    tool_use_id: callID,
    tool_name: servers.some((start) => tool.startsWith(start)) ? `mcp__${tool}` : tool,
    tool_input: args,
    cwd: directory,
  });
  /** @type {(more: string) => void} */
  const keep = (more) => {
    news = [news, more].filter(Boolean).join("\n");
  };
  return {
    async config({ mcp }) {
      const names = Object.keys(mcp ?? {}).map((name) => `${name.replace(/[^\w-]/g, "_")}_`);
      // A server named `apply` must not pass opencode's own tool off as its own.
      servers = names.filter((start) => start !== "apply_");
      tellDoctor();
    },
    async "chat.message"({ sessionID }) {
      news = await report({ hook_event_name: "UserPromptSubmit", session_id: sessionID });
    },
    async "experimental.chat.system.transform"(_, { system }) {
      system.push(...[SESSION.briefing, news].filter(Boolean));
    },
    async "shell.env"(_, { env }) {
      env.AGENT_SHIM_COMMAND = "1";
    },
    async "tool.execute.before"(call, { args }) {
      await ask(about("PreToolUse", call, args));
    },
    async "tool.execute.after"(call, result) {
      const told = await report({ ...about("PostToolUse", call, {}), tool_response: result?.output });
      if (typeof result?.output !== "string") keep(told);
      else if (told) result.output += `\n\n${told}`;
    },
    async event({ event }) {
      if (event.type === "session.idle") await report({ hook_event_name: "Stop" });
    },
  };
};
