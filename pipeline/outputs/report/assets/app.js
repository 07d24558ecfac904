// Puts the page together. The offline report has its data inside, and the live page asks its server.

class App {
  #isRedrawDue = false;
  #waitingTurns = 0; // the undos and redos that the store has yet to answer

  constructor(store) {
    this.store = store;
    this.review = new Review(store);
    this.editor = new Editor(this.review);
    this.stage = new Stage(this, () => this.view);
    this.header = new Header(this);
    this.views = { videos: new VideoView(this), scores: new ScoresView(this) };
    if (store.isLive) {
      this.rounds = new Rounds(store, () => this.redraw());
      Object.assign(this.views, { queue: new QueueView(this), progress: new ProgressView(this) });
      byId("export").href = serverAddress("/api/labels.csv");
    }
    store.onRefusal = (text) => toast(text, { isError: true });
    store.onChange = (videos) => {
      if (store.report !== this.review.report) this.view.keepSelected?.();
      this.review.follow(videos);
      this.redraw();
    };
    listenForCommands((name) => Boolean(this.#commandNamed(name)), (name, details) => this.#run(name, details));
    addEventListener("resize", () => this.redraw());
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.redraw();
    addEventListener("beforeunload", (event) => (store.isAtRisk || this.views.videos.marking.running.length > 0) && event.preventDefault());
    document.body.dataset.mode = store.isLive ? "live" : "offline";
    this.#showFirstView();
  }

  get view() { return this.views[this.viewName]; }

  commands = {
    undo: () => this.#turn("undo", "Undid"),
    redo: () => this.#turn("redo", "Redid"),
    history: () => showHistory(this.store).catch(() => this.store.onRefusal("The history needs the server, which does not answer.")),
    help: () => showKeys(this.store.isLive),
    editClasses: () => this.review.isOfBoundaries || editClasses(this),
    filter: () => pickFilter(this.review, (chosenClass) => this.filter({ chosenClass })),
    resetThreshold: () => this.filter({ threshold: null }),
    download: () => downloadLabels(this.review),
    retrain: () => this.store.retrain?.(),
    cancel: () => this.store.cancel(),
    dismissError: () => {
      this.header.dismissedError = this.store.changes.job_error;
      this.redraw();
    },
    dismissRefusals: () => {
      this.store.refusedEdits = [];
      this.redraw();
    },
    showQueue: () => this.show("queue"),
    showProgress: () => this.show("progress"),
    showScores: () => this.show("scores"),
    showVideos: () => {
      const { queue } = this.views;
      const entry = this.view === queue && queue.queue.current;
      this.show("videos");
      if (entry) this.views.videos.show(entry.video, queue.segment.id, queue.segment, entry.candidate);
    },
  };

  show(viewName) {
    if (!this.views[viewName] || viewName === this.viewName) return;
    this.view?.leave?.();
    this.stage.player.pause();
    this.viewName = document.body.dataset.view = viewName;
    this.view.enter();
    document.querySelector(`.figures#${viewName}`)?.focus({ focusVisible: false }); // so that keys scroll it
    this.redraw();
  }

  // Sets the threshold or the chosen class.
  filter(fields) {
    this.review.pin(null);
    this.review.filter(fields);
    this.view.filterChanged?.();
    this.redraw();
  }

  // Draws the page once whatever is now happening has finished.
  redraw() {
    if (this.#isRedrawDue) return;
    this.#isRedrawDue = true;
    queueMicrotask(() => {
      this.#isRedrawDue = false;
      this.rounds?.refresh(this.viewName === "progress" || this.view.queue?.kind === "check");
      this.header.draw();
      document.body.classList.toggle("is-empty", Boolean(this.view.isEmpty));
      this.view.draw();
      this.#rememberPlace();
    });
  }

  #run(name, details) {
    // An undo is about to change what is on screen, so a key would miss what it was meant for.
    const isHarmless = ["undo", "redo"].includes(name) || name in this.stage.commands;
    if (this.#waitingTurns && !isHarmless) return toast("That was ignored, as the server is still undoing or redoing.");
    this.stage.timeline.letGo({ keepsDrag: name !== "escape" });
    this.#commandNamed(name)(details);
  }

  #commandNamed(name) {
    const { commands, isEmpty, worksWhenEmpty } = this.view;
    const isUsable = commands && (!isEmpty || worksWhenEmpty?.includes(name));
    return (isUsable && (commands[name] ?? this.stage.commands[name])) || this.commands[name];
  }

  // Undoes or redoes, and shows what has changed.
  async #turn(direction, verb) {
    if (!this.#waitingTurns && !this.store[`${direction}Text`]) return toast(`There is nothing to ${direction}.`);
    this.#waitingTurns++;
    const change = await this.store[direction]().finally(() => this.#waitingTurns--);
    this.stage.timeline.letGo({ keepsDrag: false });
    if (!change) return; // the store has said why
    toast(`${verb}: ${change.text}`);
    const video = this.review.videos.get(change.video);
    if (!video || (this.viewName === "queue" && this.view.show(video, change.mark))) return;
    // Going elsewhere would end the spans that are being marked, and that would be a new edit.
    if (this.views.videos.marking.running.length) return;
    this.show("videos");
    this.view.show(video, change.id, change.mark);
  }

  // A reload returns to the same view and video.
  #rememberPlace() {
    const place = `#${new URLSearchParams({ view: this.viewName, ...(this.viewName === "videos" && { video: this.view.video?.name ?? "" }) })}`;
    if (place === location.hash) return;
    try {
      history.replaceState(null, "", place);
    } catch {
      // A browser allows only so many in a second.
    }
  }

  #showFirstView() {
    const [place, { review, views }] = [new URLSearchParams(location.hash.slice(1)), this];
    const hasCandidates = review.report.videos.some((video) => video.segments.length);
    views.videos.video = review.videos.get(place.get("video"));
    this.show(Object.hasOwn(views, place.get("view")) ? place.get("view") : views.queue && hasCandidates ? "queue" : "videos");
  }
}

async function start() {
  const report = JSON.parse(byId("data").textContent);
  try {
    const store = report ? new LocalStore(report) : await ServerStore.open();
    window.app = new App(store);
    store.run?.();
  } catch (error) {
    setText("loading", `The review cannot be opened: ${error.message} Check that “pipeline review” is running, and open the address that it printed.`);
    throw error;
  }
}

start();
