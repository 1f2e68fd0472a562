"use strict";

const sections = [...document.querySelectorAll("section.node")];
for (const section of sections) {
  const shape = document.getElementById(section.dataset.node);
  const select = () => {
    for (const other of sections) {
      other.hidden = other !== section;
      document.getElementById(other.dataset.node).classList.toggle("selected", other === section);
    }
    section.scrollIntoView({ block: "nearest" });
  };
  shape.setAttribute("tabindex", "0");
  shape.setAttribute("role", "button");
  shape.setAttribute("aria-label", section.dataset.name);
  shape.addEventListener("click", select);
  shape.addEventListener("keydown", (event) => {
    if (event.key === "Enter" || event.key === " ") {
      event.preventDefault();
      select();
    }
  });
}

const WIDTH = 340, HEIGHT = 200, LEFT = 46, BOTTOM = 36, TOP = 24, RIGHT = 14;

function element(parent, tag, attributes, text) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  if (text !== undefined) made.textContent = text;
  return parent.appendChild(made);
}

function scale([low, high], from, to) {
  return (value) => from + ((value - low) / (high - low || 1)) * (to - from);
}

function chart(parent, grid, trace, cell) {
  const xs = grid.x[cell] ?? grid.x[0];
  const points = trace.cells[cell].map((y, index) => [xs[index], y]).filter(([, y]) => y !== null);
  const mean = points.reduce((sum, [, y]) => sum + y, 0) / points.length;
  const svg = element(parent, "svg", {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    role: "img",
    "aria-label": `${trace.name} against ${grid.across}; its mean is ${mean.toPrecision(2)}`,
  });
  const x = scale([grid.ticks[0], grid.ticks.at(-1)], LEFT, WIDTH - RIGHT);
  const y = scale([trace.ticks[0], trace.ticks.at(-1)], HEIGHT - BOTTOM, TOP);
  for (const tick of trace.ticks) {
    element(svg, "line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y(tick), y2: y(tick), class: "rule" });
    element(svg, "text", { x: LEFT - 6, y: y(tick) + 4, "text-anchor": "end" }, tick);
  }
  for (const tick of grid.ticks) element(svg, "text", { x: x(tick), y: HEIGHT - 20, "text-anchor": "middle" }, tick);
  element(svg, "text", { x: LEFT, y: 13, class: "name" }, trace.name);
  element(svg, "text", { x: (LEFT + WIDTH - RIGHT) / 2, y: HEIGHT - 4, "text-anchor": "middle" }, grid.across);
  if (trace.dots) for (const [a, b] of points) element(svg, "circle", { cx: x(a), cy: y(b), r: 2 });
  else element(svg, "polyline", { points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") });
}

const explorer = document.getElementById("explorer");
if (explorer) {
  const grid = JSON.parse(document.getElementById("grid").textContent);
  const inputs = [...explorer.querySelectorAll("input")];
  const charts = explorer.querySelector(".charts");
  const update = () => {
    let cell = 0;
    inputs.forEach((input, index) => {
      const levels = grid.sliders[index].levels;
      cell = cell * levels.length + input.valueAsNumber;
      input.setAttribute("aria-valuetext", levels[input.valueAsNumber]);
      input.closest("label").querySelector("output").textContent = levels[input.valueAsNumber];
    });
    charts.replaceChildren();
    for (const trace of grid.traces) chart(charts, grid, trace, cell);
  };
  explorer.addEventListener("input", update);
  update();
}
