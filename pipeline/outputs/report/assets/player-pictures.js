// Loads posters and strips of thumbnails, which the server may have to decode first.
// A browser has six connections to a server. These take one each, so saving never waits for them.
class PlayerPictures {
  #addressByImage = new Map(); // the posters that wait, in the order asked
  #isLoadedByAddress = new Map(); // false for a poster that could not be made
  #poster = null; // {image, address, controller}: the one on its way
  #strip = null;

  showPoster(image, address) {
    this.#addressByImage.delete(image);
    if (this.#isLoadedByAddress.get(address)) {
      image.src = address;
      return;
    }
    image.removeAttribute("src");
    if (!this.#isLoadedByAddress.has(address)) this.#addressByImage.set(image, address);
    queueMicrotask(() => this.#loadPosters()); // by when the image is in the document
  }

  // Return the strip as an image, or null if it cannot be made or another is asked for meanwhile.
  async loadStrip(address) {
    this.#strip?.abort();
    const { signal } = (this.#strip = new AbortController());
    try {
      await playerFetch(address, signal);
      const image = Object.assign(new Image(), { src: address }); // from the browser's cache
      await image.decode();
      return signal.aborted ? null : image;
    } catch {
      return null;
    }
  }

  async #loadPosters() {
    for (const image of this.#addressByImage.keys()) {
      if (!image.isConnected) this.#addressByImage.delete(image);
    }
    const addresses = [...this.#addressByImage.values()];
    if (this.#poster && !addresses.includes(this.#poster.address)) this.#poster.controller.abort();
    if (this.#poster || !addresses.length) return;

    const { address, controller } = (this.#poster = { address: addresses[0], controller: new AbortController() });
    const isLoaded = await playerFetch(address, controller.signal).then(() => true, () => false);
    this.#poster = null;
    if (!controller.signal.aborted) {
      this.#isLoadedByAddress.set(address, isLoaded);
      for (const [image, awaited] of [...this.#addressByImage]) {
        if (awaited === address) this.showPoster(image, address);
      }
    }
    this.#loadPosters();
  }
}
