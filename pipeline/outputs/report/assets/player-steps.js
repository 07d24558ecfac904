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

// With no server, only the video's rate is known, and it is taken to be steady.
class PlayerOfflineSteps {
  static #USUAL_FPS = 25;

  #element;
  #fps;

  constructor(element, fps) {
    this.#element = element;
    this.#fps = fps || PlayerOfflineSteps.#USUAL_FPS;
  }

  async timeAfter(seconds, frames) {
    const last = Math.ceil((this.#element.duration - PLAYER_SLACK_SECONDS) * this.#fps) - 1;
    const number = Math.min(Math.floor((seconds + PLAYER_SLACK_SECONDS) * this.#fps), last) + frames;
    return Math.max(Math.min(number, last), 0) / this.#fps;
  }
}
