// Writes the offline report's decisions as a label file, as the commands write one.

const UNWATCHED = "?";

class LabelFile {
  constructor(review) {
    this.review = review;
    const says = ({ mark }) => mark && mark.verdict !== "skipped";
    const reviewed = [...review.videos.values()].filter((video) => review.segmentsOf(video).some(says));
    const known = reviewed.map((video) => [video.name, new Knowledge(review.segmentsOf(video), review)]);
    this.decidedClasses = [...new Set(known.flatMap(([, { accepted, rejected }]) => [...accepted, ...rejected].map(({ label }) => label)))];
    this.rowsByVideo = known.map(([name, knowledge]) => [name, review.isOfBoundaries ? this.#boundaryRows(knowledge) : this.#spanRows(knowledge)]);
  }

  // The reviewed videos that the file cannot hold.
  get leftOut() {
    return this.rowsByVideo.filter(([, rows]) => !rows.length).map(([name]) => name);
  }

  // Text that a spreadsheet would run gets an apostrophe, and text beyond ASCII a byte-order mark.
  get text() {
    const rows = this.rowsByVideo.flatMap(([video, rowsOfVideo]) => rowsOfVideo.map((row) => ({ video, ...row })));
    const optional = ["time", "verbatim"].filter((column) => rows.some((row) => row[column] !== undefined));
    const columns = this.review.isOfBoundaries ? ["video", "time"] : ["video", "label", "start", "end", "verdict", ...optional];
    const cell = (value = "") => {
      if (typeof value === "number") return value === Infinity ? "" : Number(value.toFixed(6));
      const text = /^'*[=+\-@\t\r]/.test(value) ? `'${value}` : value;
      return /[",;\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
    };
    const lines = [columns, ...rows.map((row) => columns.map((column) => cell(row[column])))];
    const text = lines.map((cells) => `${cells.join(",")}\n`).join("");
    return /[^\0-\x7f]/.test(text) ? `\ufeff${text}` : text;
  }

  // Only watched time says anything of the time outside the decided segments. A class that was
  // not looked for in all of that time is unsought, and is rejected where it was.
  #spanRows(knowledge) {
    const { decidedClasses } = this;
    const watched = knowledge.watched.filter(({ classes }) => !decidedClasses.length || decidedClasses.some((label) => classes.includes(label)));
    const watchedFor = (label) => watched.filter(({ classes }) => classes.includes(label)).map((part) => ({ ...part, label }));
    const unsought = decidedClasses.filter((label) => watched.some((part) => uncovered(part, watchedFor(label)).length));
    const rows = [
      ...knowledge.accepted.filter((event) => !knowledge.isClick(event)).map((event) => this.#row(event, "accepted")),
      ...[...knowledge.rejected, ...unsought.flatMap(watchedFor)].flatMap((event) => knowledge.remainsOf(event)).map((event) => this.#row(event, "rejected")),
      ...unsought.map((label) => this.#row({ label }, "unsought")),
      ...gapsBetween(watched).map((gap) => ({ label: UNWATCHED, ...gap })),
    ];
    return rows.some((row) => row.verdict === "accepted" || row.label === UNWATCHED) ? rows : [{ label: "" }, ...rows];
  }

  // A reader could split a class such as "a, b", or take one such as "NA" for no class at all.
  // Only of the report's own classes is it known whether it would.
  #row({ label, start, end }, verdict) {
    const { report, store } = this.review;
    const isVerbatim = report.verbatim.includes(label) || !store.reportClasses.includes(label);
    return { label, verdict, ...(start === end ? { time: start } : { start, end }), verbatim: isVerbatim ? "yes" : undefined };
  }

  // A file of boundaries lists all of a video's, so it cannot hold a video that is half done.
  #boundaryRows({ accepted, watched }) {
    if (gapsBetween(watched).length) return [];
    return accepted.length ? accepted.map(({ start }) => ({ time: start })) : [{}];
  }
}

function downloadLabels(review) {
  const file = new LabelFile(review);
  if (!file.rowsByVideo.length) return toast("Nothing has been decided yet, so there are no labels to download.");
  const warning = `The file leaves out ${counted(file.leftOut.length, "video")}, such as ${file.leftOut[0]}. `
    + `A video needs the mark "Watched", and a verdict on every ${review.report.task.noun}. Download it anyway?`;
  if (file.leftOut.length && !confirm(warning)) return;
  const href = URL.createObjectURL(new Blob([file.text], { type: "text/csv" }));
  element("a", { href, download: `${review.report.run}-reviewed.csv` }).click();
}
