// Choosing, adding and renaming classes.

const classOptions = (review) => review.classes.map((label) => ({ value: label, text: label, colour: review.colourOf(label) }));

// Asks for any class, or for a new one, which is then added.
function pickClass({ review, editor }, title, onPick) {
  const mayAdd = (name) => !review.isOfBoundaries && !review.store.names.objectionTo(name);
  pick(title, classOptions(review), (label) => (review.classes.includes(label) || editor.addClass(label)) && onPick(label), {
    placeholder: review.classes.length ? "Type a class, or a new name" : "Type a name for the first class",
    extraFor: (name) => mayAdd(name) && { value: name, text: `Add the class “${name}”` },
  });
}

function pickFilter(review, onPick) {
  pick("Show only one class", [{ value: null, text: "All classes" }, ...classOptions(review)], onPick, { current: review.chosenClass });
}

function editClasses({ review, editor }) {
  const [rows, problem] = [element("div", { id: "class-rows" }), element("p", { id: "class-problem", role: "alert" })];
  const isAllowed = (name, renamed) => {
    problem.textContent = review.store.names.objectionTo(name, renamed);
    if (problem.textContent) problem.scrollIntoView({ block: "nearest" });
    return !problem.textContent;
  };
  const rowOf = (label, index) => {
    const input = element("input", { type: "text", value: label, maxlength: 200, "aria-label": `The name of class ${index + 1}` });
    input.onchange = () => {
      const [name, present] = [tidyName(input.value), review.present(label)];
      if (name !== present && isAllowed(name, present)) editor.renameClass(present, name);
      input.value = review.present(label);
    };
    const key = index < DIGIT_CLASSES ? element("kbd", {}, index + 1) : swatch(review.colourOf(label));
    return element("label", { class: "class-row", style: `--class: ${review.colourOf(label)}` }, key, input);
  };
  const name = element("input", { id: "new-class", type: "text", maxlength: 200, placeholder: "A new class, such as “grooming”", "aria-label": "A new class", autocomplete: "off", "data-first": true });
  const add = () => {
    if (!isAllowed(tidyName(name.value)) || !editor.addClass(tidyName(name.value))) return;
    rows.append(rowOf(review.classes.at(-1), review.classes.length - 1));
    name.value = "";
    name.scrollIntoView({ block: "center" });
  };
  name.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && add());
  rows.append(...review.classes.map(rowOf));
  openDialog(
    "class-editor",
    "Classes",
    element("p", { class: "muted" }, "The first nine have the digits as their keys, and C finds any. To rename one, type over it and press Enter."),
    rows,
    element("div", { class: "class-row" }, name, element("button", { id: "add-class", class: "primary", onclick: add }, "Add")),
    problem,
  );
}
