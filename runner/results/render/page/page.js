"use strict";
// The controls: which comparison is drawn, and the table's order and filter.

const COLOURS = ["#2a6fdb", "#e8801a", "#139c6b", "#c2459a", "#7b5cd6", "#18a5c4", "#c9402f", "#8a8f1f", "#7a6a5a"];
const views = JSON.parse(document.getElementById("views").textContent);
const control = (id) => document.getElementById(id);

function showView() {
  const index = control("view").selectedIndex;
  document.querySelectorAll(".advice").forEach((advice, place) => (advice.hidden = place !== index));
  control("case").replaceChildren(...views[index].cases.map((each) => new Option(each.name)));
  control("case").selectedIndex = Math.max(0, views[index].cases.findIndex((each) => each.is_whole_step));
  showCharts();
}

function showCharts() {
  const view = views[control("view").selectedIndex];
  const labels = [...new Set(view.cases.flatMap((each) => each.points.map((point) => point.label)))];
  const colour = ({ label }) => COLOURS[labels.indexOf(label) % COLOURS.length];
  control("legend").replaceChildren(...labels.map((label) => legendItem(label, colour({ label }))));
  const choice = { view, chosen: view.cases[control("case").selectedIndex], colour, measure: control("measure").value };
  for (const [id, chart] of Object.entries(CHARTS)) draw(id, chart(choice));
  for (const [id, chart] of Object.entries(LOAD_CHARTS)) {
    control(id).parentNode.hidden = !choice.chosen.request_size;
    if (choice.chosen.request_size) draw(id, chart(choice));
  }
}

function legendItem(label, colour) {
  const [item, dot] = [document.createElement("li"), document.createElement("i")];
  dot.style.background = colour;
  item.append(dot, label);
  return item;
}

// The first click puts the best first. Cells without a figure stay last either way.
function sortBy(heading) {
  const previous = heading.getAttribute("aria-sort");
  const descending = previous ? previous === "ascending" : ["higher", "metric"].includes(heading.dataset.better);
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const numeric = !heading.classList.contains("text");
  const key = (cell) => (numeric ? cell.dataset.value : cell.textContent) || null;
  const order = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  const body = control("results").tBodies[0];
  const rows = [...body.rows].map((row) => [key(row.cells[heading.cellIndex]), row]);
  rows.sort(([a], [b]) => (a === null || b === null ? (a === null) - (b === null) : order(a, b) * (descending ? -1 : 1)));
  for (const [, row] of rows) body.append(row);
}

function filterRows() {
  const words = control("filter").value.toLowerCase().split(/\s+/);
  for (const row of control("results").tBodies[0].rows) {
    row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
  }
}

for (const heading of document.querySelectorAll("#results th")) heading.onclick = () => sortBy(heading);
control("filter").oninput = filterRows;
if (views.length) {
  control("view").onchange = showView;
  control("case").onchange = control("measure").onchange = showCharts;
  matchMedia("(prefers-color-scheme: dark)").onchange = showCharts;
  showView();
}
