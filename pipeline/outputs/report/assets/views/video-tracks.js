// Chooses the tracks of a video's timeline, and fetches what they need.

class VideoTracks {
  #video = null;
  #stills = null;
  #hasStills = false;
  #generation = null; // of the report that the video's curves were asked for in

  constructor(app) {
    this.app = app;
  }

  async open(video) {
    [this.#video, this.#stills, this.#generation, this.#hasStills] = [video, null, null, Boolean(video.thumbnails || video.has_file)];
    if (!this.#hasStills) return;
    const offline = video.thumbnails && element("img", { src: stripAddress(video) });
    const image = await (offline ? offline.decode().then(() => offline, () => null) : this.app.stage.player.loadThumbnails(video));
    if (video !== this.#video) return;
    [this.#stills, this.#hasStills] = [image, Boolean(image)];
    this.app.redraw();
  }

  of(video, segments) {
    const { review, store } = this.app;
    if (store.isLive && this.#generation !== review.report.generation) this.#fetchDetails(video);
    const watched = segments.filter(({ state }) => state === "watched");
    const found = segments.filter(({ origin }) => origin === "model");
    const labels = segments.filter(({ origin, state }) => origin !== "model" && state !== "watched");
    const uncertain = found.filter(({ uncertainty }) => uncertainty !== null);
    // Where the label file is at hand, it is the truth, and can be corrected.
    const showsTruth = !video.labels?.length && (video.truth.length > 0 || (!store.isLive && video.unknown.length > 0));
    const truth = video.truth.map(([label, start, end]) => ({ origin: "truth", label: review.present(label), start, end })).filter(({ label }) => review.isChosen(label));
    const mostRows = innerHeight > 900 ? MOST_ROWS : 3;
    return [
      rulerTrack(),
      this.#hasStills && thumbnailTrack(this.#stills),
      video.segments.length && segmentTrack(video.plateaus?.length ? "Extents" : "Found", found, review, { mostRows }),
      (labels.length || store.isLive || !video.segments.length) && segmentTrack(store.isLive ? "Labels" : "Added", labels, review, { mostRows }),
      watched.length && segmentTrack("Watched", watched, review, { isMovable: false, rowPx: 20, mostRows: 1 }),
      showsTruth && segmentTrack("Truth", truth.sort(byStart), review, { isMovable: false, mostRows, unknown: video.unknown }),
      video.curves && scoreTrack(video.curves, review),
      uncertain.length && uncertaintyTrack(uncertain),
      video.proposals?.length && proposalTrack(video.proposals),
      video.plateaus?.length && plateauTrack(video.plateaus, review),
    ].filter(Boolean);
  }

  drawMatrix(video, time) {
    byId("matrix-box").hidden = !video.similarity;
    if (!video.similarity) return;
    const [first, last] = drawSimilarity(byId("matrix"), video, time).map((seconds) => clock(seconds, 0));
    for (const axis of byId("matrix-box").querySelectorAll(".matrix-axis")) axis.replaceChildren(...[first, "time", last].map((text) => element("span", {}, text)));
  }

  // Without them the timeline only lacks its curves, and the page says elsewhere that the server is gone.
  async #fetchDetails(video) {
    this.#generation = this.app.review.report.generation;
    const details = await askServer("/api/video", { video: video.name }).catch(() => ({}));
    Object.assign(video, details, { duration: video.duration || details.duration || 0 });
    this.app.review.follow([video.name]);
    this.app.redraw();
  }
}
