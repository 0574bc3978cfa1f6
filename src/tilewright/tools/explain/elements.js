// Making elements and spelling numbers. Text from the program only ever becomes a text node.

const byId = id => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child != null) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const canvas = (width, height, ...children) => svg("svg", { viewBox: `0 0 ${width} ${height}` }, children);
const caption = (x, y, text, anchor = "start") => svg("text", { x, y, class: "faint", "text-anchor": anchor }, text);
const gridLine = (x1, y1, x2, y2) => svg("line", { x1, y1, x2, y2, class: "grid" });
const tooltip = text => svg("title", {}, text);
const remark = text => html("p", { class: "faint" }, text);
const figure = (value, label) => value === "–" ? null : html("div", {}, html("b", {}, value), html("small", {}, label));
const table = (headings, rows) => html("table", {},
  html("thead", {}, html("tr", {}, headings.map(text => html("th", {}, text)))),
  html("tbody", {}, rows.map(([attributes, cells]) => html("tr", attributes, cells.map(text => html("td", {}, text))))));
const shorten = (text, length) => text.length > length ? `${text.slice(0, Math.max(0, length - 1))}…` : text;

function show(id, ...children) {
  byId(id).replaceChildren();
  fill(byId(id), {}, children);
}

const digits = value => value == null ? "–" : value >= 100 ? value.toFixed(0) : String(Number(value.toPrecision(3)));
const percent = share => share == null ? "–" : `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;

function scaled(value, step, units) {
  if (value == null) return "–";
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log(value) / Math.log(step) + 1e-9)));
  return `${digits(value / step ** power)} ${units[power]}`;
}

const duration = seconds => scaled(seconds == null ? null : seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);
const size = bytes => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
