// The tracks of a timeline. Each function returns one, which draws only what is in view.

const SEGMENT_PX = 24;
const MOST_ROWS = 5;
const THUMBNAIL_PX = { width: 96, height: 54 }; // of each still in a video's strip
const TICK_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400];
const FILL_OPACITY = { open: 0.22, skipped: 0.22, rejected: 0, settled: 0.1, watched: 0.35 }; // any other is solid

// Returns the bytes of class scores or of a similarity matrix, which are decoded only once.
function levelsOf(curves) {
  if (!curves.levels) {
    const text = atob(curves.data);
    curves.levels = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  }
  return curves.levels;
}

function rulerTrack() {
  const paint = (timeline, top, height) => {
    const { context, from, to } = timeline;
    const step = TICK_SECONDS.find((seconds) => timeline.x(from + seconds) - GUTTER_PX >= 70) ?? TICK_SECONDS.at(-1);
    context.fillStyle = timeline.colours.muted;
    for (let tick = Math.ceil(from / step); tick * step <= to; tick++) {
      const [x, text] = [Math.round(timeline.x(tick * step)), clock(tick * step, step < 1 ? 1 : 0)];
      context.fillRect(x, top + 6, 1, height);
      if (x + 5 + context.measureText(text).width < timeline.width) context.fillText(text, x + 5, top + height / 2 + 1);
    }
  };
  return { title: "Time", height: 20, isRuler: true, paint };
}

// Draws each thumbnail at its time, but for those that would cover another. The image may be null as yet.
function thumbnailTrack(image) {
  const paint = (timeline, top, height) => {
    const [count, width] = [(image?.width ?? 0) / THUMBNAIL_PX.width, (height * THUMBNAIL_PX.width) / THUMBNAIL_PX.height];
    let free = -Infinity;
    for (let index = 0; index < count; index++) {
      const left = timeline.x(((index + 0.5) / count) * timeline.duration) - width / 2;
      if (left < free) continue;
      timeline.context.drawImage(image, index * THUMBNAIL_PX.width, 0, THUMBNAIL_PX.width, THUMBNAIL_PX.height, left, top, width, height);
      free = left + width + 2;
    }
  };
  return { title: "Stills", height: innerHeight > 900 ? THUMBNAIL_PX.height : 32, paint };
}

// Puts overlapping segments into rows below each other. They come in order of their starts.
function inRows(segments, mostRows) {
  const ends = [];
  const rows = segments.map(({ start, end }) => {
    let row = ends.findIndex((rowEnd) => rowEnd <= start);
    if (row < 0) row = Math.min(ends.length, mostRows - 1);
    ends[row] = Math.max(end, start + 0.001, ends[row] ?? 0); // so that nothing starts on top of a point
    return row;
  });
  return { rows, rowCount: Math.max(ends.length, 1) };
}

// `unknown` is the time of which the truth says nothing. It is shaded, so as not to be taken for background.
function segmentTrack(title, segments, review, { isMovable = true, rowPx = SEGMENT_PX, mostRows = MOST_ROWS, unknown = [] } = {}) {
  const { rows, rowCount } = inRows(segments, mostRows);
  const paint = (timeline, top, height) => {
    for (const [start, end] of unknown) if (timeline.inView({ start, end })) paintUnknown(timeline, start, end, top, height);
    const paintOne = (segment, index) => {
      const isDragged = timeline.drag !== null && timeline.drag.segment.id === segment.id;
      const times = isDragged ? timeline.drag.times : segment;
      if (!timeline.inView(times)) return;
      const [left, right] = [timeline.x(times.start), timeline.x(times.end)];
      const spare = Math.max(2 - (right - left), 0) / 2;
      const box = { segment, isMovable, left: left - spare, right: right + spare, top: top + rows[index] * rowPx, bottom: top + (rows[index] + 1) * rowPx };
      paintSegment(timeline, box, review.colourOf(segment.label), segment === timeline.selected || isDragged);
      timeline.boxes.push(box);
    };
    segments.forEach((segment, index) => segment === timeline.selected || paintOne(segment, index));
    if (segments.includes(timeline.selected)) paintOne(timeline.selected, segments.indexOf(timeline.selected));
  };
  return { title, height: rowCount * rowPx, paint };
}

function paintUnknown(timeline, start, end, top, height) {
  const { context, colours } = timeline;
  const [left, right] = [Math.max(timeline.x(start), GUTTER_PX), Math.min(timeline.x(end), timeline.width)];
  context.fillStyle = colours.unknown;
  context.fillRect(left, top, right - left, height);
  context.fillStyle = colours.text;
  if (right - left > 80) context.fillText("not labelled", left + 6, top + SEGMENT_PX / 2 + 1);
}

function paintSegment(timeline, { segment, isMovable, left, right, top, bottom }, colour, isSelected) {
  const { context, colours } = timeline;
  const [opacity, middle] = [FILL_OPACITY[segment.state] ?? 1, (top + bottom) / 2];
  const isFaint = segment.state === "rejected" || segment.state === "settled";
  [left, right] = [Math.max(left, 0), Math.min(right, timeline.width + 20)];
  context.fillStyle = context.strokeStyle = segment.state === "rejected" ? colours.muted : colour;
  if (segment.start !== segment.end && right - left < 5 && !isSelected) {
    context.globalAlpha = isFaint ? 0.2 : Math.max(opacity, 0.5);
    context.fillRect(left, top + 3, right - left, bottom - top - 6);
    context.globalAlpha = 1;
    return;
  }
  context.save();
  context.beginPath();
  if (segment.start === segment.end) for (const [dx, dy] of [[0, -8], [6, 0], [0, 8], [-6, 0]]) context.lineTo(left + 1 + dx, middle + dy);
  else context.roundRect(left + 0.5, top + 2.5, right - left - 1, bottom - top - 5, 4);
  context.closePath();
  context.globalAlpha = opacity;
  context.fill();
  context.globalAlpha = isFaint && !isSelected ? 0.45 : 1;
  if (isSelected) Object.assign(context, { strokeStyle: colours.text, lineWidth: 2 });
  else if (segment.state === "skipped" || segment.state === "rejected") context.setLineDash([3, 2]);
  context.stroke();
  context.fillStyle = opacity === 1 ? "#fff" : colours.text;
  const hasGrips = isSelected && isMovable && right - left > 24;
  if (hasGrips) for (const x of [left + 4, right - 6]) context.fillRect(x, middle - 5, 2, 10);
  if (right - left > 30) {
    const [sign, textLeft] = [{ accepted: "✓ ", rejected: "✕ " }[segment.state] ?? "", Math.max(left, GUTTER_PX) + (hasGrips ? 11 : 6)];
    context.fillText(shortened(context, sign + (segment.label || "watched"), right - textLeft - (hasGrips ? 9 : 3)), textLeft, middle + 1);
  }
  context.restore();
}

// Returns as much of a text as fits. Pointing at its segment shows all of it.
function shortened(context, text, widthPx) {
  const fitting = Math.floor((text.length * widthPx) / context.measureText(text).width);
  return fitting >= text.length ? text : fitting > 2 ? `${text.slice(0, fitting - 2)}…` : "";
}

let drawnCurves = {}; // They are the slowest thing to draw, and no decision changes them.

// Where a pixel holds many points of a curve, the highest is drawn, so that no short event is lost.
function scoreTrack(curves, review) {
  const paintCurves = (timeline, context, height) => {
    const [{ duration }, levels] = [timeline, levelsOf(curves)];
    const points = levels.length / curves.columns;
    const [first, stop] = [Math.max(Math.floor((timeline.from / duration) * points) - 1, 0), Math.min(Math.ceil((timeline.to / duration) * points) + 1, points)];
    const stride = Math.ceil((stop - first) / timeline.width);
    curves.names.map((name) => review.present(name)).forEach((label, column) => {
      if (!review.isChosen(label)) return;
      context.beginPath();
      for (let point = first; point < stop; point += stride) {
        let level = 0;
        for (let each = point; each < Math.min(point + stride, points); each++) level = Math.max(level, levels[each * curves.columns + column]);
        context.lineTo(timeline.x(((point + stride / 2) / points) * duration), 2 + (height - 4) * (1 - level / 255));
      }
      Object.assign(context, { strokeStyle: review.colourOf(label), lineWidth: stride > 1 ? 1 : 1.5, lineJoin: "bevel" }).stroke();
    });
  };
  const paint = (timeline, top, height) => {
    const state = JSON.stringify([timeline.from, timeline.to, timeline.canvas.width, height, review.chosenClass, review.classes]);
    if (drawnCurves.curves !== curves || drawnCurves.state !== state) {
      const canvas = new OffscreenCanvas(timeline.canvas.width, height * devicePixelRatio);
      canvas.getContext("2d").scale(devicePixelRatio, devicePixelRatio);
      paintCurves(timeline, canvas.getContext("2d"), height);
      drawnCurves = { curves, state, canvas };
    }
    timeline.context.drawImage(drawnCurves.canvas, 0, top, timeline.width, height);
  };
  return { title: "Score", axis: ["0", "1"], height: innerHeight > 900 ? 72 : 44, paint };
}

function uncertaintyTrack(segments) {
  const paint = (timeline, top, height) => {
    Object.assign(timeline.context, { fillStyle: timeline.colours.muted, globalAlpha: 0.5 });
    for (const { start, end, uncertainty } of segments.filter((segment) => timeline.inView(segment))) {
      const barHeight = Math.max(height * uncertainty, 1);
      timeline.context.fillRect(timeline.x(start), top + height - barHeight, Math.max(timeline.x(end) - timeline.x(start), 2), barHeight);
    }
  };
  return { title: "Uncertainty", axis: ["0", "1"], height: 26, paint };
}

// Draws each proposal at the height of its score.
function proposalTrack(proposals) {
  const paint = (timeline, top, height) => {
    for (const [start, end, score] of proposals.filter(([start, end]) => timeline.inView({ start, end }))) {
      Object.assign(timeline.context, { fillStyle: timeline.colours.accent, globalAlpha: 0.25 + 0.7 * score });
      timeline.context.fillRect(timeline.x(start), top + (height - 2) * (1 - score), Math.max(timeline.x(end) - timeline.x(start), 2), 2);
    }
  };
  return { title: "Proposals", axis: ["score 0", "1"], height: 72, paint };
}

// Draws each click's extent after every update, from the first at the top to the last.
function plateauTrack(plateaus, review) {
  const paint = (timeline, top, height) => {
    const { context } = timeline;
    for (const [label, click, history] of plateaus.filter(([label]) => review.isChosen(review.present(label)))) {
      const step = (height - 8) / history.length;
      Object.assign(context, { fillStyle: review.colourOf(review.present(label)), globalAlpha: 1 }).fillRect(timeline.x(click) - 2, top, 4, 7);
      context.globalAlpha = 0.45;
      context.beginPath();
      history.forEach(([start, end], update) => context.rect(timeline.x(start), top + 8 + update * step, timeline.x(end) - timeline.x(start), step));
      context.fill();
    }
  };
  return { title: "Plateaus", axis: ["last update", "click"], height: 90, paint };
}

// Draws the similarity matrix around a time, and returns the times of its first and last steps.
// A video's matrix is kept as a band along its diagonal; the corners beyond that stay blank.
function drawSimilarity(canvas, video, time) {
  const [levels, band, size] = [levelsOf(video.similarity), video.similarity.columns, canvas.width];
  const steps = levels.length / band;
  const here = Math.floor((time / video.duration) * steps);
  const first = Math.max(Math.min(here - (size >> 1), steps - size), 0);
  const image = new ImageData(size, size);
  for (let row = 0; row < size; row++) {
    for (let column = 0; column < size; column++) {
      const [low, apart] = [first + Math.min(row, column), Math.abs(row - column)];
      if (apart >= band || low + apart >= steps) continue;
      const level = levels[low * band + apart] / 255;
      const colour = !apart && low === here ? [224, 36, 58] : [20 + 235 * level ** 3, 30 + 205 * level ** 1.5, 110 - 40 * level];
      image.data.set([...colour, 255], 4 * (row * size + column));
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  return [first, first + size].map((step) => (step / steps) * video.duration);
}
