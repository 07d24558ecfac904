// Which key gives which command, and the sheet that lists them. A view that lacks a command ignores its key.

// Each row is the keys as the sheet shows them, what they do, and the command of each.
const KEY_GROUPS = [
  ["Decide", [
    ["A", "Accept", { a: "accept" }],
    ["R", "Reject", { r: "reject" }],
    ["S", "Skip", { s: "skip" }],
    ["L", "Accept as another class", { l: "relabel" }],
    ["U", "Reset the one just decided", { u: "reset", delete: "reset", backspace: "reset" }],
    ["↑ ↓", "Previous, next segment", { arrowup: "previous", arrowdown: "next" }],
    ["I O", "Start, end at the playhead", { i: "setStart", o: "setEnd" }],
    ["← →", "Move it; with Shift, only its end", { arrowleft: "left", arrowright: "right" }],
  ]],
  ["In the queue", [
    ["1…9", "Accept as that class", {}],
    ["V", "See it in its video", { v: "showVideos" }],
    ["X", "Switch to the other queue", { x: "otherQueue" }],
    ["Esc", "Put moved ends back", { escape: "escape" }],
  ], "live"],
  ["In a video", [
    ["1…9", "Start or end a span; with Shift, a point", {}],
    ["C", "The same for any class, by name", { c: "findClass" }],
    ["N", "A new segment at the playhead", { n: "add" }],
    ["W", "Watched it all; with Shift, start or end a watched stretch", { w: "watched", "shift+w": "watchStretch" }],
    ["Enter", "Accept the rest, and go on", { enter: "finish" }],
    ["Esc", "Drop running spans; select nothing", {}],
    ["J K", "Next, previous video", { j: "nextVideo", k: "previousVideo" }],
    ["/", "Find a video", { "/": "search" }],
    ["+ − 0", "Zoom in, out, to all", { "+": "zoomIn", "=": "zoomIn", "-": "zoomOut", 0: "zoomAll" }],
  ]],
  ["Play", [
    ["Space", "Play or pause", { " ": "play" }],
    [", .", "One frame back, on", { ",": "frameBack", ".": "frameOn" }],
    ["← →", "With nothing selected, 5 s; with Shift, a minute", {}],
    ["[ ]", "Slower, faster", { "[": "slower", "]": "faster" }],
    ["M", "Sound on or off", { m: "mute" }],
  ]],
  ["Anywhere", [
    ["Z", "Undo; with Shift, redo", { z: "undo", "shift+z": "redo", "control+z": "undo", "control+shift+z": "redo", "control+y": "redo" }],
    ["H", "History", { h: "history" }],
    ["E", "Add and rename classes", { e: "editClasses" }],
    ["F", "Show only one class", { f: "filter" }],
    ["Q V P", "Queue, videos, progress", { q: "showQueue", p: "showProgress" }, "live"],
    ["T", "With Shift, retrain", { "shift+t": "retrain" }, "live"],
    ["?", "These keys", { "?": "help" }],
  ]],
];
const COMMAND_BY_KEY = new Map(KEY_GROUPS.flatMap(([, rows]) => rows.flatMap(([, , commands]) => Object.entries(commands))));

// While a list has the focus, the arrows go through it, and Enter accepts nothing.
const COMMANDS_IN_LISTS = { list: { next: "nextVideo", previous: "previousVideo", finish: "" }, segments: { finish: "" } };

// A held key repeats only these, so that it never decides what nobody has seen.
const REPEATING = new Set(["next", "previous", "left", "right", "frameBack", "frameOn", "nextVideo", "previousVideo", "zoomIn", "zoomOut"]);

// These move on to another segment or video, which the second half of a double click would then decide unseen.
const MOVING_ON = "#accept, #reject, #finish, #queue-accept, #queue-reject, #queue-skip, [data-view=queue] .chip";

// Returns the command of a key press, with a class's index for a digit, or else null.
function commandOf(event) {
  const key = event.key.toLowerCase();
  if (isForControl(event.target, key)) return null;
  // On some keyboards, brackets need AltGr, which some systems report as Control and Alt.
  const isControlled = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  const shift = event.shiftKey ? "shift+" : "";
  if (isControlled) return { name: COMMAND_BY_KEY.get(`control+${shift}${key}`) };
  const isBracket = "[]".includes(key);
  if (event.altKey && !isBracket) return null;
  // A digit is known by its place, as Shift and other layouts give its key other characters.
  const digit = !isBracket && (/^Digit([1-9])$/.exec(event.code) ?? /^([1-9])$/.exec(key));
  if (digit) return { name: "useClass", index: digit[1] - 1 };
  const name = COMMAND_BY_KEY.get(shift + key) ?? COMMAND_BY_KEY.get(key);
  return { name: COMMANDS_IN_LISTS[event.target.id]?.[name] ?? name };
}

// A control that has the focus keeps the keys that it needs, and no others.
function isForControl(target, key) {
  if (document.querySelector("dialog[open]")) return true;
  if (target.closest("dialog")) return false; // it has been closed, and keeps the focus for a moment
  if (target.matches("input:not([type=range])")) return true;
  if (target.matches("input")) return key.startsWith("arrow");
  return target.matches("button, a, summary") && [" ", "enter"].includes(key);
}

// Has `run(name, details)` hear of each key and button whose command `knows(name)` accepts.
function listenForCommands(knows, run) {
  addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault(); // it would press a button again and again
    const command = commandOf(event);
    if (!command || !knows(command.name)) return;
    event.preventDefault();
    if (!event.repeat || REPEATING.has(command.name)) run(command.name, { index: command.index, shiftKey: event.shiftKey });
  }, true);
  addEventListener("click", (event) => {
    const button = event.target.closest("[data-command]");
    // After the mouse has used a control, Space and the arrows are the player's again.
    if (event.detail && !event.target.closest("dialog")) event.target.closest("button, a")?.blur();
    if (event.detail > 1 && button?.matches(MOVING_ON)) return;
    if (button && knows(button.dataset.command)) run(button.dataset.command, { index: Number(button.dataset.index), shiftKey: event.shiftKey });
  });
  addEventListener("pointerup", () => document.activeElement.matches("input[type=range]") && setTimeout(() => byId("threshold").blur()));
}

function showKeys(isLive) {
  const isShown = (entry) => isLive || entry.at(-1) !== "live";
  const groups = KEY_GROUPS.filter(isShown).map(([title, rows]) => element("section", {}, element("h3", {}, title), element(
    "dl",
    {},
    ...rows.filter(isShown).flatMap(([keys, text]) => [element("dt", {}, ...keys.split(" ").map((key) => element("kbd", {}, key))), element("dd", {}, text)]),
  )));
  openDialog("keys", "Keys", element("div", { class: "columns" }, ...groups));
}
