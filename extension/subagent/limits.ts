// pi's error for a 429 does not say when the limit ends, but the response's headers do.
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

const TELLING_HEADER = /^(retry-after|anthropic-ratelimit-unified-(status|reset))$/;

export function reportLimits(pi: ExtensionAPI, report: (json: string) => void): void {
  pi.on("after_provider_response", ({ type, status, headers }) => {
    const telling = Object.entries(headers).filter(([name]) => TELLING_HEADER.test(name));
    if (status === 429) report(JSON.stringify({ type, headers: Object.fromEntries(telling) }));
  });
}
