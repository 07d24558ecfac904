// Draws plots with axes and a legend, and tables.

const PLOT_MARGIN_PX = { left: 54, top: 12, right: 18, bottom: 42 };

// Returns round values from at most `low` to at least `high`, about five of them.
function axisTicks(low, high, { isWhole = false } = {}) {
  const least = Math.max((high - low || Math.abs(high) || 1) / 5, isWhole ? 1 : 0);
  const unit = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * unit).find((size) => size >= least);
  const first = Math.floor(low / step);
  const count = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return Array.from({ length: count }, (_, index) => Number(((first + index) * step).toPrecision(10)));
}

// Returns a figure. Each axis is {title, ticks}, `legend` is [[colour, text]], and `insetPx` keeps the marks off the sides.
// `marksOf(x, y)` returns what is drawn in it, given the functions from values to pixels.
function plot({ title, xAxis, yAxis, legend, width = 300, height = 150, insetPx = 0 }, marksOf) {
  const { left, top, right, bottom } = PLOT_MARGIN_PX;
  const share = ({ ticks }, value) => (value - ticks[0]) / (ticks.at(-1) - ticks[0]);
  const [x, y] = [(value) => left + insetPx + (width - 2 * insetPx) * share(xAxis, value), (value) => top + height * (1 - share(yAxis, value))];
  const tickText = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 4 });
  const drawing = svgElement(
    "svg",
    { width: left + width + right, height: top + height + bottom, role: "img", "aria-label": `${title}: ${yAxis.title} against ${xAxis.title}` },
    svgElement("rect", { class: "frame", x: left, y: top, width, height }),
    ...yAxis.ticks.flatMap((tick) => [
      svgElement("line", { class: "grid", x1: left, x2: left + width, y1: y(tick), y2: y(tick) }),
      svgElement("text", { class: "tick", x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, tickText(tick)),
    ]),
    ...xAxis.ticks.map((tick) => svgElement("text", { class: "tick", x: x(tick), y: top + height + 17, "text-anchor": "middle" }, tickText(tick))),
    svgElement("path", { class: "axis", d: `M${left} ${top}v${height}h${width}` }),
    svgElement("text", { class: "axis-title", x: left + width / 2, y: top + height + 36, "text-anchor": "middle" }, xAxis.title),
    svgElement("text", { class: "axis-title", transform: `translate(12 ${top + height / 2}) rotate(-90)`, "text-anchor": "middle" }, yAxis.title),
    ...marksOf(x, y),
  );
  return element("figure", { class: "plot", style: `width: ${left + width + right}px` }, element("figcaption", {}, title), drawing, legendOf(legend));
}

function legendOf(entries) {
  return element("ul", { class: "legend" }, ...entries.map(([colour, text]) => element("li", {}, swatch(colour), text)));
}

const plotLine = (points, colour) => svgElement("polyline", { class: "line", stroke: colour, points: points.join(" ") });

// Returns a table whose first row names its columns. A cell is text or a node.
function table([header, ...rows], attributes = {}) {
  const head = element("tr", {}, ...header.map((cell) => element("th", { scope: "col" }, cell)));
  const body = rows.map(([name, ...cells]) => element("tr", {}, ...[element("span", {}, name), ...cells].map((cell) => element("td", {}, cell))));
  return element("div", { class: "scrolling", ...attributes }, element("table", {}, head, ...body));
}

// Returns a titled part of a page of figures.
function card(id, title, explanation, ...children) {
  return element("section", { id, class: "card" }, element("h2", {}, title), explanation && element("p", { class: "muted" }, explanation), ...children);
}
