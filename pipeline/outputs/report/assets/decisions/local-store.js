// Keeps the offline report's decisions in the browser, as a log of edits, undos and redos.

class LocalStore {
  isLive = false;
  #entries = [];
  #unstored = []; // the entries that the storage did not take

  constructor(report) {
    this.report = report;
    const labels = new Set(Object.keys(report.thresholds));
    for (const video of report.videos) for (const [label] of [...video.segments, ...video.truth]) labels.add(label);
    this.reportClasses = [...labels].sort();
    this.log = new StoredLog(`untrimmed-${report.identity}#`);
    this.earlierEdits = editsOfEarlierPages(report, this.reportClasses);
    this.#read();
    addEventListener("storage", ({ key }) => {
      if (!key?.startsWith(this.log.prefix)) return;
      const before = new Set(this.#entries.map((entry) => entry.id));
      this.#read();
      this.onChange(this.#entries.filter((entry) => !before.has(entry.id)).map((entry) => this.#editOf(entry)?.video));
    });
  }

  marksOf(video) { return this.marks.get(video) ?? {}; }
  settledOf() { return null; }
  isSaving() { return false; }
  get undoText() { return this.done.at(-1)?.text ?? null; }
  get redoText() { return this.undone.at(-1)?.text ?? null; }
  get isAtRisk() { return this.#unstored.length > 0; }

  get status() {
    if (!this.isAtRisk) return { state: "saved", text: this.#entries.length ? "Saved in this browser" : "" };
    return { state: "failed", text: "Not saved", advice: "This browser's storage is full or turned off. Download the labels before you close the page." };
  }

  apply(edit) {
    this.#append({ id: edit.id, edit });
    return true;
  }

  async undo() { return this.#turn("undo", this.done.at(-1)); }
  async redo() { return this.#turn("redo", this.undone.at(-1)); }

  async history() {
    const done = new Set(this.done);
    const edits = this.#entries.filter((entry) => entry.edit).map(({ time, edit }) => ({ time, text: edit.text, is_undone: !done.has(edit) }));
    return { edits: edits.slice(-500).reverse(), total: edits.length };
  }

  #turn(direction, edit) {
    if (!edit) return null;
    const [id] = Object.keys(edit.marks ?? {});
    const before = this.marksOf(edit.video)[id];
    this.#append({ id: randomId(), [direction]: edit.id });
    return { text: edit.text, video: edit.video, id, mark: this.marksOf(edit.video)[id] ?? before };
  }

  #append(fields) {
    const entry = this.log.stamped(fields);
    this.#entries.push(entry);
    this.#unstored = [...this.#unstored, entry].filter((waiting) => !this.log.write(waiting));
    this.#replay();
    this.onChange([this.#editOf(entry).video]);
  }

  #read() {
    this.#entries = [...this.log.read(), ...this.#unstored].sort((a, b) => a.time - b.time);
    this.#replay();
  }

  #editOf(entry) {
    return entry.edit ?? this.edits.get(entry.undo ?? entry.redo);
  }

  #replay() {
    const [done, undone] = [new Set(), new Set()];
    this.edits = new Map();
    for (const entry of this.#entries) {
      const edit = this.#editOf(entry);
      if (!edit) continue;
      this.edits.set(edit.id, edit);
      if (entry.edit) undone.clear();
      (entry.undo ? done : undone).delete(edit);
      (entry.undo ? undone : done).add(edit);
    }
    [this.done, this.undone] = [[...done], [...undone]];
    this.names = new ClassNames(this.reportClasses);
    this.marks = new Map();
    for (const edit of [...this.earlierEdits, ...done]) {
      this.names.apply(edit);
      if (edit.video) this.marks.set(edit.video, withMarks(this.marksOf(edit.video), edit.marks));
    }
  }
}

// Returns, as edits, the decisions that earlier versions of the page left in the browser.
// The first version called a video watched without being told so, and that is not carried over.
function editsOfEarlierPages(report, classes) {
  const stored = new Map(storedUnder(`untrimmed-${report.identity}/`));
  return report.videos.filter((video) => stored.has(video.name)).map((video) => {
    const { items = [], watchedMark = null } = stored.get(video.name);
    const candidateAt = (index) => video.segments[index]?.slice(0, 3) ?? null;
    const marks = {};
    for (const { index, verdict, label, start, end } of items) {
      const candidate = candidateAt(index);
      marks[candidate ? candidateId(candidate) : `earlier-${index}`] = { verdict, label, start, end, candidate };
    }
    if (watchedMark) {
      marks.watched = { verdict: "watched", label: "", start: 0, end: null, undecided: watchedMark.open.map(candidateAt).filter(Boolean), classes };
    }
    return { video: video.name, marks };
  });
}
