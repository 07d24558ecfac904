// Finds the time of the frame that lies so many stored frames from another.

// With a server, every frame's time is known, so a varying rate does no harm.
class PlayerSteps {
  static #MOST_KEPT_PIECES = 64;

  #framesOf;
  #pieceSeconds;
  #framesByIndex = new Map();

  // framesOf(index) gives {starts, next_start}: when each frame that a piece shows appears, and
  // when the one after them does, which is null at the video's end.
  constructor(framesOf, pieceSeconds) {
    this.#framesOf = framesOf;
    this.#pieceSeconds = pieceSeconds;
  }

  async timeAfter(seconds, frames) {
    let frame = await this.#frameAt(seconds + PLAYER_SLACK_SECONDS);
    for (let left = frames; left > 0 && frame.nextStart !== null; left--) frame = await this.#frameAt(frame.nextStart + PLAYER_SLACK_SECONDS);
    for (let left = frames; left < 0 && frame.start > 0; left++) frame = await this.#frameAt(Math.max(frame.start - PLAYER_SLACK_SECONDS, 0));
    return frame.start;
  }

  async #frameAt(seconds) {
    const index = Math.floor(seconds / this.#pieceSeconds);
    if (!this.#framesByIndex.has(index)) {
      if (this.#framesByIndex.size >= PlayerSteps.#MOST_KEPT_PIECES) this.#framesByIndex.clear();
      this.#framesByIndex.set(index, await this.#framesOf(index));
    }
    const { starts, next_start } = this.#framesByIndex.get(index);
    const position = Math.max(starts.findLastIndex((start) => start <= seconds), 0);
    return { start: starts[position], nextStart: starts[position + 1] ?? next_start };
  }
}

// With no server, the browser is asked when two frames start, and the rate is taken to be steady.
class PlayerOfflineSteps {
  static #USUAL_PERIOD_SECONDS = 1 / 25;
  static #PATIENCE_MS = 300;

  #element;
  #grid = null; // {start, period}, in seconds

  constructor(element) {
    this.#element = element;
  }

  async timeAfter(seconds, frames) {
    const { start, period } = (this.#grid ??= await this.#measure());
    const number = Math.floor((seconds + PLAYER_SLACK_SECONDS - start) / period) + frames;
    const last = Math.ceil((this.#element.duration - PLAYER_SLACK_SECONDS - start) / period) - 1;
    return Math.max(start + Math.min(number, last) * period, 0);
  }

  // Times may be rounded to milliseconds, so the period is refined over ever more frames.
  async #measure() {
    const { duration } = this.#element;
    const start = await this.#frameStartAt(Math.min(1.5, duration / 2));
    const before = start && await this.#frameStartAt(start - PLAYER_SLACK_SECONDS);
    if (before === null || !(before < start)) return { start: 0, period: PlayerOfflineSteps.#USUAL_PERIOD_SECONDS };
    let period = start - before;
    for (let count = 1, most; count < (most = Math.floor((duration - start) / period) - 2);) {
      count = Math.min(count * (count < 100 ? 6 : 12), most);
      const later = await this.#frameStartAt(start + (count + 0.5) * period);
      if (!(later > start)) break;
      period = (later - start) / count;
    }
    return { start, period };
  }

  // Return when the frame that is on screen at a time starts, or null if the browser does not say.
  async #frameStartAt(seconds) {
    const element = this.#element;
    if (!element.requestVideoFrameCallback) return null;
    let start = null;
    for (const attempt of [seconds, 0, seconds]) { // a frame that is on screen already may not be reported
      let request;
      const shown = new Promise((resolve) => {
        request = element.requestVideoFrameCallback((_, frame) => resolve(frame.mediaTime));
      });
      const givenUp = new Promise((resolve) => {
        const wait = () => setTimeout(() => (element.seeking ? wait() : resolve(null)), PlayerOfflineSteps.#PATIENCE_MS);
        wait();
      });
      element.currentTime = attempt;
      start = await Promise.race([shown, givenUp]);
      element.cancelVideoFrameCallback(request);
      if (start !== null && attempt === seconds) break;
    }
    return start;
  }
}
