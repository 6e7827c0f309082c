// The public API, which `index.d.ts` describes.
const { Engine, cleanText } = require("./npm/addon.cjs");

module.exports = { Engine, cleanText };
