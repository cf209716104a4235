"use strict";
// Each chart is a function of {view, chosen, colour, measure}. It returns {traces, layout}, or why it is empty.

const HEIGHT = 270;
const MAX_LABEL = 28;

// Plotly reads tags and entities in every text.
const inert = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const hover = (...lines) => ({ hoverinfo: "text", hovertext: lines.map(inert).join("<br>") });
const having = (points, key) => points.filter((point) => point[key] !== null);
const isDisturbed = (point) => point.verdict === "disturbed";
const shade = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

function axis(title, more) {
  const lines = { gridcolor: shade("--line"), zeroline: false, automargin: true };
  return { title: { text: inert(title), standoff: 8 }, ...lines, ...more };
}

// A log axis whose ticks are written out, however narrow or wide its range.
function logAxis(title, values, suffix = "", room = 0.12) {
  const [low, high] = [Math.min(...values), Math.max(...values)].map(Math.log10);
  const pad = Math.max((high - low) * room, 0.03);
  const range = [low - pad, high + pad];
  const steps = high - low > 2.2 ? [1] : high - low > 0.7 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  if (high - low < 0.35) {
    return axis(title, { range: range.map((end) => 10 ** end), ticksuffix: suffix });
  }
  const tickvals = [];
  for (let power = Math.floor(range[0]); power <= range[1]; power++) {
    tickvals.push(...steps.map((step) => Number(`${step}e${power}`)));
  }
  const ticktext = tickvals.map((tick) => tick.toLocaleString("en", { maximumSignificantDigits: 3 }) + suffix);
  return axis(title, { type: "log", range, tickvals, ticktext });
}

// An axis of one line per point. It goes by position, and a long name is wrapped.
function namesAxis(points) {
  const wrapped = (label) => label.match(new RegExp(`.{1,${MAX_LABEL}}`, "gsu")).map(inert).join(" <br>");
  const ticktext = points.map((point) => `${wrapped(point.label)}${isDisturbed(point) ? " (disturbed)" : ""} `);
  return axis("", { tickvals: [...points.keys()], ticktext, range: [points.length - 0.5, -0.5], showgrid: false });
}

function scoreAxis(metric) {
  const title = metric.name + (metric.higher === null ? "" : ` (${metric.higher ? "higher" : "lower"} is better)`);
  return axis(title, metric.share ? { tickformat: ".1~%" } : {});
}

function bars(points, [value, low, high], color) {
  const reach = (end) => points.map((point) => (point[end] === null ? null : Math.abs(point[end] - point[value])));
  return { symmetric: false, array: reach(high), arrayminus: reach(low), color, thickness: 1.5, width: 4 };
}

const INTERVALS = {
  latency_p50_ms: ["latency_p50_ms", "latency_p50_low_ms", "latency_p50_high_ms"],
  speedup: ["speedup", "speedup_low", "speedup_high"],
  score: ["score_delta", "score_delta_low", "score_delta_high"],
};
const nameLines = (points) => Math.ceil(Math.max(...points.map((point) => point.label.length)) / MAX_LABEL);
const tall = (points, row) => Math.max(HEIGHT, 60 + Math.max(row, 17 * nameLines(points)) * points.length);

function tradeoff({ view, chosen, colour }) {
  const key = view.metric ? "score" : "peak_ram_mb";
  const points = having(having(chosen.points, "latency_p50_ms"), key);
  if (!points.length) return "This needs timings, and a score or a memory figure.";
  const traces = points.map((point) => ({
    x: [point.latency_p50_ms],
    y: [point[key]],
    error_y: view.metric ? bars([point], INTERVALS.score, colour(point)) : {},
    mode: "markers",
    marker: {
      color: colour(point),
      size: point.pareto ? 17 : 11,
      symbol: point.pareto ? "star" : point.objection ? "x" : "circle",
    },
    ...hover(point.label, ...point.summary),
  }));
  const xaxis = logAxis("median latency (ms)", points.map((point) => point.latency_p50_ms));
  const yaxis = view.metric ? scoreAxis(view.metric) : axis("peak RAM (MB); no score", { rangemode: "tozero" });
  return { traces, layout: { xaxis, yaxis } };
}

function speedups({ chosen, colour }) {
  const points = having(chosen.points, "speedup").sort((a, b) => b.speedup - a.speedup);
  if (!points.length && chosen.points.some(isDisturbed)) return "The timing was disturbed.";
  if (!points.length) return "No experiment was timed against a baseline.";
  const traces = points.map((point, place) => ({
    x: [point.speedup],
    y: [place],
    error_x: bars([point], INTERVALS.speedup, colour(point)),
    mode: "markers+text",
    text: [point.speedup_text],
    textposition: "top center",
    cliponaxis: false,
    marker: { color: colour(point), size: 10 },
    ...hover(`${point.label} over ${point.baseline}`, ...point.summary),
  }));
  const parity = { x: [1, 1], y: [-1, points.length], mode: "lines", hoverinfo: "skip" };
  traces.unshift({ ...parity, line: { color: shade("--soft"), dash: "dash", width: 1 } });
  // An interval that is too wide runs off the chart, or it would squeeze all the others into dots.
  const ends = [1, ...points.flatMap((one) => (one.too_noisy ? [one.speedup] : [one.speedup_low, one.speedup_high]))];
  const layout = { xaxis: logAxis("baseline's time over this one's", ends, "x"), yaxis: namesAxis(points) };
  return { traces, layout: { ...layout, height: tall(points, 38) } };
}

function latencies({ chosen, colour }) {
  const points = chosen.points.filter((point) => point.samples.length);
  if (!points.length) return "There are no samples.";
  const traces = points.map((point, place) => ({
    type: "box",
    orientation: "h",
    x: point.samples,
    y0: place,
    boxpoints: "all",
    pointpos: 0,
    jitter: 0.7,
    width: 0.6,
    marker: { color: colour(point), size: 3, opacity: 0.35 },
    line: { width: 1.5 },
    hoveron: "boxes",
    hoverinfo: "x",
  }));
  const ends = points.flatMap((point) => [point.samples[0], point.samples.at(-1)]);
  const xaxis = { ...logAxis("time of one call (ms)", ends, "", 0.05), hoverformat: ".3~r" };
  return { traces, layout: { xaxis, yaxis: namesAxis(points), height: tall(points, 26) } };
}

function scaling({ view, chosen, colour }) {
  const cases = view.cases.filter((each) => each.phase === chosen.phase);
  const all = cases.flatMap((each, place) => having(each.points, "throughput").map((point) => ({ ...point, place })));
  const placed = all.filter((point) => !isDisturbed(point));
  if (!placed.length) return all.length ? "The timing was disturbed." : "There is no throughput.";
  const traces = [...new Set(placed.map((point) => point.label))].map((label) => {
    const own = placed.filter((point) => point.label === label);
    return {
      x: own.map((point) => point.place),
      y: own.map((point) => point.throughput),
      mode: "lines+markers",
      line: { color: colour(own[0]) },
      hoverinfo: "text+y",
      hovertext: inert(label),
    };
  });
  const ticks = { tickvals: [...cases.keys()], ticktext: cases.map((each) => each.shape) };
  const xaxis = axis(chosen.request_size ? "load" : "batch size x tokens", { ...ticks, range: [-0.3, cases.length - 0.7] });
  const yaxis = logAxis(placed[0].throughput_unit ?? "", placed.map((point) => point.throughput));
  return { traces, layout: { xaxis, yaxis: { ...yaxis, hoverformat: ".3~r" } } };
}

// Runs stand side by side in the order of time, each under its commit, or else its date.
function overRuns({ view, chosen, colour, measure }) {
  const lines = chosen.points.flatMap((point) => point.history.map((runs) => [point, having(runs, measure)]));
  const series = lines.filter(([, runs]) => runs.length);
  if (!series.length) return chosen.points.some(isDisturbed) ? "No clean run measured this." : "No run measured this.";
  const key = (run) => `${run.started_at} ${run.run}`;
  const all = series.flatMap(([, runs]) => runs);
  const places = [...new Set(all.map(key))].sort();
  const traces = series.map(([point, runs]) => ({
    x: runs.map((run) => places.indexOf(key(run))),
    y: runs.map((run) => run[measure]),
    error_y: bars(runs, INTERVALS[measure], colour(point)),
    mode: "lines+markers",
    line: { color: colour(point) },
    hoverinfo: "text+y",
    hovertext: runs.map((run) => [point.label, run.commit, run.run, ...run.about].filter(Boolean).map(inert).join("<br>")),
  }));
  const ends = all.flatMap((run) => INTERVALS[measure].map((end) => run[end]));
  const title = measure === "speedup" ? "speedup" : "median latency (ms)";
  const yaxis = measure === "score" ? scoreAxis(view.metric) : logAxis(title, ends.filter((end) => end > 0));
  const names = new Map(all.map((run) => [key(run), run.commit || run.started_at.slice(0, 16).replace("T", " ")]));
  const every = Math.ceil((places.length * 130) / window.innerWidth);
  const tickvals = [...places.keys()].filter((place) => (places.length - 1 - place) % every === 0);
  const ticks = { tickvals, ticktext: tickvals.map((place) => inert(names.get(places[place]))) };
  return { traces, layout: { xaxis: axis("commit, oldest run first", { ...ticks, range: [-0.5, places.length - 0.5] }), yaxis } };
}

function draw(id, chart) {
  const element = document.getElementById(id);
  Plotly.purge(element);
  element.textContent = typeof chart === "string" ? chart : "";
  element.className = typeof chart === "string" ? "empty" : "";
  if (typeof chart === "string") return;
  const layout = {
    height: HEIGHT,
    margin: { l: 8, r: 12, t: 12, b: 8 },
    showlegend: false,
    hovermode: "closest",
    paper_bgcolor: shade("--card"),
    plot_bgcolor: shade("--card"),
    font: { family: "system-ui, sans-serif", size: 12, color: shade("--text") },
    ...chart.layout,
  };
  element.style.height = `${layout.height}px`;
  Plotly.newPlot(element, chart.traces, layout, { responsive: true, displaylogo: false, modeBarButtons: [["toImage"]] });
}

const CHARTS = { tradeoff, speedups, latencies, scaling, history: overRuns };
