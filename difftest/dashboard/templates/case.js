// One case: its legs, layers, passes and history.
const cyclesOf = (leg) => (!leg ? "-" : leg.error ? "failed" : leg.cpu && !leg.partitions ? "CPU" : (leg.wrong ? "wrong " : leg.cpu ? "*" : "") + whole(leg.cycles));
const caseLink = (name) => `#${new URLSearchParams({ ...Object.fromEntries(state), case: name })}`;

// A narrow screen shows only the first columns, so tuned's comes first.
const tunedFirst = (cells) => [cells.at(-1), ...cells.slice(0, -1)];

function legsTable(each, titles) {
  const rows = each.figures.map(([title, ...cells]) => {
    const [standing, tuned] = [cells.pop(), cells.pop()];
    return [title, html("span", {}, standing && html("span", { class: "standing" }, marked(standing)), tuned), ...cells];
  });
  return table(["Figure", ...tunedFirst(titles)], rows);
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
  const legTitles = legs.map(([name]) => `>${name}`);
  const layers = each.layers.map(([name, ops, ...cycles]) => [html("div", {}, name, html("div", { class: "muted" }, ops)), ...tunedFirst(cycles)]);
  const part = (title, titles, rows, kind) => (rows.length ? [html("h3", {}, title), table(titles, rows, kind)] : []);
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
    legsTable(each, legTitles),
    each.about_figures ? html("p", { class: "muted" }, each.about_figures) : null,
    part("Vela's cycles by layer", ["Layer", ...tunedFirst(legTitles)], layers),
    part("On the CPU", ["Leg", "Operator", ">Count", "Module", "Reason"], onCpu, "stacked"),
    part("Passes kept", ["Pass", "Where", "Gain"], each.kept, "stacked"),
    each.declined.length > 0 &&
      html("details", {}, html("summary", {}, `${each.declined.length} declined`), table(["Pass", "Where", "Reason"], each.declined, "stacked")),
    caseHistory(each),
  );
}
