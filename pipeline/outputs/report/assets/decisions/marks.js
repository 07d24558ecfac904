// Marks and edits, in the shape that the server's journal has too. Times are in seconds.
//
// A mark is {verdict, label, start, end, candidate, is_in_labels, undecided, classes}.
// An edit is {id, text, video, marks: {id: mark or null}, add_class, rename_class}, and one step of undo.
//
// A store keeps them. LocalStore and ServerStore both have:
//   report, names            what the page shows, and the ClassNames
//   marksOf(video)           a video's marks by their ids, given its name
//   settledOf(video)         the indices of its segments that other decisions answer, or null if the store cannot tell
//   isSaving(video, id)      whether a mark has yet to be stored
//   apply(edit)              tells whether it took the edit
//   undo(), redo()           promise {text, video, id, mark} of what they changed, or null
//   undoText, redoText, history(), status
//   onChange(videos), onRefusal(text)    which the page sets

// Returns the id of a decision on a candidate, which is the same in every tab.
const candidateId = ([label, start, end], isInLabels = false) => `${isInLabels ? "label:" : ""}${label}@${start}-${end}`;

// Changes a video's marks, which stay in order of their age, and returns them.
function withMarks(marks, changes) {
  for (const [id, mark] of Object.entries(changes ?? {})) {
    delete marks[id];
    if (mark) marks[id] = mark;
  }
  return marks;
}

// The classes in a stable order, and the present name of each former one.
class ClassNames {
  constructor(classes, renames = {}) {
    this.classes = [...classes];
    this.renames = new Map(Object.entries(renames));
  }

  present(label) {
    return this.renames.get(label) ?? label;
  }

  // Follows an edit. Following it twice does no harm.
  apply({ add_class: added, rename_class: renamed }) {
    if (added && !this.classes.includes(this.present(added))) this.classes.push(added);
    if (!renamed) return;
    const [former, present] = [this.present(renamed[0]), renamed[1]];
    this.classes = [...new Set(this.classes.map((label) => (label === former ? present : label)))];
    for (const [name, meaning] of this.renames) if (meaning === former) this.renames.set(name, present);
    this.renames.set(former, present).delete(present);
  }

  // Returns why a new class, or the one that is being renamed, cannot have a name, or else "".
  objectionTo(name, renamed = null) {
    if (!name || name === "?") return "A class needs a name.";
    const spelling = (label) => searchable(label).replaceAll(" ", "");
    const taken = [...this.classes, ...this.renames.keys()].find((label) => spelling(label) === spelling(name) && this.present(label) !== renamed);
    if (taken === undefined) return "";
    return this.renames.has(taken) ? `“${taken}” is a former name of “${this.present(taken)}”.` : `There is a class “${taken}” already.`;
  }

  get signature() {
    return JSON.stringify([this.classes, [...this.renames]]);
  }
}
