// A tensor as a card: its signature, and after a run its range, its values and a chart.
import { element } from "./dom.js";
/** @import { Tensor } from "../../../../runtime_js/index.js" */

const SHOWN_VALUES = 8;
const TOP_COUNT = 5;
const BINS = 48;

/** @param {string} name @param {{ dtype: string, shape: (number | string)[] }} tensor @param {Node[]} details */
export function tensorCard(name, { dtype, shape }, ...details) {
  const type = element("code", { className: "type" }, `${dtype} [${shape.join(", ")}]`);
  return element("article", { className: "tensor" }, element("h3", {}, element("code", {}, name), type), ...details);
}

/** @param {Tensor} tensor @returns {Node[]} */
export function describeValues({ data, shape }) {
  if (!data.length) return [element("p", { className: "hint" }, "empty")];
  let [low, high, sum, finite] = [Infinity, -Infinity, 0, 0];
  for (const item of data) {
    const value = Number(item);
    if (!Number.isFinite(value)) continue;
    low = Math.min(low, value);
    high = Math.max(high, value);
    sum += value;
    finite++;
  }
  const first = [...data.slice(0, SHOWN_VALUES)].map(format).join(", ") + (data.length > SHOWN_VALUES ? ", …" : "");
  /** @type {Node[]} */
  const nodes = [element("p", { className: "values" }, first)];
  if (finite < data.length)
    nodes.push(element("p", { className: "warning" }, `${data.length - finite} are NaN or infinite`));
  if (data.length <= SHOWN_VALUES || !finite) return nodes;
  const isRow = shape.at(-1) === data.length;
  const range = `min ${format(low)} · mean ${format(sum / finite)} · max ${format(high)}`;
  return [...nodes, (isRow ? largest : histogram)(data, low, high), element("p", { className: "hint" }, range)];
}

/** @param {number | bigint} value */
function format(value) {
  return typeof value === "bigint" || Number.isInteger(value) ? `${value}` : value.toPrecision(4);
}

/** The largest elements and their indices, which is what a classifier answers. @param {Tensor["data"]} data @param {number} low @param {number} high */
function largest(data, low, high) {
  const order = [...data.keys()].sort((a, b) => Number(data[b]) - Number(data[a])).slice(0, TOP_COUNT);
  const rows = order.flatMap((index) => {
    const bar = element("i");
    bar.style.width = `${(100 * (Number(data[index]) - low)) / (high - low || 1)}%`;
    return [element("code", {}, `[${index}]`), element("span", {}, bar), element("code", {}, format(data[index]))];
  });
  return element("div", { className: "largest" }, ...rows);
}

/** @param {Tensor["data"]} data @param {number} low @param {number} high */
function histogram(data, low, high) {
  const counts = new Uint32Array(BINS);
  for (const item of data) {
    const value = Number(item);
    if (Number.isFinite(value)) counts[Math.min(Math.floor((BINS * (value - low)) / (high - low || 1)), BINS - 1)]++;
  }
  const most = Math.max(...counts);
  const bars = Array.from(counts, (count) => {
    const bar = element("i", { title: `${count}` });
    bar.style.height = `${100 * Math.sqrt(count / most)}%`;
    return bar;
  });
  return element("div", { className: "histogram", role: "img", ariaLabel: "Histogram of the values" }, ...bars);
}
