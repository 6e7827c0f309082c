// How the benchmarks print a figure, and hold it to its target.

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

const rounded = (value) => (value >= 100 ? Math.round(value) : Number(value.toPrecision(3)));

/** The median, and the range if there is one. */
export function spread(values) {
  const range = values.length > 1 ? ` (${rounded(Math.min(...values))}–${rounded(Math.max(...values))})` : "";
  return `${rounded(median(values))}${range}`;
}

/** A miss makes the benchmark exit with 1. */
export function judge(name, values, { atLeast = -Infinity, atMost = Infinity }) {
  const holds = median(values) >= atLeast && median(values) <= atMost;
  const target = Number.isFinite(atLeast) ? `at least ${atLeast}` : `at most ${atMost}`;
  console.log(`${holds ? "ok    " : "MISSED"} ${name}: ${spread(values)}; target ${target}`);
  if (!holds) process.exitCode = 1;
}
