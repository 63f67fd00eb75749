// The table of cases. Its filters, its order and the open case are all in the address, so any view can be shared.
const FIRST_ROWS = 250;
const VERDICTS = ["wrong", "error", "gap", "known gap", "no-reference", "compiled", "parity"];
const [form, dialog, box] = [byId("filters"), byId("case"), byId("table").parentElement];
const cases = new Map(data.cases.map((each) => [each.name, each]));
const names = new Intl.Collator("en", { numeric: true });

const figure = (title, value, format) => ({ title, value, cell: (each) => format(value(each)), numeric: true });
const cycles = (leg) => ({ ...figure(`${leg}\ncycles`, (each) => each.legs[leg]?.cycles || null), cell: (each) => cyclesOf(each.legs[leg]) });
const COLUMNS = new Map(Object.entries({
  name: { title: "Case", value: (each) => each.name, cell: (each) => html("a", { href: caseLink(each.name) }, each.name) },
  family: { title: "Family", value: (each) => each.family, cell: (each) => each.family },
  verdict: { title: "Verdict", value: (each) => VERDICTS.indexOf(each.verdict), cell: (each) => marked(each.verdict) },
  change: {
    title: "Change",
    value: (each) => each.change && ["regression", "fix", "upstream", "added"].indexOf(each.change.kind),
    cell: (each) => marked(each.change?.kind),
  },
  ...Object.fromEntries(LEGS.map((leg) => [leg, cycles(leg)])),
  stock_ratio: figure("stock /\ntflite", (each) => each.ratios.stock, times),
  tuned_ratio: figure("tuned /\ntflite", (each) => each.ratios.tuned, times),
  sram: figure("tuned\nSRAM", (each) => each.legs.tuned?.sram_bytes, kib),
  sqnr: figure("tuned\nSQNR", (each) => each.legs.tuned?.sqnr_db, decibels),
}));
const FACETS = {
  verdict: (each) => (each.verdict === "known gap" ? ["gap", "known gap"] : [each.verdict]),
  trouble: (each) => each.troubles,
  weights: (each) => [each.weights],
  family: (each) => [each.family],
  change: (each) => [each.change?.kind],
  op: (each) => each.operators,
};
const searchable = new Map(data.cases.map((each) => {
  const errors = Object.values(each.legs).map((leg) => leg.error);
  const words = [each.name, each.family, each.verdict, each.operators, each.remarks, errors, each.kept.map(([name]) => name)];
  return [each, words.flat().join(" ").toLowerCase()];
}));

const sections = [...document.querySelectorAll("nav a")].map((link) => [link, link.hash.slice(1)]);
let state = new URLSearchParams();
let drawn = null;

function order() {
  const sort = state.get("sort") ?? "";
  const key = sort.replace(/^-/, "");
  return COLUMNS.has(key) ? [key, sort.startsWith("-") ? -1 : 1] : ["verdict", 1];
}

function matching() {
  const words = (state.get("q") ?? "").toLowerCase().split(/\s+/);
  const facets = Object.entries(FACETS).filter(([name]) => state.get(name));
  const [key, direction] = order();
  const { value } = COLUMNS.get(key);
  const compare = (a, b) =>
    a == null || b == null ? (a == null) - (b == null) : direction * (typeof a === "string" ? names.compare(a, b) : a - b);
  return data.cases
    .filter((each) => words.every((word) => searchable.get(each).includes(word)))
    .filter((each) => facets.every(([name, of]) => of(each).includes(state.get(name))))
    .sort((a, b) => compare(value(a), value(b)) || names.compare(a.name, b.name));
}

// The corpus and the trained models are counted apart, as everywhere else on the page.
function counted(found) {
  const of = (list, weights) => list.filter((each) => each.weights === weights).length;
  return Object.entries({ random: "corpus cases", trained: "trained models" })
    .filter(([weights]) => of(data.cases, weights))
    .map(([weights, noun]) => `${whole(of(found, weights))} of ${whole(of(data.cases, weights))} ${noun}`)
    .join(" and ");
}

function drawTable(most = FIRST_ROWS) {
  const found = matching();
  const rows = found.slice(0, most).map((each) =>
    html("tr", {}, [...COLUMNS].map(([key, { cell, numeric }]) =>
      key === "name" ? html("th", { scope: "row" }, cell(each)) : html("td", numeric ? { class: "number" } : {}, cell(each)))));
  byId("table").tBodies[0].replaceChildren(...rows);
  byId("more").hidden = found.length <= most;
  const absent = state.has("case") && !cases.has(state.get("case")) ? `This run has no case ${state.get("case")}. ` : "";
  byId("count").value = `${absent}${counted(found)}${found.length > most ? `; the first ${most} are shown` : ""}`;
  const [key, direction] = order();
  for (const [name, { head }] of COLUMNS) head.ariaSort = name !== key ? null : direction > 0 ? "ascending" : "descending";
}

function draw() {
  for (const name of ["q", ...Object.keys(FACETS)]) form.elements[name].value = state.get(name) ?? "";
  const open = cases.get(state.get("case"));
  // Rows stay while a case is open, so that focus returns to the link that opened it.
  const view = String([...state].filter(([name]) => name !== "at" && (name !== "case" || !open)));
  if (view !== drawn) {
    drawTable();
    box.scrollTop = 0;
  }
  drawn = view;
  for (const [link, at] of sections) link.hash = state.size > state.has("at") ? new URLSearchParams({ ...Object.fromEntries(state), at }) : at;
  if (open) {
    dialog.replaceChildren(describeCase(open, () => dialog.close()));
    if (!dialog.open) dialog.showModal();
  } else dialog.close();
}

// Every view is one entry in the browser's history, and no entry repeats the one before it.
function go(changes, step = "pushState") {
  const before = String(state);
  for (const [name, value] of Object.entries(changes)) value ? state.set(name, value) : state.delete(name);
  if (String(state) !== before) {
    remember();
    history[step](place(), "", state.size ? `#${state}` : location.pathname + location.search);
  }
  draw();
}

// An entry keeps where its reader was, so that Back returns there and not to the section that its address names.
const place = () => ({ page: scrollY, table: box.scrollTop });
const remember = () => history.replaceState(place(), "");

// A plain #section, as in an older link, is that section with no filter.
const parsed = (hash) => new URLSearchParams(hash.includes("=") || !hash ? hash.slice(1) : { at: hash.slice(1) });

function readAddress() {
  state = parsed(location.hash);
  draw();
  if (history.state) {
    box.scrollTop = history.state.table;
    scrollTo(0, history.state.page);
  } else if (state.size) byId(state.get("at") ?? "cases")?.scrollIntoView();
}

function follow(hash) {
  const asked = Object.fromEntries(parsed(hash));
  if (asked.at === "table") return firstRow()?.focus();
  if (asked.case) return go({ case: asked.case });
  // A link to a filter replaces the others; one to a section keeps them.
  const cleared = asked.at ? {} : Object.fromEntries(["q", "at", ...Object.keys(FACETS)].map((name) => [name, ""]));
  go({ ...cleared, ...asked });
  byId(asked.at ?? "cases").scrollIntoView();
  remember();
}

const firstRow = () => byId("table").querySelector("tbody a");

for (const [key, column] of COLUMNS) {
  const button = html("button", { type: "button" }, column.title);
  button.addEventListener("click", () => go({ sort: String(order()) === `${key},1` ? `-${key}` : key }));
  column.head = html("th", { scope: "col", class: column.numeric ? "number" : "" }, button);
  byId("table").tHead.rows[0].append(column.head);
}
for (const [name, of] of Object.entries(FACETS)) {
  const values = [...new Set(data.cases.flatMap(of))].filter(Boolean).sort(names.compare);
  form.elements[name].append(...values.map((value) => new Option(value, value)));
}
form.addEventListener("input", ({ target }) => {
  const isTyping = target.name === "q" && state.has("q") && target.value !== "";
  go({ [target.name]: target.value, at: "" }, isTyping ? "replaceState" : "pushState");
});
form.addEventListener("submit", (event) => event.preventDefault());
byId("more").addEventListener("click", () => {
  drawTable(Infinity);
  byId("table").tBodies[0].rows[FIRST_ROWS].querySelector("a").focus();
});
dialog.addEventListener("close", () => !dialog.open && cases.has(state.get("case")) && go({ case: "" }));
history.scrollRestoration = "manual";
addEventListener("popstate", readAddress);
addEventListener("beforeunload", remember);
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  follow(link.hash);
});
document.addEventListener("keydown", (event) => {
  const row = event.target.closest("#table tbody tr");
  const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key]?.querySelector("a");
  const isFree = !dialog.open && !form.contains(event.target) && !(event.ctrlKey || event.metaKey || event.altKey);
  const fromFilter = event.target === form.elements.q && ["ArrowDown", "Enter"].includes(event.key);
  const wanted = next ?? (fromFilter ? firstRow() : isFree && { "/": form.elements.q, t: firstRow(), T: firstRow() }[event.key]);
  if (!wanted) return;
  event.preventDefault();
  wanted.focus();
});
readAddress();
