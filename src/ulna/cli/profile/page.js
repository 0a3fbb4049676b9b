"use strict";
// Everything is read from the page, and written back only as text.
const [track, axis, zoom, detail, filter, count] = ["track", "axis", "zoom", "detail", "filter", "count"].map((id) =>
  document.getElementById(id),
);
const picture = track.querySelector("svg");
const calls = [...track.querySelectorAll("rect")];
const body = document.querySelector("tbody");
const rows = [...body.rows];
const headings = [...document.querySelectorAll("th")];
const cell = (row, name) => row.cells[headings.findIndex((each) => each.textContent === name)];
const value = (row, name) => Number(cell(row, name).dataset.value);
const rowOf = (call) => rows[call.dataset.kernel];

// The table

const collator = new Intl.Collator(undefined, { numeric: true });

function sort(heading, isDescending) {
  const isNumber = heading.classList.contains("number");
  const compare = isNumber ? (a, b) => a - b : collator.compare;
  const keyOf = (td) => (isNumber ? td.dataset.value : td.textContent);
  const keyed = rows.map((row) => [keyOf(row.cells[heading.cellIndex]), row]);
  keyed.sort(([a], [b]) => (isDescending ? compare(b, a) : compare(a, b)));
  body.replaceChildren();
  for (const [, row] of keyed) body.append(row);
  for (const each of headings) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
}

for (const heading of headings) {
  heading.addEventListener("click", () => {
    const order = heading.getAttribute("aria-sort");
    sort(heading, order ? order === "ascending" : heading.classList.contains("number") && heading.cellIndex > 0);
  });
}
headings[0].setAttribute("aria-sort", "ascending");

const longest = rows.reduce((most, row) => Math.max(most, value(row, "of time")), 0);
for (const row of rows) {
  for (const [name, whole] of [["of time", longest], ["of peak", 1]]) {
    cell(row, name).classList.add("bar");
    cell(row, name).style.setProperty("--share", `${(100 * value(row, name)) / whole}%`);
  }
}

function applyFilter() {
  const wanted = filter.value.toLowerCase();
  const matches = (td) => td.textContent.toLowerCase().includes(wanted);
  for (const row of rows) row.hidden = ![...row.querySelectorAll("td:not(.number)")].some(matches);
  for (const call of calls) call.classList.toggle("hidden", rowOf(call).hidden);
  const shown = rows.filter((row) => !row.hidden);
  const ms = shown.reduce((sum, row) => sum + value(row, "ms"), 0);
  count.textContent = `${shown.length} of ${rows.length}, ${ms.toFixed(3)} ms`;
}
filter.addEventListener("input", applyFilter);
applyFilter();

// The timeline

let chosen = calls[0];

function choose(call) {
  chosen.classList.remove("chosen");
  chosen = call;
  call.classList.add("chosen");
  const text = (name) => cell(rowOf(call), name).textContent;
  const layers = [...cell(rowOf(call), "layers").querySelectorAll("div")].map((each) => each.textContent);
  const share = text("bound") && `${text("of peak")} of the ${text("bound")} peak`;
  const parts = [`#${text("#")}`, `${text("ms")} ms`, share, text("kernel"), layers.join(", ")];
  detail.textContent = parts.filter(Boolean).join(" \u00b7 ");
}

function goToRow() {
  if (rowOf(chosen).hidden) {
    filter.value = "";
    applyFilter();
  }
  rowOf(chosen).scrollIntoView({ block: "center" });
  rowOf(chosen).focus();
}

function draw(tag, attributes) {
  const element = axis.appendChild(document.createElementNS(picture.namespaceURI, tag));
  for (const [name, setting] of Object.entries(attributes)) element.setAttribute(name, setting);
  return element;
}

function applyZoom() {
  const scale = 2 ** zoom.value;
  const whole = Number(picture.dataset.ms);
  const height = picture.getAttribute("height");
  picture.setAttribute("width", `${100 * scale}%`);
  const least = whole / scale / 10;
  const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
  axis.replaceChildren();
  for (let tick = 0; tick * step < whole; tick++) {
    const x = `${(100 * tick * step) / whole}%`;
    draw("line", { x1: x, x2: x, y1: 0, y2: height });
    draw("text", { x, dx: 4, y: height - 6 }).textContent = `${Number((tick * step).toPrecision(6))} ms`;
  }
  chosen?.scrollIntoView({ block: "nearest", inline: "center" });
}
zoom.addEventListener("input", applyZoom);
applyZoom();

if (chosen) {
  choose(calls.reduce((a, b) => (value(rowOf(b), "ms") > value(rowOf(a), "ms") ? b : a)));
  for (const call of calls) {
    call.addEventListener("pointerenter", () => choose(call));
    call.addEventListener("click", goToRow);
  }
  track.addEventListener("keydown", (event) => {
    if (event.key === "Enter") goToRow();
    const at = calls.indexOf(chosen);
    const call = calls[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: calls.length - 1 }[event.key]];
    if (call && !event.altKey) {
      event.preventDefault();
      choose(call);
      call.scrollIntoView({ block: "nearest", inline: "nearest" });
    }
  });
}
