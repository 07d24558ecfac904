// A run's scores and training: its events, their counts and errors, its classes and its losses.

const MOST_NAMED_GROUPS = 5;
const ERROR_KINDS = [
  ["right", "Right", "#7fc3a0", "found a true event"],
  ["wrong_class", "Wrong class", "#c43c4a", "lies on an event of another class"],
  ["wrong_bounds", "Wrong bounds", "#e8a317", "lies on an event of its class, but fits it too badly"],
  ["double", "Doubles", "#7d55c7", "lies on an event that has a better segment"],
  ["background", "Background", "#14899c", "lies on no event"],
  ["missed", "Missed", "#5d6778", "is a true event with no right segment"],
];

class ScoresView {
  constructor({ review }) {
    this.review = review;
  }

  enter() {
    this.drawn = null;
  }

  draw() {
    const { review } = this;
    const { report } = review;
    if (report === this.drawn) return;
    this.drawn = report;
    const problems = Object.entries(report.problems);
    byId("scores").replaceChildren(...[
      card(
        "overview",
        "Scores",
        !report.summary && !report.events && !report.notes.length && whyUnscored(report),
        report.summary && element("pre", { id: "summary" }, report.summary),
        report.notes.length > 0 && element("ul", { id: "notes", class: "note" }, ...report.notes.map((note) => element("li", {}, note))),
      ),
      ...(report.events ? eventCards(report.events, (label) => review.colourOf(review.present(label))) : []),
      review.classes.length && card("classes", "Classes", "", classTable(review)),
      lossCard(report.losses),
      problems.length && card("problems", "Videos with problems", "", element("ul", {}, ...problems.map((pair) => element("li", {}, pair.join(": "))))),
    ].filter(Boolean));
  }
}

function whyUnscored({ videos }) {
  if (!videos.some((video) => video.truth.length || video.labels?.length || video.tags)) return "These videos have no truth to be scored against.";
  return "The truth is shown with each video, but this page holds no scores. “pipeline evaluate” scores results against it.";
}

function classTable(review) {
  const byPresentName = (values) => new Map(Object.entries(values).map(([label, value]) => [review.present(label), value]));
  const [thresholds, precisions] = [review.report.thresholds, review.report.ap_by_class].map(byPresentName);
  const ious = Object.keys([...precisions.values()][0] ?? {});
  const counts = new Map();
  for (const video of review.videos.values()) {
    for (const segment of review.segmentsOf(video)) {
      if (segment.origin === "model" && review.isListed(segment)) counts.set(segment.label, (counts.get(segment.label) ?? 0) + 1);
    }
  }
  return table([
    ["Class", "Threshold", "On this page", ...ious.map((iou) => `AP at ${iou}`)],
    ...review.classes.map((label) => [label, thresholds.get(label)?.toFixed(2), counts.get(label) ?? 0, ...ious.map((iou) => precisions.get(label)?.[iou].toFixed(1))]),
  ]);
}

function lossCard({ iteration: iterations, ...losses }) {
  const plots = Object.entries(losses).map(([name, values]) => {
    const points = values.map((value, index) => [iterations?.[index] ?? index, value]).filter(([, value]) => Number.isFinite(value));
    if (!points.length) return null;
    const [steps, finite] = [0, 1].map((column) => points.map((point) => point[column]));
    const xAxis = { title: "Iteration", ticks: axisTicks(0, steps.at(-1), { isWhole: true }) };
    const yAxis = { title: "Value", ticks: axisTicks(Math.min(...finite), Math.max(...finite)) };
    const legend = [[PALETTE[0], `from ${finite[0]} to ${finite.at(-1)}`]];
    return plot({ title: name, xAxis, yAxis, legend, width: 250, height: 120 }, (x, y) => [plotLine(points.map(([step, value]) => [x(step), y(value)]), PALETTE[0])]);
  });
  return plots.length && card("losses", "Training", "", element("div", { class: "plots" }, ...plots));
}

function eventCards(events, colourOf) {
  const hasTotal = events.classes.length > 1;
  const style = { class: hasTotal ? "scrolling with-total" : "scrolling" };
  const errors = [...events.classes.map(({ label, figures }) => errorRow(label, figures)), ...(hasTotal ? [errorRow("All classes", events.overall)] : [])];
  return [
    card(
      "events",
      "Events",
      "These are of the short list as the run saved it; neither the slider nor a review changes them. "
        + "Precision is the share of the listed events that are right, and recall that of the true events that are found. "
        + "Errors cancel in the bias, but not in the mean error, which is over the groups in which the class is true or listed. "
        + "A video without a group is a group of its own.",
      ...events.tables.flatMap(([title, rows]) => [element("h3", {}, title), table(rows, style)]),
    ),
    card(
      "count-plots",
      "Listed against true counts",
      "A point is a group, and a larger one several. Above the diagonal, too many events are listed. Point at one for its name.",
      element("div", { class: "plots" }, ...events.classes.map(({ label, counts, figures }) => countPlot(label, counts, figures.groups, colourOf(label)))),
    ),
    card(
      "errors",
      "Errors",
      "",
      legendOf(ERROR_KINDS.map(([, name, colour, meaning]) => [colour, `${name}: ${meaning}`])),
      table([["Class", "Shares", ...ERROR_KINDS.map(([, name]) => name)], ...errors], style),
    ),
  ];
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

function countPlot(label, counts, groupCount, colour) {
  const points = countPoints(counts, groupCount);
  const ticks = axisTicks(0, points.reduce((most, point) => Math.max(most, point.trueCount, point.listedCount), 1), { isWhole: true });
  const axes = { xAxis: { title: "True events", ticks }, yAxis: { title: "Listed events", ticks } };
  const legend = [[colour, "groups"], ["var(--muted)", "the right count"]];
  return plot({ title: label, ...axes, legend, width: 170, height: 170 }, (x, y) => [
    svgElement("line", { class: "diagonal", x1: x(0), y1: y(0), x2: x(ticks.at(-1)), y2: y(ticks.at(-1)) }),
    ...points.map(({ trueCount, listedCount, size, groups }) => {
      const names = groups.length && groups.length <= MOST_NAMED_GROUPS ? groups.join(", ") : counted(size, "group");
      const attributes = { cx: x(trueCount), cy: y(listedCount), r: Math.min(3 + Math.log2(size), 8), fill: colour, "fill-opacity": 0.7 };
      return svgElement("circle", attributes, svgElement("title", {}, `${names}: ${trueCount} true, ${listedCount} listed`));
    }),
  ]);
}

function errorRow(label, figures) {
  const counts = { right: figures.right, ...figures.errors };
  const parts = ERROR_KINDS.filter(([kind]) => counts[kind]).map(([kind, name, colour]) => (
    element("span", { title: `${name}: ${counts[kind]}`, style: `background: ${colour}; flex-grow: ${counts[kind]}` })
  ));
  return [label, element("div", { class: "bar" }, ...parts), ...ERROR_KINDS.map(([kind]) => counts[kind].toLocaleString("en"))];
}
