// The page's dialogs and passing messages. While a dialog is open, it has all the keys.

const TOAST_MS = 4000;
let toastTimer = 0;

function toast(text, { isError = false } = {}) {
  Object.assign(byId("toast"), { textContent: text, className: isError ? "shown error" : "shown" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").classList.remove("shown"), isError ? 3 * TOAST_MS : TOAST_MS);
}

function openDialog(id, title, ...children) {
  const close = element("button", { class: "quiet", "aria-label": "Close", onclick: () => dialog.close() }, element("kbd", {}, "Esc"));
  const body = element("div", { class: "dialog-body", tabindex: 0, autofocus: true }, ...children);
  const dialog = element("dialog", { id, "aria-label": title }, element("header", {}, element("h2", {}, title), close), body);
  dialog.onclose = () => dialog.remove();
  dialog.addEventListener("mousedown", (event) => event.target === dialog && dialog.close());
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector("[data-first]")?.focus();
  return dialog;
}

// Lets a person find one of some options by typing, or click it. It stands in for a <select>, which
// would keep the keys after a click.
//   options    [{value, text, colour}]
//   extraFor   gives one more option for the typed text, or null
function pick(title, options, onPick, { current, placeholder = "Type to find", extraFor = () => null } = {}) {
  let [shown, index] = [options, Math.max(options.findIndex((option) => option.value === current), 0)];
  const list = element("div", { id: "options", role: "listbox", "aria-label": title });
  const input = element("input", { type: "text", role: "combobox", placeholder, "aria-label": placeholder, "aria-controls": "options", "aria-expanded": "true", autocomplete: "off", "data-first": true });
  const choose = (option) => {
    dialog.close();
    onPick(option.value);
  };
  const draw = () => {
    list.replaceChildren(...shown.map((option, place) => element(
      "div",
      { id: `option-${place}`, role: "option", "aria-selected": String(place === index), onclick: () => choose(option) },
      option.colour && swatch(option.colour),
      element("span", {}, option.text),
    )));
    input.setAttribute("aria-activedescendant", `option-${index}`);
    list.children[index]?.scrollIntoView({ block: "nearest" });
  };
  input.oninput = () => {
    const query = searchable(tidyName(input.value));
    const rank = ({ text }) => (searchable(text) === query ? -1 : searchable(text).indexOf(query));
    const matches = options.filter(({ text }) => searchable(text).includes(query)).sort((a, b) => rank(a) - rank(b));
    [shown, index] = [query ? [...matches, extraFor(tidyName(input.value))].filter(Boolean) : options, 0];
    draw();
  };
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || (!step && event.key !== "Enter")) return;
    event.preventDefault();
    if (step) index = clamp(index + step, 0, shown.length - 1);
    else if (shown[index] && !event.repeat) choose(shown[index]);
    draw();
  };
  const dialog = openDialog("picker", title, input, list);
  draw();
}

async function showHistory(store) {
  const { edits, total } = await store.history();
  const rows = edits.map(({ time, text, is_undone: isUndone }) => element(
    "li",
    { class: isUndone && "undone" },
    element("span", {}, text),
    element("small", {}, isUndone ? "undone" : dateText(time)),
  ));
  const note = total ? `${counted(total, "edit")}, newest first${total > edits.length ? `; the latest ${edits.length} are shown` : ""}.` : "Nothing has been decided yet.";
  openDialog("history", "History", element("p", { class: "muted" }, note), element("ol", {}, ...rows));
}
