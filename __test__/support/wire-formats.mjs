// How one scripted reply is streamed in each model API: Anthropic Messages (Claude Code), OpenAI Responses (Codex),
// OpenAI chat completions (pi, OpenCode, omp) and Gemini. Each generator yields server-sent events; `PAUSE` marks the
// point after the text.

export const PAUSE = Symbol("after the text");

const named = (type, fields) => `event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`;
const pieces = (text) => text.match(/[\s\S]{1,200}/gu) ?? [];

function* messages({ thinking, text, calls = [], cutOff, usage }, id, model) {
  const opening = {
    input_tokens: usage.input,
    cache_read_input_tokens: usage.cacheRead,
    cache_creation_input_tokens: usage.cacheWrite,
    output_tokens: 1,
  };
  yield named("message_start", {
    message: { id: `msg_${id}`, type: "message", role: "assistant", model, content: [], usage: opening },
  });
  let index = 0;
  function* block(content_block, deltas, pause) {
    yield named("content_block_start", { index, content_block });
    for (const delta of deltas) yield named("content_block_delta", { index, delta });
    if (pause) yield PAUSE;
    yield named("content_block_stop", { index: index++ });
  }
  if (thinking) {
    const signature = { type: "signature_delta", signature: "c2NyaXB0ZWQ=" };
    yield* block({ type: "thinking", thinking: "", signature: "" }, [{ type: "thinking_delta", thinking }, signature]);
  }
  if (text) {
    const deltas = pieces(text).map((piece) => ({ type: "text_delta", text: piece }));
    yield* block({ type: "text", text: "" }, deltas, true);
  }
  for (const { name, input } of calls) {
    const delta = { type: "input_json_delta", partial_json: JSON.stringify(input) };
    yield* block({ type: "tool_use", id: `toolu_${id}_${index}`, name, input: {} }, [delta]);
  }
  const stop_reason = cutOff ? "max_tokens" : calls.length ? "tool_use" : "end_turn";
  yield named("message_delta", { delta: { stop_reason }, usage: { output_tokens: usage.output } });
  yield named("message_stop", {});
}

function* responses({ thinking, text, calls = [], usage }, id) {
  yield named("response.created", { response: { id: `resp_${id}` } });
  let output_index = 0;
  const done = (item) => named("response.output_item.done", { output_index: output_index++, item });
  if (thinking) yield done({ type: "reasoning", id: `rs_${id}`, summary: [{ type: "summary_text", text: thinking }] });
  if (text) {
    yield done({ type: "message", role: "assistant", id: `msg_${id}`, content: [{ type: "output_text", text }] });
    yield PAUSE;
  }
  for (const { name, namespace, input } of calls) {
    const call = { id: `fc_${id}_${output_index}`, call_id: `call_${id}_${output_index}`, name, namespace };
    yield typeof input === "string"
      ? done({ ...call, type: "custom_tool_call", input })
      : done({ ...call, type: "function_call", arguments: JSON.stringify(input) });
  }
  const input_tokens = usage.input + usage.cacheRead + usage.cacheWrite;
  const counts = {
    input_tokens,
    input_tokens_details: { cached_tokens: usage.cacheRead, cache_write_tokens: usage.cacheWrite },
    output_tokens: usage.output,
    output_tokens_details: { reasoning_tokens: 0 },
    total_tokens: input_tokens + usage.output,
  };
  yield named("response.completed", { response: { id: `resp_${id}`, usage: counts } });
}

function* completions({ thinking, text, calls = [], cutOff, usage }, id, model) {
  const chunk = (delta, finish_reason = null, counts = undefined) =>
    `data: ${JSON.stringify({ id: `chat_${id}`, model, choices: [{ index: 0, delta, finish_reason }], usage: counts })}\n\n`;
  if (thinking) yield chunk({ role: "assistant", reasoning_content: thinking });
  if (text) {
    for (const content of pieces(text)) yield chunk({ role: "assistant", content });
    yield PAUSE;
  }
  const tool_calls = calls.map(({ name, input }, index) => ({
    index,
    id: `call_${id}_${index}`,
    type: "function",
    function: { name, arguments: JSON.stringify(input) },
  }));
  if (calls.length) yield chunk({ role: "assistant", tool_calls });
  yield chunk({}, cutOff ? "length" : calls.length ? "tool_calls" : "stop", {
    prompt_tokens: usage.input + usage.cacheRead,
    prompt_tokens_details: { cached_tokens: usage.cacheRead },
    completion_tokens: usage.output,
  });
  yield "data: [DONE]\n\n";
}

function* gemini({ thinking, text, calls = [], cutOff, usage }) {
  const chunk = (parts, finishReason, usageMetadata) =>
    `data: ${JSON.stringify({ candidates: [{ index: 0, content: { role: "model", parts }, finishReason }], usageMetadata })}\n\n`;
  if (thinking) yield chunk([{ thought: true, text: thinking }]);
  if (text) {
    for (const piece of pieces(text)) yield chunk([{ text: piece }]);
    yield PAUSE;
  }
  const parts = calls.map(({ name, input }) => ({ functionCall: { name, args: input } }));
  yield chunk(parts, cutOff ? "MAX_TOKENS" : "STOP", {
    promptTokenCount: usage.input + usage.cacheRead,
    cachedContentTokenCount: usage.cacheRead,
    candidatesTokenCount: usage.output,
    totalTokenCount: usage.input + usage.cacheRead + usage.output,
  });
}

/** By the last word of the request path. `client` speaks the format, unless the path starts with `/as/<client>`. */
export const FORMATS = {
  messages: { client: "claude", stream: messages },
  responses: { client: "codex", stream: responses },
  completions: { client: "pi", stream: completions },
  streamGenerateContent: { client: "gemini", stream: gemini },
};
