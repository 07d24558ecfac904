// Whether the review is helping: each round's scores on the hold-out, and its sampled precision.

const ROUNDS_MS = 400; // the rounds are asked for at most this often

// The server's list of rounds, kept up to date with the decisions.
class Rounds {
  answer = null;
  #state = "";
  #isAsking = false;
  #areShown = false;

  constructor(store, onChange) {
    Object.assign(this, { store, onChange });
  }

  // The round whose candidates are on the page.
  get current() { return this.answer?.rounds.findLast((round) => round.is_current) ?? null; }

  // Scoring takes the server a while, so the rounds follow each decision only while `areShown`.
  async refresh(areShown) {
    this.#areShown = areShown;
    const { revision, generation, job } = this.store.changes;
    if (!areShown && this.store.decisionCount < DECISIONS_WORTH_RETRAINING) return; // nor does the nudge need them
    const state = JSON.stringify([areShown && revision, generation, Boolean(job), this.store.status.state === "failed"]);
    if (state === this.#state || this.#isAsking) return;
    [this.#state, this.#isAsking] = [state, true];
    this.answer = await askServer("/api/rounds").catch(() => this.answer);
    this.onChange();
    setTimeout(() => {
      this.#isAsking = false;
      this.refresh(this.#areShown);
    }, ROUNDS_MS);
  }
}

class ProgressView {
  constructor(app) {
    this.app = app;
  }

  enter() {
    this.drawn = null;
    byId("progress").replaceChildren(element("p", { class: "placeholder" }, "Waiting for the server to score the rounds…"));
  }

  draw() {
    const { answer } = this.app.rounds;
    if (!answer || answer === this.drawn) return;
    this.drawn = answer;
    const { rounds, held_out: heldOut, note } = answer;
    const [scored, sampled] = [rounds.filter(({ scores }) => scores), rounds.filter(({ sample }) => sample?.checked)];
    const missing = (text) => element("p", { class: "placeholder" }, text);
    const holdOut = card(
      "hold-out",
      "On the hold-out",
      "The same videos score every round, and are never trained on.",
      scored.length ? roundPlot("Events found", rounds, [
        ["F1, with its 95% interval", ({ scores }) => scores && [scores.f1, ...(scores.f1_interval ?? [])]],
        ["Precision", ({ scores }) => scores && [scores.precision]],
        ["Recall", ({ scores }) => scores && [scores.recall]],
      ]) : missing(note || "There are no scores yet. They appear after the next training."),
      scored.length > 0 && note && element("p", { class: "muted" }, note),
      heldOut.length > 0 && element("details", {}, element("summary", {}, `${counted(heldOut.length, "video")} held out`), element("p", {}, heldOut.join(", "))),
    );
    const sample = card(
      "sampled",
      "In the short list",
      "The share of the listed events that are right, from the random check.",
      sampled.length
        ? roundPlot("Sampled precision", rounds, [["Precision, with its 95% interval", ({ sample }) => sample?.checked && [sample.precision, sample.low, sample.high]]])
        : missing("Nothing has been sampled yet. About 30 answers in the queue's random check give a useful interval."),
    );
    const list = rounds.length ? roundTable(rounds) : missing("There are no rounds yet. Mark a few examples of each class, and then train.");
    byId("progress").replaceChildren(element("div", { class: "cards" }, holdOut, sample), card("rounds", "Rounds", "Scores are in percent, with their 95% intervals.", list));
  }
}

// Each series is its name and a function from a round to [value, low, high], or to nothing.
function roundPlot(title, rounds, series) {
  const xAxis = { title: "Round", ticks: axisTicks(rounds[0].number, rounds.at(-1).number, { isWhole: true }) };
  const legend = series.map(([name], index) => [PALETTE[index], name]);
  return plot({ title, xAxis, yAxis: { title: "Percent", ticks: [0, 25, 50, 75, 100] }, legend, width: 420, height: 190, insetPx: 20 }, (x, y) => series.flatMap(([name, valuesOf], index) => {
    const points = rounds.map((round) => [round.number, valuesOf(round)]).filter(([, values]) => Number.isFinite(values?.[0]));
    const colour = PALETTE[index];
    return [
      plotLine(points.map(([number, [value]]) => [x(number), y(value)]), colour),
      ...points.flatMap(([number, [value, low, high]]) => [
        low !== undefined && svgElement("path", { class: "whisker", stroke: colour, d: `M${x(number) - 4} ${y(low)}h8m-4 0V${y(high)}m-4 0h8` }),
        svgElement("circle", { cx: x(number), cy: y(value), r: 4, fill: colour }, svgElement("title", {}, `Round ${number}: ${name.split(",")[0]} ${value.toFixed(1)}`)),
      ]),
    ].reverse();
  }).reverse());
}

function roundTable(rounds) {
  const percent = (value, low, high) => {
    if (!Number.isFinite(value)) return "–";
    return element("span", {}, value.toFixed(1), low !== undefined && element("small", {}, ` ${low.toFixed(0)}–${high.toFixed(0)}`));
  };
  return table([
    ["Round", "When", "Decisions", "Listed", "F1", "Precision", "Recall", "mAP", "True events", "Sampled precision", "Checked"],
    ...rounds.map(({ number, title, time, decisions, listed, scores, sample }) => [
      `${number}. ${title}`,
      dateText(time),
      decisions.toLocaleString("en"),
      listed.toLocaleString("en"),
      percent(scores?.f1, ...(scores?.f1_interval ?? [])),
      ...[scores?.precision, scores?.recall, scores?.average_map].map((value) => percent(value)),
      scores?.true_events ?? "–",
      sample?.checked ? percent(sample.precision, sample.low, sample.high) : "–",
      sample?.checked ?? 0,
    ]),
  ]);
}
