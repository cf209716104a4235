"use strict";
// The charts of requests that come side by side. They take and return what those of charts.js do.

const INVALID = "There is no valid result.";

// Every load of this size of request. A search for the capacity gives a point for each of its windows.
function loadCurve({ view, chosen, colour }) {
  const cases = view.cases.filter((each) => each.request_size === chosen.request_size);
  const points = cases.flatMap((each) =>
    each.points.filter((point) => point.probes && !isDisturbed(point)).flatMap((point) => {
      const own = { name: each.name, per_s: point.throughput, latency_p50_ms: point.latency_p50_ms, holds: point.holds };
      const probes = point.probes.map((probe) => ({ ...probe, name: `${probe.rate.toPrecision(3)}/s`, isProbe: true }));
      return (probes.length ? probes : [own]).map((one) => ({ ...one, label: point.label }));
    }),
  );
  const placed = having(having(points, "latency_p50_ms"), "per_s");
  if (!placed.length) return INVALID;
  const traces = [...new Set(placed.map((point) => point.label))].map((label) => {
    const own = placed.filter((point) => point.label === label);
    const symbol = own.map((point) => (point.holds ? "circle" : "x"));
    return {
      x: own.map((point) => point.per_s),
      y: own.map((point) => point.latency_p50_ms),
      mode: own.some((point) => point.isProbe) ? "markers" : "lines+markers",
      marker: { color: colour(own[0]), size: 8, symbol, line: { width: 0 } },
      line: { color: colour(own[0]), width: 1 },
      hoverinfo: "text+x+y",
      hovertext: own.map((point) => `${inert(label)} at ${inert(point.name)}`),
    };
  });
  const xaxis = axis("requests served a second", { rangemode: "tozero", hoverformat: ".3~r" });
  const yaxis = logAxis("median latency (ms)", placed.map((point) => point.latency_p50_ms));
  return { traces, layout: { xaxis, yaxis: { ...yaxis, hoverformat: ".3~r" } } };
}

function eachRequest({ chosen, colour }) {
  const points = chosen.points.filter((point) => point.requests);
  if (!points.length) return INVALID;
  const span = points.flatMap((point) => point.requests.flat()).reduce((most, [due]) => Math.max(most, due), 0);
  const traces = points.map((point) => {
    const all = point.requests.flatMap((own, launch) =>
      own.map(([due, first, latency, failed]) => ({ due: due + launch * span, first, latency, failed })),
    );
    const note = ({ first, failed }) => (failed ? ": failed" : first ? `: first token at ${first} ms` : "");
    return {
      x: all.map(({ due }) => due / 1000),
      y: all.map(({ latency }) => Math.max(latency, 0.001)),
      mode: "markers",
      marker: {
        color: colour(point),
        opacity: 0.6,
        size: all.map(({ failed }) => (failed ? 9 : 5)),
        symbol: all.map(({ failed }) => (failed ? "x" : "circle")),
        line: { width: 0 },
      },
      hoverinfo: "text+y",
      hovertext: all.map((request) => inert(point.label) + note(request)),
    };
  });
  const ends = traces.flatMap(({ y }) => [y.reduce((a, b) => Math.min(a, b)), y.reduce((a, b) => Math.max(a, b))]);
  const yaxis = { ...logAxis("latency (ms)", ends, "", 0.05), hoverformat: ".3~r" };
  return { traces, layout: { xaxis: axis("when it was due (s)"), yaxis } };
}

const LOAD_CHARTS = { "load-curve": loadCurve, requests: eachRequest };
