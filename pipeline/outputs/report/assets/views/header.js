// What stands around every view: the progress, whether all is saved, undo, retraining and notices.

const DECISIONS_WORTH_RETRAINING = 20;

class Header {
  dismissedError = null;

  constructor(app) {
    this.app = app;
  }

  draw() {
    const { review, store, viewName } = this.app;
    const { run, method, has_run: hasRun, are_candidates: areCandidates } = review.report;
    setText("title", run === method || !method ? run : `${run} (${method})`);
    byId("title").title = byId("title").textContent;
    document.title = `${byId("title").textContent} · untrimmed`;
    for (const tab of byId("tabs").children) tab.setAttribute("aria-current", tab.dataset.view === viewName ? "page" : "false");
    byId("show-scores").hidden = store.isLive && !hasRun;
    for (const name of document.querySelectorAll(".filter-name")) name.textContent = name.title = review.chosenClass ?? "All classes";
    byId("edit-classes").hidden = review.isOfBoundaries;
    byId("caution").hidden = !areCandidates || store.isLive;

    for (const [id, verb, text] of [["undo", "Undo", store.undoText], ["redo", "Redo", store.redoText]]) {
      Object.assign(byId(id), { disabled: !text, title: text ? `${verb}: ${text}` : verb });
    }
    const { state, text, advice } = store.status;
    byId("status").className = state;
    setText("status", text);
    byId("trouble").hidden = !advice;
    setText("trouble", advice ?? "");
    const refused = store.refusedEdits ?? [];
    byId("refused").hidden = !refused.length;
    setText("refused-text", refused.length ? `The server did not save ${counted(refused.length, "edit")}: ${refused.slice(0, 3).join("; ")}` : "");
    this.#drawTally();
    if (store.isLive) this.#drawRetraining();
  }

  #drawTally() {
    const { review } = this.app;
    const total = { open: 0, decided: 0, isWatched: 0 };
    for (const video of review.videos.values()) {
      const { open, decided, isWatched } = review.summaryOf(video);
      total.open += open;
      total.decided += decided;
      total.isWatched += isWatched;
    }
    // Without a model's segments, all that there are have been decided, and the work left is to watch.
    const listed = review.report.videos.some((video) => video.segments.length) ? total.open + total.decided : 0;
    const { noun } = review.report.task;
    const marked = total.decided ? `${counted(total.decided, noun)} marked` : "";
    setText("decided", listed ? `${total.decided.toLocaleString("en")} of ${counted(listed, noun)} decided` : marked);
    setText("watched-count", `${total.isWatched.toLocaleString("en")} of ${counted(review.videos.size, "video")} watched`);
    Object.assign(byId("tally-bar"), { value: listed ? total.decided / listed : total.isWatched / (review.videos.size || 1) });
  }

  #drawRetraining() {
    const { review, rounds, store } = this.app;
    const { job, job_error: error } = store.changes;
    const newCount = rounds.answer ? store.decisionCount - (rounds.current?.decisions ?? 0) : 0;
    const isDue = review.report.can_retrain && newCount >= DECISIONS_WORTH_RETRAINING;
    Object.assign(byId("retrain"), { hidden: Boolean(job), className: isDue ? "primary" : "" });
    setText("retrain-text", review.report.has_run ? "Retrain" : "Train");
    setText("nudge", isDue ? `${newCount.toLocaleString("en")} new decisions` : "");
    byId("job").hidden = !job;
    if (job) {
      const left = job.seconds_left ? `, ${clock(job.seconds_left, 0)} left` : "";
      setText("job-text", `${[job.stage || job.title, job.description].filter(Boolean).join(": ")}${left}`);
      byId("job-text").title = `${job.title}. ${byId("job-text").textContent}`;
      if (job.total) byId("job-bar").value = job.done / job.total;
      else byId("job-bar").removeAttribute("value");
      this.dismissedError = null;
    }
    byId("job-error").hidden = !error || error === this.dismissedError;
    setText("job-error-text", error ? `The model could not finish: ${error}` : "");
    const { generation } = review.report;
    if (generation !== (this.generation ?? generation)) toast("The queue has been refilled with new candidates. Your decisions stay as they are.");
    this.generation = generation;
  }
}

// Fills the place of the picture. Each action is [command, text], and the first is the one to take.
function drawEmptyState(title, text, ...actions) {
  const state = JSON.stringify([title, text, actions]);
  if (byId("empty").dataset.state === state) return;
  byId("empty").dataset.state = state;
  const buttons = actions.filter(Boolean).map(([command, name], index) => element("button", { "data-command": command, class: !index && "primary" }, name));
  byId("empty").replaceChildren(element("h2", {}, title), element("p", { class: "muted" }, text), element("div", { class: "row" }, ...buttons));
}
