"use strict";
// One name scope is drawn at a time, so the cost of a view does not grow with the model.
const MOST_BOXES = 150, MOST_LISTED = 200, ROW_BOXES = 4;
const BOX = { width: 190, height: 42, gapX: 16, gapY: 30 };

const byId = (id) => document.getElementById(id);
const model = JSON.parse(byId("model").textContent);
const bodies = new Map(model.bodies.map((body) => [body.name, body]));
const totalSeconds = model.bodies.flatMap((body) => body.nodes).reduce((sum, node) => sum + (node.seconds || 0), 0);
let view = null;

function html(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function link(text, action) {
  return Object.assign(html("button", text), { onclick: action });
}

const sourcesOf = (node) => [...(node.inputs || []), ...(node.controls || [])];
const clipped = (text, length) => (text.length > length ? "…" + text.slice(1 - length) : text);
const counted = (nodes) => `${nodes.length.toLocaleString("en")} node${nodes.length === 1 ? "" : "s"}`;

// ---- Scopes

// A constant would double the boxes, so it is shown with the node that reads it.
const isDrawn = (node) => node.op !== "Const" || !node.users.some((user) => user.op !== "Const");

function rootOf(body) {
  if (!body.root) {
    body.byName = new Map(body.nodes.map((node) => [node.name, node]));
    for (const node of body.nodes) node.users = [];
    for (const node of body.nodes) for (const name of sourcesOf(node)) body.byName.get(name)?.users.push(node);
    body.root = { body, label: body.name || model.title, prefix: "", nodes: body.nodes.filter(isDrawn), parent: null };
  }
  return body.root;
}

function sharedPrefix(nodes, start) {
  let prefix = nodes[0].name.slice(0, nodes[0].name.lastIndexOf("/") + 1);
  for (const { name } of nodes) {
    while (!name.startsWith(prefix)) prefix = prefix.slice(0, prefix.slice(0, -1).lastIndexOf("/") + 1);
  }
  return prefix.length > start.length ? prefix : start;
}

function childrenOf(scope) {
  if (scope.children) return scope.children;
  const groups = Map.groupBy(scope.nodes, ({ name }) => {
    const end = name.indexOf("/", scope.prefix.length);
    return end < 0 ? name : name.slice(0, end + 1);
  });
  let children = [...groups].map(([key, nodes]) => {
    if (nodes.length === 1) return { label: nodes[0].name.slice(scope.prefix.length), nodes, node: nodes[0] };
    const prefix = sharedPrefix(nodes, key);
    return { body: scope.body, label: prefix.slice(scope.prefix.length, -1), prefix, nodes, parent: scope };
  });
  if (children.length > MOST_BOXES) {
    const size = Math.max(MOST_BOXES / 2, Math.ceil(children.length / MOST_BOXES));
    children = [...Map.groupBy(children, (_, index) => Math.floor(index / size)).values()].map((part) => ({
      body: scope.body, label: `${part[0].label} … ${part.at(-1).label}`, prefix: scope.prefix,
      nodes: part.flatMap((child) => child.nodes), parent: scope,
    }));
  }
  return (scope.children = children);
}

function reveal(body, node) {
  let scope = rootOf(body);
  if (!isDrawn(node)) {
    reveal(body, node.users.find((user) => user.op !== "Const"));
    return describeNode(body, node);
  }
  for (;;) {
    const child = childrenOf(scope).find(({ nodes }) => nodes.includes(node));
    if (child.node) break;
    scope = child;
  }
  if (scope !== view.scope) draw(scope);
  choose(node);
}

// ---- Layout

function connect(boxes) {
  const boxOf = new Map(boxes.flatMap((box) => box.child.nodes.map((node) => [node.name, box])));
  for (const box of boxes) {
    for (const node of box.child.nodes) {
      for (const name of sourcesOf(node)) {
        const source = boxOf.get(name);
        if (!source || source === box) continue;
        box.sources.set(source, box.sources.get(source) || Boolean(node.inputs?.includes(name)));
        source.users.add(box);
      }
    }
  }
}

function arrange(boxes) {
  const ordered = [];
  const visit = (box) => {  // scopes may form cycles; an edge that closes one is drawn upwards
    if (box.rank !== undefined) return;
    box.rank = 0;
    for (const source of box.sources.keys()) {
      visit(source);
      if (source.ranked) box.rank = Math.max(box.rank, source.rank + 1);
    }
    box.ranked = ordered.push(box);
  };
  boxes.forEach(visit);
  for (const box of ordered.reverse()) {  // weights go just above their first user
    const below = [...box.users].map((user) => user.rank).filter((rank) => rank > box.rank);
    if (below.length) box.rank = Math.min(...below) - 1;
  }
  const rows = [];
  for (const [, level] of [...Map.groupBy(boxes, (box) => box.rank)].sort((a, b) => a[0] - b[0])) {
    for (const box of level) {
      const above = [...box.sources.keys()].filter((source) => source.x !== undefined);
      box.pull = above.length ? above.reduce((sum, source) => sum + source.x, 0) / above.length : Infinity;
    }
    level.sort((a, b) => (a.pull === b.pull ? 0 : a.pull - b.pull));
    for (let start = 0; start < level.length; start += ROW_BOXES) {
      const row = level.slice(start, start + ROW_BOXES);
      row.forEach((box, index) => {
        box.x = (index - (row.length - 1) / 2) * (BOX.width + BOX.gapX);
        box.y = BOX.gapY + rows.length * (BOX.height + BOX.gapY);
      });
      rows.push(row);
    }
  }
  return rows;
}

// ---- Drawing

const secondsOf = (nodes) => nodes.reduce((sum, node) => sum + (node.seconds || 0), 0);

function tint(nodes, hottest) {
  if (byId("colour").value === "time") return `hsl(12 90% 55% / ${(0.7 * secondsOf(nodes)) / (hottest || 1)})`;
  const places = nodes.map((node) => node.place).filter(Boolean);
  if (!places.length) return null;
  if (places.some((place) => place.startsWith("host"))) return "hsl(35 95% 55% / .35)";
  return `hsl(${140 + ((parseInt(places[0].split(" ")[1]) * 67) % 170)} 60% 50% / .25)`;
}

function edge(source, box, carriesData) {
  const top = source.y + BOX.height, span = box.y - top;
  const bow = source.x === box.x && Math.abs(span) > BOX.gapY ? BOX.width * 0.8 : 0;
  const curve = `C${source.x + bow},${top + BOX.gapY} ${box.x + bow},${box.y - BOX.gapY} ${box.x},${box.y}`;
  return svg("path", { d: `M${source.x},${top} ${curve}`, class: carriesData ? "data" : "control" });
}

function drawBox(box, hottest) {
  const { label, node, nodes } = box.child;
  const detail = node ? `${node.op} ${node.types?.[0].replace(/^float/, "f") || ""}` : counted(nodes);
  const frame = { x: -BOX.width / 2, width: BOX.width, height: BOX.height, rx: node ? 4 : 14 };
  const tinted = svg("rect", frame), colour = tint(nodes, hottest);
  if (colour) tinted.style.setProperty("--tint", colour);
  const element = svg(
    "g", { transform: `translate(${box.x},${box.y})`, class: node ? "node" : "scope", tabindex: 0, role: "button" },
    svg("title", {}, `${label}\n${detail}`), svg("rect", frame), tinted,
    svg("text", { y: 17 }, clipped(label, 27)),
    svg("text", { y: 33, class: "detail" }, detail.length > 31 ? detail.slice(0, 30) + "…" : detail),
  );
  element.onclick = () => (node ? choose(node) : draw(box.child));
  element.ondblclick = () => node?.calls && open(node.calls[0]);
  element.onkeydown = (event) => event.key === "Enter" && element.onclick();
  return (box.element = element);
}

function draw(scope) {
  const boxes = childrenOf(scope).map((child) => ({ child, sources: new Map(), users: new Set() }));
  connect(boxes);
  const rows = arrange(boxes);
  const width = (Math.max(2, ...rows.map((row) => row.length)) + 0.1) * (BOX.width + BOX.gapX);
  const height = BOX.gapY + rows.length * (BOX.height + BOX.gapY);
  const edges = boxes.flatMap((box) => [...box.sources].map(([source, data]) => ({ source, box, element: edge(source, box, data) })));
  const hottest = Math.max(...boxes.map((box) => secondsOf(box.child.nodes)));
  const picture = svg("svg", { width, height, viewBox: `${-width / 2} 0 ${width} ${height}` });
  picture.append(...edges.map(({ element }) => element), ...boxes.map((box) => drawBox(box, hottest)));
  byId("canvas").replaceChildren(picture);
  byId("canvas").scrollTo((width - byId("canvas").clientWidth) / 2, 0);

  const trail = [];
  for (let at = scope; at; at = at.parent) trail.unshift(link(at.label, draw.bind(null, at)), " / ");
  byId("trail").replaceChildren(...trail.slice(0, -1));
  byId("body").value = scope.body.name;
  view = { scope, boxes, edges };
  describeScope(scope);
}

function open(name) {
  let scope = rootOf(bodies.get(name));
  while (childrenOf(scope).length === 1 && !childrenOf(scope)[0].node) scope = childrenOf(scope)[0];
  draw(scope);
}

function choose(node) {
  const chosen = view.boxes.find((box) => box.child.node === node);
  for (const box of view.boxes) box.element.classList.toggle("chosen", box === chosen);
  for (const { source, box, element } of view.edges) element.classList.toggle("near", source === chosen || box === chosen);
  chosen.element.scrollIntoView({ block: "nearest", inline: "nearest" });
  describeNode(view.scope.body, node);
}

// ---- The side panel

function section(title, rows) {
  const more = rows.length > MOST_LISTED ? [`and ${rows.length - MOST_LISTED} more`] : [];
  return rows.length ? [html("h3", title), ...[...rows.slice(0, MOST_LISTED), ...more].map((row) => html("p", ...[row].flat()))] : [];
}

function nodeLink(body, node) {
  return [link(node.name, () => reveal(body, node)), html("small", node.types?.[0] || node.op)];
}

function timeOf(nodes) {
  const seconds = secondsOf(nodes);
  return seconds ? [`${(seconds * 1e3).toPrecision(3)} ms, ${((100 * seconds) / totalSeconds).toFixed(1)}%`] : [];
}

function describeNode(body, node) {
  const linked = (name) => (body.byName.has(name) ? nodeLink(body, body.byName.get(name)) : name);
  byId("panel").replaceChildren(
    html("h2", node.name), html("p", node.op),
    ...section("Outputs", node.types || []),
    ...section("Calls", (node.calls || []).map((name) => link(name, () => open(name)))),
    ...section("Runs in", [node.place, node.device].filter(Boolean)),
    ...section("Time", timeOf([node])),
    ...section("Attributes", Object.entries(node.attrs || {}).map(([name, value]) => `${name} = ${value}`)),
    ...section("Inputs", (node.inputs || []).map(linked)),
    ...section("Waits for", (node.controls || []).map(linked)),
    ...section("Used by", node.users.map((user) => nodeLink(body, user))),
  );
}

function describeScope(scope) {
  const port = (side) => ([key, { dtype, shape }]) =>
    [`${side} ${key}`, html("small", `${dtype}[${shape ? shape.map((size) => size ?? "?") : "*"}]`)];
  const signatures = Object.entries(model.signatures).flatMap(([name, { inputs, outputs }]) =>
    section(`Signature ${name}`, [...Object.entries(inputs).map(port("input")), ...Object.entries(outputs).map(port("output"))]));
  const tally = (key) => [...Map.groupBy(scope.nodes.filter(key), key)]
    .sort((a, b) => b[1].length - a[1].length).map(([name, nodes]) => [name, html("small", counted(nodes))]);
  byId("panel").replaceChildren(
    html("h2", scope.label), html("p", counted(scope.nodes)),
    ...section("Shapes or clusters are missing", model.note ? [model.note] : []),
    ...signatures,
    ...section("Time", timeOf(scope.nodes)),
    ...section("Runs in", tally((node) => node.place)),
    ...section("Ops", tally((node) => node.op)),
  );
}

function search() {
  const text = byId("search").value.trim().toLowerCase();
  if (!text) return describeScope(view.scope);
  const matches = (node) => node.name.toLowerCase().includes(text) || node.op.toLowerCase().includes(text);
  const found = model.bodies.flatMap((body) => body.nodes.filter(matches).map((node) => [body, node]));
  const rows = found.map(([body, node], index) => (index < MOST_LISTED ? nodeLink(body, node) : ""));
  byId("panel").replaceChildren(html("h2", `${counted(found)} found`), ...section("Matches", rows));
}

document.title = `${model.title} · unflow`;
byId("body").append(...model.bodies.map((body) => new Option(body.name || "The graph", body.name)));
byId("body").onchange = () => open(byId("body").value);
byId("colour").options[1].disabled = !totalSeconds;
byId("colour").value = totalSeconds ? "time" : "cluster";
byId("colour").onchange = () => draw(view.scope);
byId("search").oninput = search;
// A TF2 model's own graph only calls a function, so start where the nodes are.
open(model.bodies.reduce((largest, body) => (body.nodes.length > largest.nodes.length ? body : largest)).name);
if (rootOf(view.scope.body) === view.scope) {
  const bulk = childrenOf(view.scope).find((child) => !child.node && child.nodes.length > 0.9 * view.scope.nodes.length);
  if (bulk) draw(bulk);
}
