// Keeps the live page's decisions on the server. The page shows an edit at once, but it counts as
// saved only when the server has answered. Until then it waits in an outbox, which the browser stores.

const POLL_MS = 1000;
const ANSWER_MS = 30_000;
const ORPHANED_MS = 5000; // an edit that another tab has left waiting this long is sent from here
const MOST_WAITING = 500;
const NEEDS_SERVER = "That needs the server, which does not answer.";

// The server has understood a request, and will not do it.
class Refusal extends Error {}

function serverAddress(path, parameters = {}) {
  const token = new URLSearchParams(location.search).get("token") ?? "";
  return `${path}?${new URLSearchParams({ ...parameters, token })}`;
}

// Returns the server's answer. With a body, the request is a POST.
async function askServer(path, parameters = {}, body = null) {
  const request = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(serverAddress(path, parameters), { ...request, cache: "no-store", signal: AbortSignal.timeout(ANSWER_MS) });
  if (response.ok) return response.json();
  const text = (await response.json().catch(() => null))?.error ?? `The server answered ${response.status}.`;
  const isRefused = response.status < 500 && ![401, 403].includes(response.status);
  throw Object.assign(isRefused ? new Refusal(text) : new Error(text), { status: response.status });
}

class ServerStore {
  isLive = true;
  onChange = () => {};
  onRefusal = () => {};
  refusedEdits = []; // each with the server's reason, until a person has seen them
  #videos = new Map(); // each one's {marks, settled}, as the server has them
  #outbox = []; // {id, edit} or {id, action, resolve}, oldest first
  #failure = null; // why the last request got no answer
  #wake = () => {};

  static async open() {
    const store = new ServerStore();
    await store.#load();
    store.log = new StoredLog(`untrimmed-outbox-${store.report.workspace_id}#`);
    store.#adopt(Infinity);
    addEventListener("focus", () => store.#wake());
    document.addEventListener("visibilitychange", () => store.#wake());
    return store;
  }

  marksOf(video) {
    const marks = { ...this.#videos.get(video)?.marks };
    for (const edit of this.#waitingEdits) if (edit.video === video) withMarks(marks, edit.marks);
    return marks;
  }

  settledOf(video) { return new Set(this.#videos.get(video)?.settled); }
  isSaving(video, id) { return this.#waitingEdits.some((edit) => edit.video === video && Object.hasOwn(edit.marks, id)); }
  get undoText() { return this.#waitingEdits.at(-1)?.text ?? this.changes.undo; }
  get redoText() { return this.#waitingEdits.length ? null : this.changes.redo; }
  get isAtRisk() { return this.#outbox.some((entry) => entry.edit && !entry.isStored); }
  get #waitingEdits() { return this.#outbox.filter((entry) => entry.edit).map((entry) => entry.edit); }
  get #isLockedOut() { return [401, 403].includes(this.#failure?.status); }

  // How many saved marks say something. A skip does not.
  get decisionCount() {
    let count = 0;
    for (const { marks } of this.#videos.values()) for (const id in marks) count += marks[id].verdict !== "skipped";
    return count;
  }

  get status() {
    if (!this.#failure) return this.#outbox.length ? { state: "saving", text: "Saving…" } : { state: "saved", text: "Saved" };
    const count = this.#waitingEdits.length;
    const place = this.isAtRisk ? "only in this tab, so keep it open" : "in this browser until the server is back";
    const waiting = count ? `${counted(count, "decision is", "decisions are")} kept ${place}.` : "All that you have decided is saved.";
    let cause = "The server does not answer. Start “pipeline review” again, and open the address that it prints.";
    if (this.#isLockedOut) cause = "The server has been restarted. Open the new address that “pipeline review” printed.";
    else if (this.#failure.status) cause = `The server has a problem: ${this.#failure.message.replace(/\.?$/, ".")}`;
    return { state: "failed", text: count ? `${count} not saved` : "No connection", advice: `${cause} ${waiting}` };
  }

  apply(edit) {
    const entry = this.log.stamped({ id: edit.id, edit });
    const hasRoom = !this.#isLockedOut && this.#outbox.length < MOST_WAITING;
    const isStored = hasRoom && this.log.write(entry);
    if (!hasRoom || (this.#failure && !isStored)) {
      this.onRefusal("That was not recorded: no more can be kept until the server is back.");
      return false;
    }
    this.#outbox.push({ ...entry, isStored });
    this.#announce([edit.video]);
    this.#wake();
    return true;
  }

  undo() { return this.#inTurn("undo"); }
  redo() { return this.#inTurn("redo"); }
  retrain() { return this.#inTurn("retrain"); }
  cancel() { return this.#inTurn("cancel"); }
  history() { return askServer("/api/history"); }

  // Talks to the server for as long as the page is open. There is one request at a time, so edits
  // arrive in order and no answer overtakes a newer one.
  async run() {
    for (;;) {
      const [entry] = this.#outbox;
      try {
        await (entry ? this.#send(entry) : this.#poll());
      } catch (error) {
        this.#fail(error);
      }
      if (this.#outbox.length && !this.#failure) continue;
      await new Promise((resolve) => {
        this.#wake = resolve;
        setTimeout(resolve, POLL_MS);
      });
    }
  }

  // Asks for an action once the edits before it are saved.
  async #inTurn(action) {
    if (this.#failure) return this.onRefusal(NEEDS_SERVER);
    return new Promise((resolve) => {
      this.#outbox.push({ id: randomId(), action, resolve });
      this.#announce([]);
      this.#wake();
    });
  }

  async #poll() {
    const before = JSON.stringify([this.#failure, this.changes]);
    const videos = await this.#take(await askServer("/api/changes", { since: this.changes.revision }));
    videos.push(...this.#adopt(Date.now() - ORPHANED_MS));
    if (videos.length || before !== JSON.stringify([this.#failure, this.changes])) this.#announce(videos);
  }

  async #send(entry) {
    let [videos, outcome] = [[], null];
    try {
      const changes = await askServer(`/api/${entry.action ?? "edit"}`, { since: this.changes.revision }, entry.edit ?? { id: entry.id });
      const { video, mark_id: id } = changes.touched ?? {};
      const markNow = () => this.#videos.get(video)?.marks[id];
      const [before, isChanged] = [markNow(), changes.revision !== this.changes.revision];
      videos = await this.#take(changes);
      const text = entry.action === "undo" ? changes.redo : changes.undo;
      if (isChanged && text) outcome = { text, video, id, mark: markNow() ?? before };
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.#failure = null;
      if (entry.edit) this.refusedEdits.push(`${entry.edit.text} (${error.message})`);
      else this.onRefusal(error.message);
    }
    this.#outbox = this.#outbox.filter((waiting) => waiting !== entry);
    if (entry.edit) this.log.remove(entry);
    this.#announce([...videos, entry.edit?.video]);
    entry.resolve?.(outcome);
  }

  // Only edits wait for the server's return. An undo that came minutes later would be a surprise.
  #fail(error) {
    this.#failure = error;
    if (this.#outbox.some((entry) => entry.action)) this.onRefusal(NEEDS_SERVER);
    for (const entry of this.#outbox) entry.resolve?.(null);
    this.#outbox = this.#outbox.filter((entry) => entry.edit);
    this.#announce([]);
  }

  // Takes in the server's changes, and returns the names of the videos that they are about.
  async #take({ videos, touched, ...changes }) {
    if (changes.generation !== this.report.generation || changes.revision < this.changes.revision) await this.#load();
    else {
      this.changes = changes;
      for (const [name, state] of Object.entries(videos)) this.#videos.set(name, state);
    }
    this.#failure = null;
    return Object.keys(videos);
  }

  async #load() {
    const [report, { videos, touched, ...changes }] = await Promise.all([askServer("/api/report"), askServer("/api/changes", { since: 0 })]);
    if (report.generation !== changes.generation) return this.#load();
    Object.assign(this, { report, changes });
    this.#videos = new Map(Object.entries(videos));
  }

  // Takes on the stored edits from before a time, and returns their videos' names. An edit of a
  // video that this server does not show stays stored for one that does.
  #adopt(latestTime) {
    const isNew = ({ id, time }) => time < latestTime && !this.#outbox.some((entry) => entry.id === id);
    const isShown = ({ edit }) => !edit.video || this.report.videos.some((video) => video.name === edit.video);
    const entries = this.log.read().filter(isNew).filter(isShown);
    this.#outbox.push(...entries.map((entry) => ({ ...entry, isStored: true })));
    this.#nameClasses();
    return entries.map(({ edit }) => edit.video);
  }

  #nameClasses() {
    this.names = new ClassNames(this.changes.classes, this.changes.renames);
    for (const edit of this.#waitingEdits) this.names.apply(edit);
  }

  #announce(videos) {
    this.#nameClasses();
    this.onChange(videos);
  }
}
