// One case: its legs, layers, passes and history.
const cyclesOf = (leg) => (!leg ? "-" : leg.error ? "failed" : leg.cpu && !leg.partitions ? "CPU" : (leg.wrong ? "wrong " : leg.cpu ? "*" : "") + whole(leg.cycles));
const caseLink = (name) => `#${new URLSearchParams({ ...Object.fromEntries(state), case: name })}`;

function legsTable(each, legs) {
  const rows = [
    ["CPU operators", "coverage", (leg) => whole(leg.cpu)],
    ["NPU partitions", "", (leg) => whole(leg.partitions)],
    ["NPU cycles", "cycles", cyclesOf],
    ["Cycles from the stream", "", (leg) => (leg?.stream_cycles == null ? "-" : whole(leg.stream_cycles))],
    ["SRAM", "memory", (leg) => kib(leg.sram_bytes)],
    ["Weights, in flash", "", (leg) => kib(leg.flash_bytes)],
    ["SQNR", "numerics", (leg) => (leg.wrong ? "wrong, " : "") + decibels(leg.sqnr_db)],
    ...(each.legs.tuned?.top1 == null ? [] : [["Top-1", "", (leg) => percent(leg.top1)]]),
  ].map(([title, axis, cell]) => [title, ...legs.map(([, leg]) => (leg.error ? "failed" : cell(leg))), marked(each.axes[axis])]);
  return table(["Figure", ...legs.map(([name]) => `>${name}`), "tuned is"], rows);
}

function caseHistory({ steps }) {
  if (!steps.length) return [];
  const first = steps[0][0];
  const dates = data.dates.slice(first);
  const inForce = dates.map((_, run) => steps.findLast(([position]) => position <= first + run));
  const series = LEGS.map((name, leg) => ({ name, values: inForce.map((step) => step[2 + leg]) }));
  const rows = steps.toReversed().map(([run, verdict, ...cycles]) => [moment(data.dates[run]), marked(verdict), ...cycles.map(whole)]);
  const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
  return [
    html("h3", {}, "History of cycles"),
    dates.length > 1 && chart("Cycles", dates, series, orDash(short.format)),
    table(["Since (UTC)", "Verdict", ...LEGS.map((name) => `>${name}`)], rows),
  ];
}

function describeCase(each, close) {
  const legs = LEGS.filter((name) => each.legs[name]).map((name) => [name, each.legs[name]]);
  const part = (title, titles, rows) => (rows.length ? [html("h3", {}, title), table(titles, rows)] : []);
  const copy = (title, text) => html("button", { type: "button", "data-copy": text }, title);
  const closer = html("button", { type: "button", autofocus: "" }, "Close");
  closer.addEventListener("click", close);
  const failures = legs.filter(([, leg]) => leg.error).map(([name, leg]) => `${name} failed at ${leg.stage}: ${leg.error}`);
  const onCpu = legs.flatMap(([name, leg]) => leg.cpu_ops.map(([op, module, why, count]) => [name, op, whole(count), module, why]));
  return html("div", {},
    html("header", {},
      html("h2", { id: "case-name" }, each.name, " ", marked(each.verdict)),
      html("div", {}, copy("Copy link", new URL(caseLink(each.name), location.href).href), " ", closer)),
    html("p", { class: "muted" }, [each.family, each.operators.join(", ")].filter(Boolean).join(" · ")),
    each.command && html("p", {}, html("code", {}, each.command), " ", copy("Copy command", each.command)),
    each.change && html("p", {}, marked(each.change.kind), " ", each.change.words),
    [...new Set([...each.remarks, ...failures])].map((words) => html("p", { class: "callout" }, words)),
    legsTable(each, legs),
    each.numerics ? html("p", { class: "muted" }, each.numerics) : null,
    part("Cycles by layer", ["Layer", "Operators", ...legs.map(([name]) => `>${name}`)], each.layers),
    part("On the CPU", ["Leg", "Operator", ">Count", "Module", "Reason"], onCpu),
    part("Passes kept", ["Pass", "Where", "Gain"], each.kept),
    each.declined.length > 0 &&
      html("details", {}, html("summary", {}, `${each.declined.length} declined`), table(["Pass", "Where", "Reason"], each.declined)),
    caseHistory(each),
  );
}
