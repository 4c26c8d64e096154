import { ask, report, tellDoctor } from "./gate.js";

/** @param {Pi} pi */
export default function (pi) {
  /** @type {(event: string, call: PiCall, context: PiContext) => HookInput} */
  const about = (event, { toolName, toolCallId, input }, { cwd, sessionManager }) => ({
    hook_event_name: event,
    session_id: sessionManager.getSessionId(),
    tool_use_id: toolCallId,
    tool_name: toolName,
    tool_input: input,
    cwd,
  });
  pi.on("before_agent_start", async ({ systemPrompt }, { sessionManager }) => {
    const news = await report({
      hook_event_name: "UserPromptSubmit",
      session_id: sessionManager.getSessionId(),
    });
    return { systemPrompt: [systemPrompt, SESSION.briefing, news].filter(Boolean).join("\n\n") };
  });
  pi.on("tool_call", (call, context) => {
    const { path } = call.input;
    // Its tools take a URL for a path.
    const input = path?.startsWith("file://")
      ? { path: decodeURIComponent(new URL(path).pathname) }
      : call.input;
    return ask(about("PreToolUse", { ...call, input }, context)).then(
      () => undefined,
      (error) => ({ block: true, reason: error.message }),
    );
  });
  pi.on("tool_result", async (call, context) => {
    const output = call.content.map((part) => part.text).join("\n");
    const result = call.isError ? { error: output } : { tool_response: output };
    const text = await report({ ...about("PostToolUse", { ...call, input: {} }, context), ...result });
    return text ? { content: [...call.content, { type: "text", text }] } : undefined;
  });
  pi.on("agent_end", () => report({ hook_event_name: "Stop" }));
  tellDoctor();
}
