// Plays a video that the server converts, piece by piece, through Media Source Extensions.

// Containers round their clocks, so extraction takes a frame that is due this much later as shown.
const PLAYER_SLACK_SECONDS = 0.001;

// The server cannot give a video. The message is one plain line.
class PlayerRefusal extends Error {}

// Return the server's answer with its whole body, or throw a PlayerRefusal.
async function playerFetch(address, signal) {
  let response, body;
  try {
    response = await fetch(address, { signal });
    body = await response.arrayBuffer();
  } catch (error) {
    throw signal?.aborted ? error : new PlayerRefusal("The server does not answer. Start “pipeline review” again.");
  }
  const json = () => JSON.parse(new TextDecoder().decode(body));
  if (response.ok) return { headers: response.headers, body, json };
  const isExplained = response.headers.get("Content-Type")?.includes("json");
  throw new PlayerRefusal(isExplained ? json().error : `The server failed to give this video (status ${response.status}).`);
}

// A feed keeps the pieces around one time in a video element's buffer, and asks for one at a time.
class PlayerFeed {
  static #CODECS = { h264: "avc1.64002a", vp9: "vp09.00.41.08" };
  static #MOST_BYTES = 48 * 2 ** 20; // browsers allow a buffer about 100 MB
  static #MOST_PIECES = 300;
  static #STALL_SECONDS = 0.5; // a browser may stop this long before what it lacks
  static #LONGEST_VIDEO_SECONDS = 240 * 3600;

  #source = new MediaSource();
  #buffer = null;
  #bytesByIndex = new Map();
  #wanted = { first: 0, last: -1, isHint: false };
  #request = null; // {index, controller}
  #refusal = null; // {index, error}: a piece that the server could not give
  #appendedIndex = -1;
  #isFilling = false;
  #isClosed = false;
  #options;
  endSeconds = null; // the video's exact end, once a piece has reached it
  reachedSeconds = 0; // the end of the latest piece that has come

  // List the codecs that this browser takes, the quickest to encode first.
  static codecs() {
    return Object.keys(PlayerFeed.#CODECS).filter((codec) => PlayerFeed.#takes(codec, false));
  }

  static #type(codec, withSound) {
    return `video/mp4; codecs="${PlayerFeed.#CODECS[codec]}${withSound ? ",opus" : ""}"`;
  }

  static #takes(codec, withSound) {
    return Boolean(window.MediaSource?.isTypeSupported(PlayerFeed.#type(codec, withSound)));
  }

  // options: {codec, hasSound, pieceSeconds, addressOf(parameters), onPiece(), onError(error)}
  constructor(element, options) {
    this.#options = options;
    const withSound = options.hasSound && PlayerFeed.#takes(options.codec, true);
    this.format = { codec: options.codec, sound: Number(withSound) };
    this.address = URL.createObjectURL(this.#source);
    this.#source.addEventListener("sourceopen", () => {
      if (this.#isClosed) return;
      this.#source.duration = PlayerFeed.#LONGEST_VIDEO_SECONDS; // a header's length may be too short
      this.#buffer = this.#source.addSourceBuffer(PlayerFeed.#type(options.codec, withSound));
      this.#fill();
    }, { once: true });
    element.src = this.address;
  }

  close() {
    this.#isClosed = true;
    this.#request?.controller.abort();
    URL.revokeObjectURL(this.address);
  }

  // Tell whether the picture at a time is in the buffer.
  has(seconds) {
    return this.#holds(this.#indexAt(seconds));
  }

  // Say which stretch should be in the buffer. A piece on its way that lies outside is abandoned.
  want(fromSeconds, toSeconds, isHint) {
    this.#wanted = { first: this.#indexAt(fromSeconds), last: this.#indexAt(toSeconds), isHint, fromSeconds };
    const { first, last } = this.#wanted;
    const index = this.#request?.index;
    const holdsUpThePicture = index !== first && !this.#holds(first);
    if (index < first || index > last + 1 || holdsUpThePicture) this.#request?.controller.abort();
    this.#fill();
  }

  get #lastIndex() {
    return this.endSeconds === null ? Infinity : Math.max(Math.ceil(this.endSeconds / this.#options.pieceSeconds - 1e-4) - 1, 0);
  }

  #indexAt(seconds) {
    return Math.min(Math.floor(seconds / this.#options.pieceSeconds), this.#lastIndex);
  }

  // A browser that is short of memory drops pieces by itself, so the buffer has the last word.
  #holds(index) {
    if (!this.#bytesByIndex.has(index)) return false;
    const { pieceSeconds } = this.#options;
    const middle = (index * pieceSeconds + Math.min((index + 1) * pieceSeconds, this.endSeconds ?? Infinity)) / 2;
    const ranges = this.#buffer.buffered;
    return Array.from({ length: ranges.length }).some((_, k) => ranges.start(k) <= middle && middle <= ranges.end(k));
  }

  #firstMissing() {
    const last = Math.min(this.#wanted.last, this.#lastIndex);
    for (let index = Math.min(this.#wanted.first, last); index >= 0 && index <= last; index++) {
      if (!this.#holds(index)) return index;
    }
    return null;
  }

  async #fill() {
    if (this.#isFilling || !this.#buffer) return;
    this.#isFilling = true;
    try {
      for (let index; !this.#isClosed && (index = this.#firstMissing()) !== null;) {
        if (index === this.#refusal?.index) { // which is said only when the picture gets there
          if (index * this.#options.pieceSeconds - this.#wanted.fromSeconds < PlayerFeed.#STALL_SECONDS) throw this.#refusal.error;
          break;
        }
        await this.#load(index);
        if (!this.#isClosed) this.#options.onPiece();
      }
      // A decoder gives up its last frames only when it is told that no more will come.
      const reachesTheEnd = !this.#isClosed && this.#wanted.last >= this.#lastIndex && this.#firstMissing() === null;
      if (reachesTheEnd && this.#source.readyState === "open") this.#source.endOfStream();
    } catch (error) {
      if (!this.#isClosed) this.#options.onError(error);
    }
    this.#isFilling = false;
  }

  async #load(index) {
    const controller = new AbortController();
    this.#request = { index, controller };
    this.#buffer.timestampOffset = index * this.#options.pieceSeconds; // which also reopens an ended stream
    let answer;
    try {
      const address = this.#options.addressOf({ index, ...this.format, hint: Number(this.#wanted.isHint) });
      answer = await playerFetch(address, controller.signal);
    } catch (error) {
      if (controller.signal.aborted) return;
      this.#refusal = { index, error };
      return;
    } finally {
      this.#request = null;
    }
    if (answer.headers.has("X-End-Seconds")) this.endSeconds = Number(answer.headers.get("X-End-Seconds"));
    if (index > this.#lastIndex) return;
    this.reachedSeconds = Math.max(this.reachedSeconds, (index + 1) * this.#options.pieceSeconds);
    await this.#makeRoom();
    // After a long frame, Firefox would take a piece from further on to follow it, and misplace it.
    if (index !== this.#appendedIndex + 1) this.#buffer.abort();
    this.#appendedIndex = index;
    await this.#change(() => this.#buffer.appendBuffer(answer.body));
    this.#bytesByIndex.set(index, answer.body.byteLength);
    if (!this.#holds(index)) throw new Error("The browser dropped a piece.");
  }

  async #makeRoom() {
    const { pieceSeconds } = this.#options;
    const distance = (index) => Math.abs(index - this.#wanted.first);
    const sizeBytes = () => [...this.#bytesByIndex.values()].reduce((sum, bytes) => sum + bytes, 0);
    while (this.#bytesByIndex.size >= PlayerFeed.#MOST_PIECES || sizeBytes() > PlayerFeed.#MOST_BYTES) {
      const unwanted = [...this.#bytesByIndex.keys()].filter((index) => index < this.#wanted.first - 1 || index > this.#wanted.last);
      if (!unwanted.length) return;
      const farthest = unwanted.reduce((far, index) => (distance(index) > distance(far) ? index : far));
      this.#bytesByIndex.delete(farthest);
      await this.#change(() => this.#buffer.remove(farthest * pieceSeconds, (farthest + 1) * pieceSeconds));
    }
  }

  #change(begin) {
    return new Promise((resolve) => {
      begin();
      this.#buffer.addEventListener("updateend", resolve, { once: true });
    });
  }
}
