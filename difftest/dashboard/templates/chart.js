// Runs are evenly spaced. Each line has its own dashes and is named at its end, so colour is never the only cue.
function chart(title, dates, series, format, { ceiling, uprights = [] } = {}) {
  const [width, height, left, right, top, bottom] = [580, 180, 56, 104, 10, 24];
  const values = series.flatMap((line) => line.values).filter((value) => value != null);
  if (!values.length) return html("p", { class: "muted" }, "No run has a figure for this.");
  const most = ceiling ?? (Math.max(...values) || 1);
  const unit = 10 ** Math.floor(Math.log10(most / 4));
  const step = unit * [1, 2, 2.5, 5, 10].find((factor) => factor * unit * 4 >= most * 0.999);
  const ticks = Math.ceil(most / step - 1e-9);
  const x = (run) => left + (width - left - right) * (dates.length > 1 ? run / (dates.length - 1) : 1);
  const y = (value) => height - bottom - ((height - bottom - top) * value) / (ticks * step);

  const parts = [];
  for (let tick = 0; tick <= ticks; tick++) {
    const level = y(tick * step);
    parts.push(svg("line", { class: "grid", x1: left, x2: width - right, y1: level, y2: level }));
    parts.push(svg("text", { x: left - 6, y: level + 4, "text-anchor": "end" }, format(tick * step)));
  }
  for (const run of uprights) parts.push(svg("line", { class: "upright", x1: x(run), x2: x(run), y1: top, y2: y(0) }));
  if (dates.length > 1) parts.push(svg("text", { x: left, y: height - 5 }, dates[0].slice(0, 10)));
  parts.push(svg("text", { x: width - right, y: height - 5, "text-anchor": "end" }, dates.at(-1).slice(0, 10)));

  const latest = (line) => line.values.findLast((value) => value != null);
  let label = -Infinity;
  for (const line of series.filter((each) => latest(each) != null).sort((a, b) => latest(b) - latest(a))) {
    const has = (run) => line.values[run] != null;
    const path = line.values.map((value, run) => (has(run) ? `${has(run - 1) ? "L" : "M"}${x(run)} ${y(value)}` : ""));
    const dots = line.values.flatMap((value, run) =>
      has(run) && (dates.length <= 40 || !has(run + 1))
        ? svg("circle", { cx: x(run), cy: y(value), r: 3 }, svg("title", {}, `${moment(dates[run])}: ${format(value)}`))
        : [],
    );
    label = Math.max(y(latest(line)) + 4, label + 13);
    const name = svg("text", { x: width - right + 9, y: label }, `${line.name} ${format(line.values.at(-1))}`);
    parts.push(svg("g", { class: `series ${line.name}` }, svg("path", { d: path.join("") }), dots, name));
  }
  const now = series.map((line) => `${line.name} ${format(line.values.at(-1))}`).join(", ");
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title}; now ${now}` }, parts);
}

function drawTrend(runs) {
  const dates = runs.map((run) => run.started);
  const uprights = runs.flatMap((run, index) => (run.versions.some(([name]) => name !== "commit") ? index : []));
  const share = (run) => (run.referenced ? run.at_parity / run.referenced : null);
  const ratios = ["stock", "tuned"].map((name) => ({ name, values: runs.map((run) => run[`${name}_ratio`]) }));
  const parity = [{ name: "parity", values: runs.map(share) }];
  byId("parity-chart").append(chart("Share at parity", dates, parity, percent, { ceiling: 1, uprights }));
  byId("ratio-chart").append(chart("Cycles over TFLite's", dates, ratios, times, { uprights }));
  const rows = runs.toReversed().map((run) => [
    moment(run.started), whole(run.cases), percent(share(run)), times(run.stock_ratio), times(run.tuned_ratio),
    run.versions.map(([, words]) => words).join("; "),
  ]);
  byId("runs").append(table(["Run (UTC)", ">Corpus cases", ">At parity", ">stock", ">tuned", "Versions that changed"], rows));
}

drawTrend(data.trend);
