// Small helpers that all the other scripts use. Names and labels only ever become text nodes.

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const byStart = (a, b) => a.start - b.start;
const counted = (count, noun, plural = noun.replace(/y$/, "ie") + "s") => `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
const searchable = (text) => text.normalize().toLowerCase();
const randomId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

// Returns a node with these attributes and children. Those that are null or false are left out,
// and an attribute that is a function handles that event.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value !== null && value !== undefined && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

const element = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svgElement = (tag, attributes, ...children) => filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const swatch = (colour) => element("span", { class: "swatch", style: `background: ${colour}` });

// Changes an element's text only if it differs, so that a screen reader does not repeat it.
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

// Writes a time such as 1:02.5, with this many digits of a second.
function clock(seconds, digits = 1) {
  const scale = 10 ** digits;
  const total = Math.round(seconds * scale) / scale;
  const [hours, minutes] = [Math.floor(total / 3600), Math.floor(total / 60) % 60];
  const rest = (total % 60).toFixed(digits).padStart(digits ? 3 + digits : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

const timesText = ({ start, end }) => (start === end ? clock(start) : `${clock(start)} – ${clock(end)}`);
const dateText = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

// Returns the parts of a stretch that none of the others covers. Each has a start and an end.
function uncovered({ start, end }, others) {
  const parts = [];
  for (const other of others.toSorted(byStart)) {
    if (other.start >= end) break;
    if (other.start === other.end) continue;
    if (other.start > start) parts.push({ start, end: other.start });
    start = Math.max(start, other.end);
  }
  return start < end ? [...parts, { start, end }] : parts;
}
