// Draws the scores of the short list's events: their tables, their counts, and their errors.

const PLOT = { side: 150, left: 52, top: 10, right: 16, bottom: 36 }; // in pixels
const MOST_NAMED_GROUPS = 5;
const ERROR_KINDS = [
  ["right", "Right", "#b9dcc9", "found a true event"],
  ["wrong_class", "Wrong class", "#c43c4a", "lies on an event of another class"],
  ["wrong_bounds", "Wrong bounds", "#e8a317", "lies on an event of its class, but fits it too badly"],
  ["double", "Doubles", "#7d55c7", "lies on an event that has a better segment"],
  ["background", "Background", "#14899c", "lies on no event"],
  ["missed", "Missed", "#5d6778", "is a true event with no right segment"],
];

function svgElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Returns the rows of a table whose first row names its columns. A cell is text or a node.
function tableRows([header, ...rows]) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  return [row("th", header), ...rows.map(([name, ...cells]) => row("td", [element("span", {}, name), ...cells]))];
}

function scrollingTable(rows) {
  return element("div", { className: "scrolling" }, element("table", {}, ...tableRows(rows)));
}

// Returns the points of a plot: each pair of counts, with the groups that have it.
function countPoints(counts, groupCount) {
  const points = new Map();
  for (const [group, trueCount, listedCount] of counts) {
    const key = `${trueCount} ${listedCount}`;
    if (!points.has(key)) points.set(key, { trueCount, listedCount, size: 0, groups: [] });
    points.get(key).size += 1;
    points.get(key).groups.push(group);
  }
  const empty = { trueCount: 0, listedCount: 0, size: groupCount - counts.length, groups: [] };
  return [...points.values(), empty].filter((point) => point.size).sort((a, b) => b.size - a.size);
}

// Returns the end of an axis that reaches a count: a round number whose half is whole.
function axisEnd(count) {
  const unit = 10 ** Math.max(Math.floor(Math.log10(count)), 0);
  return [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].map((step) => Math.round(step * unit)).find((end) => end >= count && end % 2 === 0);
}

function countPlot(label, counts, groupCount, colour) {
  const { side, left, top, right, bottom } = PLOT;
  const points = countPoints(counts, groupCount);
  const end = axisEnd(points.reduce((most, point) => Math.max(most, point.trueCount, point.listedCount), 1));
  const [x, y] = [(count) => left + (side * count) / end, (count) => top + side - (side * count) / end];
  const ticks = [0, end / 2, end].flatMap((count) => [
    svgElement("text", { x: x(count), y: y(0) + 18, "text-anchor": "middle" }, count),
    svgElement("text", { x: left - 9, y: y(count) + 4, "text-anchor": "end" }, count),
  ]);
  const dots = points.map(({ trueCount, listedCount, size, groups }) => {
    const names = groups.length && groups.length <= MOST_NAMED_GROUPS ? groups.join(", ") : counted(size, "group");
    const attributes = { cx: x(trueCount), cy: y(listedCount), r: Math.min(3 + Math.log2(size), 8), fill: colour };
    return svgElement("circle", attributes, svgElement("title", {}, `${names}: ${trueCount} true, ${listedCount} listed`));
  });
  const plot = svgElement(
    "svg",
    { width: left + side + right, height: top + side + bottom, role: "img", "aria-label": `Listed against true counts of ${label}` },
    svgElement("rect", { x: left, y: top, width: side, height: side }),
    svgElement("line", { x1: x(0), y1: y(0), x2: x(end), y2: y(end) }),
    ...ticks,
    svgElement("text", { x: x(end / 2), y: y(0) + 32, "text-anchor": "middle" }, "true"),
    svgElement("text", { transform: `translate(10 ${y(end / 2)}) rotate(-90)`, "text-anchor": "middle" }, "listed"),
    ...dots,
  );
  return element("figure", {}, element("figcaption", {}, label), plot);
}

function colouredSpan(className, colour) {
  const span = element("span", { className });
  span.style.background = colour;
  return span;
}

function errorRow(label, figures) {
  const counts = { right: figures.right, ...figures.errors };
  const parts = ERROR_KINDS.filter(([kind]) => counts[kind]).map(([kind, name, colour]) => {
    const part = Object.assign(colouredSpan("", colour), { title: `${name}: ${counts[kind]}` });
    part.style.flexGrow = counts[kind];
    return part;
  });
  return [label, element("div", { className: "bar" }, ...parts), ...ERROR_KINDS.map(([kind]) => counts[kind].toLocaleString("en"))];
}

function drawEvents(events, colourOf) {
  byId("event-tables").replaceChildren(...events.tables.flatMap(([title, rows]) => [element("h3", {}, title), scrollingTable(rows)]));
  byId("count-plots").replaceChildren(
    ...events.classes.map(({ label, counts, figures }) => countPlot(label, counts, figures.groups, colourOf(label) ?? PALETTE[0])),
  );
  byId("error-legend").replaceChildren(
    ...ERROR_KINDS.map(([, name, colour, meaning]) => element("li", {}, colouredSpan("swatch", colour), element("b", {}, name), `: ${meaning}`)),
  );
  const rows = events.classes.map(({ label, figures }) => errorRow(label, figures));
  if (rows.length > 1) rows.push(errorRow("All classes", events.overall));
  byId("error-table").replaceChildren(scrollingTable([["Class", "Shares", ...ERROR_KINDS.map(([, name]) => name)], ...rows]));
  byId("events").classList.toggle("with-total", events.classes.length > 1);
}
