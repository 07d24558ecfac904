// Builds the page and handles its controls. Names and labels only ever become text nodes.

const VIDEO_ROW_PX = 62;
const SEGMENT_ROWS = 200; // in the table at once, around the selected one
const NUDGE_SECONDS = 0.1;

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);
const review = new Review(report);
const labelsInUse = report.videos.flatMap((video) => [...video.segments, ...video.truth].map(([label]) => label));
const classes = [...new Set([...Object.keys(report.thresholds), ...labelsInUse])].sort();
const colours = new Map(classes.map((label, index) => [label, PALETTE[index % PALETTE.length]]));
const timeline = new Timeline(byId("timeline"), (label) => colours.get(label));
const player = byId("player");
const state = { video: null, selected: null, order: [], stopAt: null, time: 0 };

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const isChosenClass = (label) => !byId("class").value || label === byId("class").value;
const visibleSegments = (video) => review.listed(video).filter((segment) => isChosenClass(segment.label)).sort(byStart);
const thumbnailsOf = (video) => `data:image/jpeg;base64,${video.thumbnails}`;

// Returns the method's uncertainty, or else how near the listed segments' scores are to a half.
function uncertaintyOf(video) {
  const scores = review.listed(video).map((segment) => segment.score);
  const mean = scores.reduce((total, score) => total + 1 - Math.abs(2 * score - 1), 0) / scores.length;
  return video.uncertainty ?? (mean || 0);
}

// --- The list of videos: only the rows in view exist.

function sortVideos() {
  const query = byId("search").value.normalize().toLowerCase();
  const measure = {
    name: () => 0,
    uncertainty: uncertaintyOf,
    count: (video) => visibleSegments(video).length,
    score: (video) => video.segments.reduce((best, [label, , , score]) => (isChosenClass(label) ? Math.max(best, score) : best), 0),
  }[byId("order").value];
  state.order = report.videos
    .filter((video) => video.name.normalize().toLowerCase().includes(query))
    .filter((video) => !byId("class").value || visibleSegments(video).length || video.truth.some(([label]) => isChosenClass(label)))
    .map((video) => [video, measure(video)])
    .sort((a, b) => b[1] - a[1])
    .map(([video]) => video);
  drawList();
}

function drawList() {
  const first = Math.floor(byId("list").scrollTop / VIDEO_ROW_PX);
  const rows = state.order.slice(first, first + Math.ceil(innerHeight / VIDEO_ROW_PX) + 1).map((video, index) => {
    const poster = element("div", { className: "poster", hidden: !video.thumbnails });
    if (video.thumbnails) poster.style.backgroundImage = `url(${thumbnailsOf(video)})`;
    const row = element(
      "div",
      { className: `video${video === state.video ? " current" : ""}`, title: video.name, onclick: () => openVideo(video) },
      poster,
      element("div", {}, element("div", {}, video.name),
        element("small", {}, `${video.watched ? "✓ " : ""}${visibleSegments(video).length} found · ${clock(video.duration, 0)}`),
        element("small", {}, `uncertainty ${uncertaintyOf(video).toFixed(2)}`)),
    );
    row.style.top = `${(first + index) * VIDEO_ROW_PX}px`;
    return row;
  });
  byId("list-rows").style.height = `${state.order.length * VIDEO_ROW_PX}px`;
  byId("list-rows").replaceChildren(...rows);
}

function openVideo(video) {
  Object.assign(state, { video, selected: null, stopAt: null, time: 0 });
  timeline.show(video);
  if (video.thumbnails) {
    const image = element("img", { src: thumbnailsOf(video) });
    image.onload = () => {
      if (state.video === video) timeline.thumbnails = image;
      drawTimeline();
    };
  }
  notice(video.source ? "" : "There is no video file for these features.");
  if (video.source) player.src = video.source;
  else player.removeAttribute("src");
  byId("name").textContent = video.name;
  const tags = video.tags && `tagged ${video.tags.join(", ") || "as empty"}`;
  byId("about").textContent = [clock(video.duration), video.plateaus.length && "trained on", tags].filter(Boolean).join(" · ");
  byId("matrix-box").hidden = !video.similarity;
  drawAll();
}

function stepVideo(by) {
  const index = state.order.indexOf(state.video) + by;
  if (!state.order[index]) return;
  byId("list").scrollTop = (index - 3) * VIDEO_ROW_PX;
  openVideo(state.order[index]);
}

function notice(text) {
  Object.assign(byId("notice"), { textContent: text, hidden: !text });
}

// --- One video

function drawTimeline() {
  if (!state.video || byId("videos").hidden) return;
  timeline.draw(visibleSegments(state.video), isChosenClass, state.selected);
  drawPlayhead();
}

function drawPlayhead() {
  timeline.drawPlayhead(state.time);
  if (state.video.similarity) drawSimilarity(byId("matrix"), state.video, state.time);
}

function drawSegments() {
  const segments = visibleSegments(state.video);
  const first = Math.max(Math.min(segments.indexOf(state.selected) - SEGMENT_ROWS / 2, segments.length - SEGMENT_ROWS), 0);
  const rows = segments.slice(first, first + SEGMENT_ROWS).map((segment) => {
    const cells = [
      { accepted: "✓", rejected: "✗" }[segment.verdict] ?? "",
      segment.label,
      report.task.instants ? clock(segment.start) : `${clock(segment.start)} – ${clock(segment.end)}`,
      segment.score.toFixed(2),
    ];
    const className = `segment ${segment.verdict ?? ""}${segment === state.selected ? " current" : ""}`;
    const row = element("div", { className, onclick: () => select(segment) }, ...cells.map((text) => element("span", {}, text)));
    row.style.borderLeftColor = colours.get(segment.label);
    return row;
  });
  const more = segments.length > rows.length ? `${rows.length} of ${segments.length}; the arrow keys go on` : "";
  byId("segments").replaceChildren(...rows, element("small", {}, segments.length ? more : "Nothing found at this threshold."));
  byId("segments").querySelector(".current")?.scrollIntoView({ block: "nearest" });
  for (const id of ["accept", "reject", "undo", "relabel"]) byId(id).disabled = !state.selected;
  byId("watched").setAttribute("aria-pressed", Boolean(state.video.watched));
  if (state.selected) byId("relabel").value = state.selected.label;
}

function drawAll() {
  const reviewed = report.videos.filter((video) => review.isReviewed(video));
  const undecidedCount = reviewed.reduce((total, video) => total + review.undecided(video).length, 0);
  byId("progress").textContent = [
    `${reviewed.length} of ${counted(report.videos.length, "video")} reviewed`,
    reviewed.length && `${reviewed.filter((video) => video.watched).length} marked as watched`,
    undecidedCount && `${undecidedCount} undecided`,
    !review.isStored && "not saved in this browser",
  ].filter(Boolean).join(" · ");
  byId("download").disabled = !reviewed.some((video) => review.rowsOf(video).length);
  byId("threshold-value").textContent = review.threshold?.toFixed(2) ?? "by class";
  byId("threshold-reset").disabled = review.threshold === null;
  drawList();
  if (state.video) drawSegments();
  drawTimeline();
}

function seek(time) {
  state.time = Math.min(Math.max(time, 0), state.video.duration);
  if (state.video.source) player.currentTime = state.time;
  drawPlayhead();
}

function play({ start, end }) {
  const margin = start === end ? 1 : 0;
  seek(start - margin);
  state.stopAt = end + margin;
  if (state.video.source) player.play().catch(() => {}); // a later seek may overtake it
}

function follow() {
  if (!state.video?.source || player.readyState === 0) return;
  state.time = player.currentTime;
  if (state.stopAt !== null && state.time >= state.stopAt && !player.seeking) {
    state.stopAt = null;
    player.pause();
  }
  drawPlayhead();
}

function select(segment) {
  state.selected = segment;
  timeline.reveal(segment);
  drawAll();
  play(segment);
}

function stepSegment(by) {
  const segments = visibleSegments(state.video);
  const next = segments[state.selected ? segments.indexOf(state.selected) + by : 0];
  if (next) select(next);
}

function edit(change) {
  change();
  review.save(state.video);
  drawAll();
}

function giveVerdict(verdict) {
  if (!state.selected) return;
  edit(() => (state.selected.verdict = verdict));
  stepSegment(1);
}

// Returns a segment's times with one edge moved by so many seconds or, with no `edge`, both.
// It keeps some length, and stays inside the video.
function moved({ start, end }, by, edge) {
  if (edge && !report.task.instants) {
    return edge === "start" ? { start: Math.min(start + by, end - NUDGE_SECONDS) } : { end: Math.max(end + by, start + NUDGE_SECONDS) };
  }
  by = Math.min(Math.max(by, -start), state.video.duration - end);
  return { start: start + by, end: end + by };
}

function move(by, edge) {
  const segment = state.selected;
  if (segment) edit(() => review.change(state.video, segment, moved(segment, by, edge)));
}

const actions = {
  accept: () => giveVerdict("accepted"),
  reject: () => giveVerdict("rejected"),
  undo: () => state.selected && edit(() => {
    review.reset(state.video, state.selected);
    if (!visibleSegments(state.video).includes(state.selected)) state.selected = null;
  }),
  add: () => edit(() => {
    const label = byId("class").value || state.selected?.label || classes[0];
    const length = report.task.instants ? 0 : Math.min(2, state.video.duration);
    const start = Math.min(state.time, state.video.duration - length);
    state.selected = review.add(state.video, label, start, start + length);
  }),
  watched: () => edit(() => review.toggleWatched(state.video)),
  finish: () => {
    edit(() => {
      for (const segment of visibleSegments(state.video)) segment.verdict ??= "accepted";
    });
    stepVideo(1);
  },
};

function zoom(factor, around) {
  timeline.zoom(factor, around);
  drawTimeline();
}

const keys = {
  a: actions.accept,
  r: actions.reject,
  u: actions.undo,
  n: actions.add,
  w: actions.watched,
  enter: actions.finish,
  arrowdown: () => stepSegment(1),
  arrowup: () => stepSegment(-1),
  arrowleft: (event) => move(-NUDGE_SECONDS, event.shiftKey ? "end" : null),
  arrowright: (event) => move(NUDGE_SECONDS, event.shiftKey ? "end" : null),
  i: () => move(state.time - state.selected?.start, "start"),
  o: () => move(state.time - state.selected?.end, "end"),
  j: () => stepVideo(1),
  k: () => stepVideo(-1),
  " ": () => (player.paused ? player.play().catch(() => {}) : player.pause()),
  "+": () => zoom(0.5, state.time),
  "=": () => zoom(0.5, state.time),
  "-": () => zoom(2, state.time),
  0: () => zoom(1e9, state.time),
};

function onKey(event) {
  const key = event.key.toLowerCase();
  // A control that has the focus keeps the keys that it needs.
  const isForControl = event.target.matches("input[type=search], select")
    || (event.target.matches("input") && key.startsWith("arrow"))
    || (event.target.matches("button") && [" ", "enter"].includes(key));
  if (isForControl || event.ctrlKey || event.metaKey || event.altKey || !state.video || byId("videos").hidden) return;
  if (Object.hasOwn(keys, key)) {
    event.preventDefault();
    event.stopPropagation();
    keys[key](event);
  }
}

function onPress(press) {
  if (!state.video) return;
  const { canvas } = timeline;
  const hit = timeline.hit(press.offsetX, press.offsetY);
  const [before, from, length] = [{ ...hit?.segment }, timeline.from, timeline.to - timeline.from];
  let dragged = false;
  canvas.setPointerCapture(press.pointerId);
  canvas.onpointermove = (event) => {
    const by = timeline.time(event.clientX) - timeline.time(press.clientX);
    dragged ||= Math.abs(event.clientX - press.clientX) > 3;
    if (!dragged) return;
    if (hit?.movable) {
      state.selected = hit.segment;
      review.change(state.video, hit.segment, moved(before, by, hit.edge));
    } else timeline.view(from - by, length);
    drawTimeline();
  };
  canvas.onpointerup = canvas.onpointercancel = () => {
    Object.assign(canvas, { onpointermove: onHover, onpointerup: null, onpointercancel: null });
    if (dragged) edit(() => {});
    else if (hit?.movable) select(hit.segment);
    else if (hit) play(hit.segment);
    else {
      state.stopAt = null;
      seek(timeline.time(press.offsetX));
    }
  };
}

function onHover(event) {
  const hit = state.video && timeline.hit(event.offsetX, event.offsetY);
  timeline.canvas.style.cursor = hit?.edge && hit.movable ? "ew-resize" : hit ? "pointer" : "default";
  timeline.canvas.title = hit ? `${hit.segment.label} ${clock(hit.segment.start)} – ${clock(hit.segment.end)}` : "";
}

// --- Scores and training

function drawScores() {
  byId("summary").textContent = report.summary || (report.notes.length ? "" : "These videos have no truth to be scored against.");
  byId("notes").replaceChildren(...report.notes.map((note) => element("li", {}, note)));
  byId("problems").textContent = Object.entries(report.problems).map((pair) => pair.join(": ")).join("\n");
  const precisions = new Map(Object.entries(report.ap_by_class));
  const ious = Object.keys([...precisions.values()][0] ?? {});
  const counts = new Map(classes.map((label) => [label, 0]));
  for (const segment of report.videos.flatMap((video) => review.listed(video))) counts.set(segment.label, counts.get(segment.label) + 1);
  byId("classes").replaceChildren(...tableRows([
    ["Class", "Threshold", "On this page", ...ious.map((iou) => `AP at ${iou}`)],
    ...classes.map((label) => [
      label,
      review.thresholds.get(label)?.toFixed(2) ?? "",
      counts.get(label),
      ...ious.map((iou) => precisions.get(label)?.[iou].toFixed(1) ?? ""),
    ]),
  ]));
  const curves = Object.entries(report.losses).filter(([name]) => name !== "iteration");
  byId("losses").replaceChildren(...curves.map(([name, values]) => {
    const canvas = element("canvas", { width: 560, height: 220 });
    const context = Object.assign(canvas.getContext("2d"), { strokeStyle: PALETTE[0], lineWidth: 3 });
    const [low, high] = [Math.min(...values), Math.max(...values)];
    values.forEach((value, n) => context.lineTo((560 * n) / (values.length - 1), 212 - (204 * (value - low)) / (high - low || 1)));
    context.stroke();
    return element("figure", {}, canvas, element("figcaption", {}, `${name}: ${values[0]} to ${values.at(-1)}`));
  }));
}

function showTab(isScores) {
  for (const [id, isOpen] of [["scores", isScores], ["videos", !isScores]]) {
    byId(id).hidden = !isOpen;
    byId(`show-${id}`).setAttribute("aria-pressed", isOpen);
  }
  if (isScores) drawScores();
  else drawAll();
}

function setThreshold(value) {
  review.threshold = value;
  if (state.video && !visibleSegments(state.video).includes(state.selected)) state.selected = null;
  sortVideos();
  showTab(byId("videos").hidden);
}

function download() {
  const leftOut = report.videos.filter((video) => review.isReviewed(video) && !review.rowsOf(video).length);
  const warning = `The file leaves out ${counted(leftOut.length, "video")}, such as ${leftOut[0]?.name}. `
    + `A video needs the mark "Watched", and a verdict on every ${report.task.noun}. Download it anyway?`;
  if (leftOut.length && !confirm(warning)) return;
  const href = URL.createObjectURL(new Blob([review.csv()], { type: "text/csv" }));
  element("a", { href, download: `${report.run}-reviewed.csv` }).click();
}

// --- Wiring

document.title = byId("title").textContent = report.run === report.method ? report.run : `${report.run} (${report.method})`;
for (const id of ["class", "relabel"]) byId(id).append(...classes.map((label) => new Option(label, label)));
for (const [id, action] of Object.entries(actions)) byId(id).onclick = () => state.video && action();
byId("relabel").onchange = () => edit(() => review.change(state.video, state.selected, { label: byId("relabel").value }));
byId("threshold").oninput = () => setThreshold(byId("threshold").valueAsNumber);
byId("threshold-reset").onclick = () => setThreshold(null);
byId("class").onchange = () => setThreshold(review.threshold);
byId("search").oninput = byId("order").onchange = () => {
  byId("list").scrollTop = 0;
  sortVideos();
};
byId("list").onscroll = drawList;
byId("download").onclick = download;
byId("show-videos").onclick = () => showTab(false);
byId("show-scores").onclick = () => showTab(true);
Object.assign(timeline.canvas, { onpointerdown: onPress, onpointermove: onHover });
timeline.canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  if (state.video) zoom(1.002 ** event.deltaY, timeline.time(event.offsetX));
}, { passive: false });
player.ontimeupdate = follow;
player.onplay = function frame() {
  follow();
  if (!player.paused) requestAnimationFrame(frame);
};
player.onerror = () => notice("This video has moved, or the browser cannot play it. `pipeline report` makes a preview.");
addEventListener("keydown", onKey, true);
addEventListener("resize", drawAll);
addEventListener("storage", (event) => {
  const video = report.videos.find((candidate) => review.keyOf(candidate) === event.key);
  if (video) review.load(video);
  if (video === state.video) state.selected = null;
  drawAll();
});
// After the mouse has used a control, the keys are the reviewer's again.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
addEventListener("change", (event) => event.target.matches("select") && event.target.blur());

byId("events").hidden = !report.events;
if (report.events) drawEvents(report.events, (label) => colours.get(label));
byId("caution").hidden = !report.are_candidates;
if (report.are_candidates) byId("order").value = "score";
sortVideos();
if (report.videos.length) openVideo(state.order[0]);
else {
  notice(report.are_candidates ? "No video could be searched." : "Every video was trained on. For others: pipeline report --videos DIR");
  drawAll();
}
