"use strict";
// A program's own text enters the page only through textContent, or as Graphviz has escaped it.

const byId = (id) => document.getElementById(id);
const { views, boxes, kernels, memory, pipelines } = JSON.parse(byId("data").textContent);
const MOST_FOUND = 200;

function add(parent, tag, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

function draw(parent, tag, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function table(parent, heading, rows) {
  const element = add(parent, "table");
  for (const row of [heading, ...rows]) {
    const line = add(element, "tr");
    for (const cell of row) add(line, row === heading ? "th" : "td", cell);
  }
}

const count = (number) => number.toLocaleString("en");
const duration = (time) => (time === null ? "" : `${time.toPrecision(3)} µs`);
const percent = (share) => (share ? `${(100 * share).toFixed(1)}%` : "");
const shareOf = (box) => box.kernels.reduce((total, number) => total + kernels[number].share, 0);
const pathTo = (view) => (view === null ? [] : [...pathTo(views[view].parent), view]);

// ---- The graph

const canvas = byId("canvas");
let frame; // The part of the picture that is shown.

function show(view) {
  canvas.innerHTML = views[view].svg;
  frame = canvas.firstChild.viewBox.baseVal;
  // Start no larger than life, and no smaller than can be read.
  const fitting = Math.min(canvas.clientWidth / frame.width, canvas.clientHeight / frame.height);
  const scale = Math.min(Math.max(fitting, 0.8), 1.4);
  frame.x = (frame.width - canvas.clientWidth / scale) / 2;
  frame.width = canvas.clientWidth / scale;
  frame.height = canvas.clientHeight / scale;
  byId("path").replaceChildren();
  for (const each of pathTo(view)) {
    const button = add(byId("path"), "button", views[each].title);
    button.onclick = () => show(each);
    button.classList.toggle("current", each === view);
  }
  overlayTimes();
}

function overlayTimes() {
  const nodes = [...canvas.querySelectorAll(".node")];
  const most = Math.max(...nodes.map((node) => shareOf(boxOf(node))));
  for (const node of nodes) {
    const share = shareOf(boxOf(node));
    if (!share) continue;
    const { x, y, width } = node.getBBox();
    node.querySelector("path, polygon").style.fill = `hsl(10 90% ${97 - (35 * share) / most}%)`;
    draw(node, "text", { x: x + width + 2, y: y + 8, fill: "#b32d0c", "font-size": 9 }, percent(share));
  }
}

const boxOf = (node) => boxes[node.id.slice("box".length)];

function choose(node) {
  const box = boxOf(node);
  canvas.querySelector(".chosen")?.classList.remove("chosen");
  node.classList.add("chosen");
  const details = byId("details");
  details.replaceChildren();
  add(details, "h2", box.lines.join(" ") + (box.kind === "backward" ? ", for a gradient" : ""));
  if (box.source) add(details, "pre", box.source.join("\n"));
  const own = box.kernels.map((number) => kernels[number]);
  const rows = own.map(({ name, work, time, share }) => [`${name}: ${work}`, duration(time), percent(share)]);
  if (rows.length) table(details, ["In the kernels", "", ""], rows);
}

function goTo(number) {
  show(boxes[number].view);
  const node = byId(`box${number}`);
  const [from, to] = [node, canvas].map((each) => each.getBoundingClientRect());
  pan(to.x + to.width / 2 - from.x - from.width / 2, to.y + to.height / 2 - from.y);
  choose(node);
}

function pan(right, down) {
  frame.x -= (right * frame.width) / canvas.clientWidth;
  frame.y -= (down * frame.height) / canvas.clientHeight;
}

let dragged = 0;
canvas.onpointerdown = () => (dragged = 0);
canvas.onpointermove = (event) => {
  if (!event.buttons) return;
  dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
  pan(event.movementX, event.movementY);
};
canvas.onclick = (event) => {
  const node = event.target.closest(".node");
  if (!node || dragged > 4) return;
  choose(node);
  if ("opens" in boxOf(node)) show(boxOf(node).opens);
};
canvas.onwheel = (event) => {
  event.preventDefault();
  const factor = Math.exp(event.deltaY / 500);
  const { x, y } = canvas.getBoundingClientRect();
  pan((event.clientX - x) * (factor - 1), (event.clientY - y) * (factor - 1));
  frame.width *= factor;
  frame.height *= factor;
};

byId("search").oninput = ({ target }) => {
  const words = target.value.toLowerCase().split(/\s+/).filter(Boolean);
  const list = byId("found");
  list.replaceChildren();
  if (!words.length) return;
  for (const [number, box] of boxes.entries()) {
    const titles = pathTo(box.view).slice(1).map((view) => views[view].title);
    const name = [...titles, box.lines[0]].join(" / ");
    const text = [name, ...box.lines, ...(box.source ?? [])].join(" ").toLowerCase();
    if (box.kind === "outside" || !words.every((word) => text.includes(word))) continue;
    add(list, "button", name).onclick = () => goTo(number);
    if (list.children.length === MOST_FOUND) break;
  }
  if (!list.children.length) add(list, "p", "Nothing matches.");
};

// ---- The other tabs

function drawMemory(parent, { title, bytes, held }) {
  const [width, height] = [900, 160];
  const most = bytes.reduce((a, b) => Math.max(a, b));
  const peak = bytes.indexOf(most);
  add(parent, "h2", `${title}: at most ${count(most)} bytes are live, at step ${peak} of ${bytes.length}`);
  const chart = draw(parent, "svg", { class: "chart", width, height });
  const x = (step) => (step * width) / bytes.length;
  const stairs = bytes.map((size, step) => `V${height * (1 - size / (most || 1))} H${x(step + 1)}`);
  draw(chart, "path", { d: `M0 ${height} ${stairs.join(" ")} V${height} Z`, fill: "#9cc3e0" });
  draw(chart, "path", { d: `M${x(peak + 0.5)} 0 V${height}`, stroke: "#d4380d" });
  const rows = held.map(([name, type, size, ...rest]) => [name, type, count(size), ...rest]);
  table(parent, ["At the peak", "Type", "Bytes", "Kind", "Source"], rows);
}

function drawPipeline(parent, { title, cells }) {
  const [margin, side] = [50, 36];
  const end = (field) => Math.max(...cells.map((cell) => cell[field])) + 1;
  add(parent, "h2", title);
  const chart = draw(parent, "svg", { class: "chart", width: margin + end(1) * side, height: end(0) * side });
  for (const ipu of new Set(cells.map(([ipu]) => ipu))) {
    draw(chart, "text", { x: 0, y: (ipu + 0.6) * side }, `IPU ${ipu}`);
  }
  for (const cell of cells) {
    const [ipu, slot, trip, isBackward] = cell;
    const sharing = cells.filter((other) => other[0] === ipu && other[1] === slot);
    const height = (side - 4) / sharing.length;
    const [x, y] = [margin + slot * side, ipu * side + sharing.indexOf(cell) * height];
    draw(chart, "rect", { x, y, width: side - 2, height, fill: isBackward ? "#ffd2a6" : "#b9d7ee" });
    draw(chart, "text", { x: x + 5, y: y + height / 2 + 4 }, `${isBackward ? "B" : "F"}${trip}`);
  }
}

function select(tab) {
  for (const button of byId("tabs").children) {
    button.classList.toggle("current", button.dataset.tab === tab);
    byId(button.dataset.tab).hidden = button.dataset.tab !== tab;
  }
}

for (const each of memory) drawMemory(byId("memory"), each);
if (!memory.length) add(byId("memory"), "p", "This program keeps nothing in an arena.");
for (const each of pipelines) drawPipeline(byId("pipelines"), each);
if (!pipelines.length) add(byId("pipelines"), "p", "This program has no stages that overlap.");
const slowestFirst = [...kernels].sort((a, b) => b.share - a.share);
const ranking = slowestFirst.map((k) => [k.name, percent(k.share), duration(k.time), k.work]);
table(byId("kernels"), ["Kernel", "Share", "A call", "Work"], ranking);
for (const button of byId("tabs").children) button.onclick = () => select(button.dataset.tab);
select("graph");
show(0);
