// The order in which candidates come up. The server ranks them, and this remembers the way so far.
//
// An entry is {video, candidate, draft}. It holds its segment's own times rather than an index, so
// a retraining cannot change it, and `draft` holds ends that were moved but not yet accepted.

class Queue {
  kind = "learn";
  current = null;
  trail = []; // the entries that have been on screen, in the order in which they were last left
  isLoading = true;
  problem = "";
  rankingMs = 0; // how long the server took over the latest ranking
  #ranked = [];
  #beyond = 0; // how many more the server has than it sent
  #passed = new Set(); // the keys of the candidates that were skipped in this sitting
  #request = 0;

  constructor(review, onRefill) {
    Object.assign(this, { review, onRefill });
  }

  segmentOf({ video, candidate }) { return this.review.segmentFor(video, candidate); }
  keyOf({ video, candidate: [label, start, end] }) { return `${video.name}\n${candidateId([this.review.present(label), start, end])}`; }
  get skippedCount() { return this.#ranked.filter((entry) => this.#passed.has(this.keyOf(entry)) && this.segmentOf(entry).isOpen).length; }
  get remaining() { return this.upcoming().length + this.#beyond + Number(Boolean(this.current) && this.segmentOf(this.current).isOpen); }

  // Returns what comes after the current entry: any that a step back has left open, and then the server's.
  upcoming(count = Infinity) {
    const [seen, entries] = [new Set(this.current && [this.keyOf(this.current)]), []];
    for (const entry of [...this.#openAhead, ...this.#ranked]) {
      if (entries.length >= count) break;
      const key = this.keyOf(entry);
      if (!seen.has(key) && this.#isDue(entry)) entries.push(entry);
      seen.add(key);
    }
    return entries;
  }

  goTo(entry) {
    this.current = entry && (this.trail.find((each) => this.keyOf(each) === this.keyOf(entry)) ?? entry);
    if (entry && !this.trail.includes(this.current)) this.trail.push(entry);
  }

  // Moves on. A candidate that is left open comes up again only when the skipped ones are asked for.
  advance() {
    const left = this.current;
    if (left && this.segmentOf(left).isOpen) this.#passed.add(this.keyOf(left));
    const [next = null] = this.upcoming(1);
    // Wherever these two stood in the trail, a step back must lead from the one to the other.
    const latest = [...new Set([left, next, ...this.#openAhead])].filter(Boolean);
    const keys = new Set(latest.map((entry) => this.keyOf(entry)));
    this.trail = [...this.trail.filter((entry) => !keys.has(this.keyOf(entry))), ...latest];
    this.current = next;
  }

  // Returns the entry that was on screen before the current one, or after it.
  neighbour(by) {
    return this.trail[(this.current ? this.trail.indexOf(this.current) : this.trail.length) + by];
  }

  revisitSkipped() {
    this.#passed.clear();
    this.advance();
  }

  // Starts afresh, as for another kind or class.
  restart(kind = this.kind) {
    Object.assign(this, { kind, current: null, trail: [], isLoading: true });
    [this.#ranked, this.#beyond] = [[], 0];
    return this.refill();
  }

  // Asks for the ranking anew. The current entry stays, and so does the next, which is already loaded.
  async refill() {
    const [request, { report, chosenClass }] = [++this.#request, this.review];
    const askedAt = performance.now();
    const answer = await askServer("/api/queue", { kind: this.kind, ...(chosenClass !== null && { label: chosenClass }) }).catch((error) => error);
    if (request !== this.#request) return;
    this.rankingMs = performance.now() - askedAt;
    // Indices into other candidates than the page has are useless. It refills when it has those.
    if (report !== this.review.report || (answer.items && answer.generation !== report.generation)) return;
    this.isLoading = false;
    this.problem = answer instanceof Error ? answer.message : "";
    if (!this.problem) {
      const [next] = this.current ? this.upcoming(1) : [];
      const isNext = (entry) => Number(Boolean(next) && this.keyOf(entry) === this.keyOf(next));
      const entryOf = ({ video, index }) => ({ video: this.review.videos.get(video), candidate: this.review.videos.get(video)?.segments[index], draft: null });
      this.#ranked = answer.items.map(entryOf).filter(({ candidate }) => candidate).sort((a, b) => isNext(b) - isNext(a));
      this.#beyond = Math.max(answer.remaining - answer.items.length, 0);
    }
    this.onRefill();
  }

  get #openAhead() {
    return this.current ? this.trail.slice(this.trail.indexOf(this.current) + 1).filter((entry) => this.#isDue(entry)) : [];
  }

  #isDue(entry) {
    return !this.#passed.has(this.keyOf(entry)) && this.segmentOf(entry).isOpen;
  }
}
