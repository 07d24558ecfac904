// The list of videos, with its search and its orders. Counts and orders follow the decisions.

const VIDEO_ROW_PX = 58;
const ORDERS = {
  name: ["By name", () => 0],
  open: ["Most undecided first", (summary) => summary.open],
  uncertainty: ["Most uncertain first", (summary) => summary.uncertainty],
  count: ["Most segments first", (summary) => summary.events],
  score: ["Highest open score first", (summary) => Math.max(summary.bestScore, -1e9)],
};

class VideoList {
  #videos = [];
  #place = 0; // where the current video stood when it was opened
  #current = null;
  #posters = new WeakMap();

  constructor(app, onOpen) {
    this.app = app;
    this.order = app.review.report.are_candidates ? "score" : "name";
    this.list = new VirtualList(byId("list"), VIDEO_ROW_PX, (video) => this.#rowOf(video), onOpen);
    byId("search").oninput = () => this.#startOver();
    byId("search").onkeydown = (event) => {
      if (event.key === "Enter" && this.#videos.length) onOpen(this.#videos[0]);
      if (event.key === "Enter" || event.key === "Escape") event.target.blur();
    };
  }

  pickOrder() {
    const options = Object.entries(ORDERS).map(([value, [text]]) => ({ value, text }));
    pick("Order the videos", options, (order) => {
      this.order = order;
      this.#startOver();
    }, { current: this.order });
  }

  sorted() {
    const [{ review }, query, [, measure]] = [this.app, searchable(byId("search").value), ORDERS[this.order]];
    const hasClass = (video) => review.visible(video).some(({ label }) => label) || video.truth.some(([label]) => review.isChosen(review.present(label)));
    return [...review.videos.values()]
      .filter((video) => (!query || searchable(video.name).includes(query)) && (review.chosenClass === null || hasClass(video)))
      .map((video) => [video, measure(review.summaryOf(video))])
      .sort((a, b) => b[1] - a[1])
      .map(([video]) => video);
  }

  // Notes that a video has been opened, or that the list has changed around it.
  anchorAt(video) {
    this.#current = video;
    this.#place = Math.max(this.sorted().indexOf(video), 0);
    this.list.reveal();
  }

  // Returns the next or the previous video. Decisions may have moved the current one down the
  // list, so these are its neighbours from when it was opened.
  neighbour(by) {
    return this.sorted().filter((video) => video !== this.#current)[by > 0 ? this.#place : this.#place - 1];
  }

  draw() {
    this.#videos = this.sorted();
    setText("order-name", ORDERS[this.order][0]);
    byId("no-match").hidden = this.#videos.length > 0;
    this.list.show(this.#videos, this.#current);
  }

  #startOver() {
    this.anchorAt(this.#current);
    this.list.isRevealDue = false;
    byId("list").scrollTop = 0;
    this.draw();
  }

  #rowOf(video) {
    const { events, open, isWatched, watchedSeconds } = this.app.review.summaryOf(video);
    const progress = open ? `${open.toLocaleString("en")} undecided` : events > 0 && counted(events, this.app.review.report.task.noun);
    const facts = [video.duration > 0 && clock(video.duration, 0), progress];
    return element(
      "div",
      { class: "video", title: video.name },
      element(
        "div",
        { class: "poster" },
        this.#posterOf(video),
        video.is_held_out && element("em", {}, "held out"),
        watchedSeconds > 0 && element("i", { style: `width: ${(100 * watchedSeconds) / video.duration}%` }),
      ),
      element("div", { class: "words" }, element("b", {}, video.name), element("small", {}, facts.filter(Boolean).join(" · "))),
      isWatched && element("span", { class: "tick", role: "img", "aria-label": "watched" }, "✓"),
    );
  }

  #posterOf(video) {
    if (!video.thumbnails && !video.has_file) return null;
    if (!this.#posters.has(video)) this.#posters.set(video, element("img", { alt: "", class: video.thumbnails && "strip", src: stripAddress(video) }));
    const image = this.#posters.get(video);
    if (!image.src) queueMicrotask(() => this.app.stage.player.showPoster(image, video));
    return image;
  }
}

const stripAddress = (video) => (video.thumbnails ? `data:image/jpeg;base64,${video.thumbnails}` : null);
