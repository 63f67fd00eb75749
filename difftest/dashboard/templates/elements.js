// Text enters the page only as text nodes, so no name or message is ever parsed as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const LEGS = ["tflite", "stock", "tuned"];
const MARKS = { ...data.marks, parity: "✓", gap: "△", "known gap": "△", wrong: "✕", error: "✕", ahead: "▲", behind: "▼" };

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const wholeNumbers = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const orDash = (format) => (value) => (value == null ? "-" : format(value));
const whole = orDash(wholeNumbers.format);
const times = orDash((ratio) => `${ratio.toFixed(2)}×`);
const percent = orDash((share) => `${+(100 * share).toFixed(1)}%`);
const kib = orDash((bytes) => (bytes < 1024 ? `${bytes} B` : `${(bytes / 1024).toFixed(1)} KiB`));
const decibels = orDash((figure) => `${figure.toFixed(1)} dB`);
const moment = (started) => started.slice(0, 16).replace("T", " ");
const marked = (kind) => (kind ? html("span", { class: "kind", "data-kind": kind }, `${MARKS[kind] ?? ""} ${kind}`.trim()) : "");

// A title that starts with ">" heads a column of numbers. A row's first cell is its name.
function table(titles, rows, kind = "named") {
  const style = (column) => (titles[column].startsWith(">") ? { class: "number" } : {});
  const title = (column) => titles[column].replace(">", "");
  const head = html("tr", {}, titles.map((_, column) => html("th", style(column), title(column))));
  const cell = (content, column) =>
    column ? html("td", { ...style(column), "data-title": title(column) }, content) : html("th", { scope: "row" }, content);
  const body = rows.map((row) => html("tr", {}, row.map(cell)));
  return html("div", { class: "scroll" }, html("table", { class: kind }, html("thead", {}, head), html("tbody", {}, body)));
}

document.addEventListener("click", async ({ target }) => {
  const text = target.dataset?.copy;
  if (text == null) return;
  try {
    await navigator.clipboard.writeText(text);
    target.dataset.label ??= target.textContent;
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = target.dataset.label), 1200);
  } catch {
    prompt("Copy this:", text); // A page that is served without TLS has no clipboard.
  }
});
