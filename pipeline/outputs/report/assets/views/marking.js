// Marks spans while a video plays, as BORIS does: one key starts a class, and the same key ends it.

const WATCHING = ""; // in place of a class, for a stretch that is being watched

class Marking {
  #starts = new Map(); // when each running class began

  // `onMarked(id)` hears of each span and point that has been added.
  constructor(app, onMarked) {
    Object.assign(this, { app, onMarked });
  }

  // The spans that have a start and no end yet, as {label, start, colour}.
  get running() {
    const { review } = this.app;
    return [...this.#starts].map(([name, start]) => ({ label: review.present(name), start, colour: review.colourOf(review.present(name)) }));
  }

  toggle(label) {
    const { review, stage } = this.app;
    const name = [...this.#starts.keys()].find((each) => review.present(each) === label);
    if (name === undefined) this.#starts.set(label, stage.time);
    else this.#end(name);
    this.app.redraw();
  }

  addPoint(label) {
    const { editor, stage } = this.app;
    this.onMarked(editor.add(stage.video, label, [stage.time, stage.time]));
  }

  // Ends every span at the playhead, so that leaving the video loses none.
  finish() {
    for (const name of [...this.#starts.keys()]) this.#end(name);
    this.#starts.clear();
  }

  // Drops the running spans, and tells whether there were any.
  cancel() {
    const wereRunning = this.#starts.size > 0;
    this.#starts.clear();
    this.app.redraw();
    return wereRunning;
  }

  // A span that the store does not take keeps running.
  #end(name) {
    const { editor, review, stage } = this.app;
    const times = [this.#starts.get(name), stage.time];
    if (Math.abs(times[1] - times[0]) < 0.002) toast("Nothing was marked, as the playhead has not moved. Shift and a digit marks a point.");
    else if (name === WATCHING) {
      if (!editor.watch(stage.video, times)) return;
    } else {
      const id = editor.add(stage.video, review.present(name), times);
      if (!id) return;
      this.onMarked(id);
    }
    this.#starts.delete(name);
  }
}
