// A canvas of tracks along a time axis, which can be zoomed, panned and dragged. Times are in seconds.

const GUTTER_PX = 92;
const TRACK_GAP_PX = 4;
const GRIP_PX = 6; // how near to a segment's end the pointer takes hold of it
const DRAG_PX = 3; // a press that moves less is a click

class Timeline {
  from = 0;
  to = 1;
  duration = 1;
  canPan = true;
  boxes = []; // where each segment was drawn: {segment, isMovable, left, right, top, bottom}
  drag = null; // {segment, times} while a segment is being dragged
  #tracks = [];
  #held = null; // the box on which the mouse's button is down

  // `listener` has seek(time), pick(segment), timesAfter(segment, by, edge), move(segment, times) and redraw().
  constructor(box, listener) {
    Object.assign(this, { box, listener, canvas: box.querySelector("canvas"), overlay: box.querySelector(".overlay") });
    this.canvas.addEventListener("pointerdown", (event) => event.button === 0 && this.#press(event));
    this.canvas.onpointermove = (event) => this.#hover(event);
    this.canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  x(time) { return GUTTER_PX + ((time - this.from) / (this.to - this.from)) * (this.width - GUTTER_PX); }
  time(x) { return this.from + ((x - GUTTER_PX) / (this.width - GUTTER_PX)) * (this.to - this.from); }
  inView({ start, end }) { return end >= this.from && start <= this.to; }

  view(from, length) {
    length = Math.min(Math.max(length, 1), this.duration);
    this.from = clamp(from, 0, this.duration - length);
    this.to = this.from + length;
  }

  zoom(factor, around) {
    const length = clamp((this.to - this.from) * factor, Math.min(1, this.duration), this.duration);
    this.view(around - ((around - this.from) * length) / (this.to - this.from), length);
  }

  // Brings a segment into view, large enough to take hold of.
  reveal({ start, end }) {
    const length = Math.min(this.to - this.from, Math.max(60 * (end - start), 120));
    if (start < this.from || end > this.to || length < this.to - this.from) {
      const visibleSeconds = Math.max(length, 1.2 * (end - start));
      this.view((start + end - visibleSeconds) / 2, visibleSeconds);
    }
  }

  // Draws tracks, each {title, height, paint(timeline, top, height)}, perhaps with the ends of a vertical `axis`.
  draw(tracks, selected) {
    [this.#tracks, this.selected, this.boxes] = [tracks, selected, []];
    const height = tracks.reduce((total, track) => total + track.height + TRACK_GAP_PX, 0);
    this.canvas.style.height = `${height}px`;
    this.width = Math.max(this.canvas.clientWidth, 2 * GUTTER_PX);
    for (const [side, pixels] of Object.entries({ width: this.width, height })) {
      if (this.canvas[side] !== Math.round(pixels * devicePixelRatio)) this.canvas[side] = Math.round(pixels * devicePixelRatio);
    }
    const style = getComputedStyle(this.canvas);
    this.colours = Object.fromEntries(["text", "muted", "line", "sunken", "surface", "accent", "unknown"].map((name) => [name, style.getPropertyValue(`--${name}`)]));
    const context = (this.context = this.canvas.getContext("2d"));
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, this.width, height);
    context.textBaseline = "middle";
    let top = 0;
    for (const track of tracks) {
      this.#drawGutter(track, top);
      context.save();
      context.beginPath();
      context.roundRect(GUTTER_PX, top, this.width - GUTTER_PX, track.height, track.isRuler ? 0 : 4);
      context.clip();
      context.fillStyle = this.colours.sunken;
      if (!track.isRuler) context.fill();
      context.font = `12px ${style.fontFamily}`;
      track.paint(this, top, track.height);
      context.restore();
      top += track.height + TRACK_GAP_PX;
    }
  }

  // Moves the playhead, and the bands from where spans were started to it. They are [{start, colour}].
  drawPlayhead(time, bands) {
    const place = (seconds) => clamp(this.x(seconds), GUTTER_PX, this.width);
    const nodes = bands.map(({ start, colour }) => {
      const [left, right] = [place(start), place(time)].sort((a, b) => a - b);
      return element("div", { class: "band", style: `left: ${left}px; width: ${right - left}px; --class: ${colour}` });
    });
    if (time >= this.from && time <= this.to) nodes.push(element("div", { class: "playhead", style: `left: ${Math.min(place(time), this.width - 1)}px` }));
    this.overlay.replaceChildren(...nodes);
  }

  // Returns the box at a point, with the end that the point is on, if any. Where boxes touch, the
  // selected one comes first, and then the one that the point is in.
  hit(x, y) {
    const distance = (box) => Math.max(box.left - x, x - box.right, 0);
    const near = this.boxes.filter((box) => x >= GUTTER_PX && y >= box.top && y < box.bottom && distance(box) <= GRIP_PX);
    const box = near.find(({ segment }) => segment === this.selected) ?? near.reverse().sort((a, b) => distance(a) - distance(b))[0];
    if (!box?.isMovable || box.segment.start === box.segment.end) return box;
    const inner = Math.min(GRIP_PX, (box.right - box.left) / 3);
    return { ...box, edge: x < box.left + inner ? "start" : x > box.right - inner ? "end" : null };
  }

  // Lets go of any segment that the mouse holds, so that a drag never ends on another candidate or video.
  letGo({ keepsDrag }) {
    if (this.#held) this.#endPress(keepsDrag);
  }

  #drawGutter({ title, axis, height }, top) {
    const { context } = this;
    const font = getComputedStyle(this.canvas).fontFamily;
    Object.assign(context, { fillStyle: this.colours.muted, font: `10px ${font}`, textAlign: "right" });
    axis?.forEach((text, end) => context.fillText(text, GUTTER_PX - 5, end ? top + 6 : top + height - 5));
    Object.assign(context, { font: `12px ${font}`, textAlign: "left" });
    context.fillText(title, 0, top + height / 2 + 1);
  }

  #hover({ offsetX, offsetY }) {
    const hit = this.hit(offsetX, offsetY);
    this.canvas.style.cursor = hit?.edge ? "ew-resize" : hit ? "pointer" : "default";
    this.canvas.title = hit ? [hit.segment.label, timesText(hit.segment), STATE_NAMES[hit.segment.state]].filter(Boolean).join(" · ") : "";
  }

  #wheel(event) {
    if (!this.canPan || event.offsetX < GUTTER_PX) return;
    event.preventDefault();
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    if (sideways) this.view(this.time(GUTTER_PX + sideways), this.to - this.from);
    else this.zoom(1.002 ** event.deltaY, this.time(event.offsetX));
    this.listener.redraw();
  }

  // A drag moves a segment, scrubs along the ruler, or else pans.
  #press(press) {
    if (press.offsetX < GUTTER_PX) return;
    const [hit, { from, to, canvas, listener }] = [this.hit(press.offsetX, press.offsetY), this];
    const scrubs = !this.canPan || press.offsetY < this.#tracks[0].height;
    const pressedTime = this.time(press.offsetX);
    let isDragged = false;
    this.#held = hit;
    canvas.setPointerCapture(press.pointerId);
    canvas.onpointermove = (event) => {
      const by = ((event.clientX - press.clientX) / (this.width - GUTTER_PX)) * (to - from);
      isDragged ||= Math.abs(event.clientX - press.clientX) > DRAG_PX;
      if (!isDragged) return;
      if (hit?.isMovable) {
        this.drag = { segment: hit.segment, times: listener.timesAfter(hit.segment, by, hit.edge) };
        listener.seek(this.drag.times[hit.edge ?? "start"]);
      } else if (scrubs) listener.seek(pressedTime + by);
      else this.view(from - by, to - from);
      listener.redraw();
    };
    canvas.onpointerup = canvas.onpointercancel = ({ type }) => {
      this.#endPress(type === "pointerup");
      if (type !== "pointerup" || isDragged) return;
      if (hit && this.canPan) listener.pick(hit.segment);
      else listener.seek(pressedTime);
    };
  }

  #endPress(keepsDrag) {
    const { drag } = this;
    this.drag = this.#held = null;
    Object.assign(this.canvas, { onpointermove: (event) => this.#hover(event), onpointerup: null, onpointercancel: null });
    if (drag && keepsDrag) this.listener.move(drag.segment, drag.times);
    this.listener.redraw();
  }
}
