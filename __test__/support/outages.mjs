// How each vendor's service says that it cannot answer, as replies for the scripted model.

const anthropic = (status, type, message, headers) => ({
  status,
  headers,
  body: { type: "error", error: { type, message } },
});
const openAi = (status, error, headers) => ({ status, headers, body: { error } });
const google = (code, status, message, details) => ({
  status: code,
  body: { error: { code, status, message, details } },
});
const secondsUntil = (time) => Math.ceil((time - Date.now()) / 1000);

/** By client: a usage limit that ends at `time`, in milliseconds. */
export const LIMITS = {
  claude: (time) =>
    anthropic(429, "rate_limit_error", "This request would exceed your account's rate limit.", {
      "anthropic-ratelimit-unified-status": "rejected",
      "anthropic-ratelimit-unified-reset": `${Math.floor(time / 1000)}`,
      "anthropic-ratelimit-unified-representative-claim": "five_hour",
    }),
  codex: (time) =>
    openAi(
      429,
      { type: "usage_limit_reached", plan_type: "plus", resets_at: Math.floor(time / 1000) },
      {
        "x-codex-primary-used-percent": "100",
        "x-codex-primary-window-minutes": "300",
        "x-codex-primary-reset-at": `${Math.floor(time / 1000)}`,
      },
    ),
  gemini: (time) =>
    google(429, "RESOURCE_EXHAUSTED", "You have exhausted your daily quota on this model.", [
      { "@type": "type.googleapis.com/google.rpc.RetryInfo", retryDelay: `${secondsUntil(time)}s` },
    ]),
  opencode: (time) =>
    openAi(
      429,
      { type: "usage_limit_reached", message: `Usage limit reached. It will reset in ${secondsUntil(time)} seconds.` },
      { "retry-after": `${secondsUntil(time)}` },
    ),
  other: (time) =>
    openAi(429, { type: "rate_limit_error", message: "Too many requests" }, { "retry-after": `${secondsUntil(time)}` }),
};

// These two do not pass a response's headers on, so only a limit in words has a reset.
LIMITS.copilot = LIMITS.qwen = LIMITS.opencode;

export const limitFor = (client, time) => (LIMITS[client] ?? LIMITS.other)(time);

export const overloadFor = (client) =>
  client === "gemini"
    ? google(503, "UNAVAILABLE", "The model is overloaded. Please try again later.")
    : anthropic(529, "overloaded_error", "Overloaded");

export const signedOutFor = (client) =>
  client === "gemini"
    ? google(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
    : anthropic(401, "authentication_error", "invalid x-api-key");

export const DROPPED = { text: "Half a sent", drops: true };

/** Signs Claude Code in with a made-up subscription, which alone has usage limits. */
export function subscribe(box) {
  const claudeAiOauth = {
    accessToken: "made-up",
    refreshToken: "made-up",
    expiresAt: Date.now() + 365 * 86_400_000,
    scopes: ["user:inference", "user:profile"],
    subscriptionType: "max",
  };
  box.write("~/.claude/.credentials.json", { claudeAiOauth }, 0o600);
}
