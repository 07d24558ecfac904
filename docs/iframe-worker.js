// Browsers refuse to start a worker for a page that was opened from disk, and the search needs one.
// There, its script runs in a hidden frame instead. The theme's `offline` plugin would fetch such
// a stand-in from the network, unless it is given a file of this name.
if (location.protocol === "file:") {
  window.Worker = class extends EventTarget {
    #loadedFrame;

    constructor(url) {
      super();
      const frame = Object.assign(document.createElement("iframe"), { hidden: true });
      const scope = document.body.appendChild(frame).contentWindow;
      scope.postMessage = (data) => this.dispatchEvent(new MessageEvent("message", { data }));
      this.#loadedFrame = new Promise((resolve) => {
        const script = scope.document.createElement("script");
        script.src = new URL(url, location.href);
        script.onload = () => resolve(scope);
        scope.document.head.append(script);
      });
    }

    async postMessage(data) {
      (await this.#loadedFrame).dispatchEvent(new MessageEvent("message", { data }));
    }
  };
}
