// A list box of any length, of which only the rows in view exist.

class VirtualList {
  #items = [];
  #current = -1;

  // `rowOf(item)` returns a row's element, and `onPick(item)` hears of a click.
  constructor(box, rowHeightPx, rowOf, onPick) {
    Object.assign(this, { box, rowHeightPx, rowOf, onPick, rows: element("div", { class: "rows", role: "presentation" }) });
    box.append(this.rows);
    box.onscroll = () => this.#draw();
    new ResizeObserver(() => this.#draw()).observe(box);
  }

  show(items, current) {
    [this.#items, this.#current] = [items, items.indexOf(current)];
    this.rows.style.height = `${items.length * this.rowHeightPx}px`;
    if (this.isRevealDue && this.#current >= 0) {
      // A row's worth of room on either side shows what comes next.
      const [top, room] = [this.#current * this.rowHeightPx, this.rowHeightPx];
      this.box.scrollTop = clamp(this.box.scrollTop, top + 2 * room - this.box.clientHeight, top - room);
    }
    this.isRevealDue = false;
    this.#draw();
  }

  // Has the next show() scroll to the current row.
  reveal() {
    this.isRevealDue = true;
  }

  #draw() {
    const first = Math.floor(this.box.scrollTop / this.rowHeightPx);
    const inView = this.#items.slice(first, first + Math.ceil(this.box.clientHeight / this.rowHeightPx) + 1);
    this.box.removeAttribute("aria-activedescendant");
    this.rows.replaceChildren(...inView.map((item, offset) => {
      const index = first + offset;
      const row = filled(this.rowOf(item), {
        id: `${this.box.id}-${index}`,
        role: "option",
        "aria-selected": String(index === this.#current),
        "aria-posinset": index + 1,
        "aria-setsize": this.#items.length,
        // A row may be replaced before the button is let go, and would then get no click.
        onmousedown: (event) => {
          event.preventDefault();
          document.activeElement.blur();
          if (event.button === 0) this.onPick(item);
        },
      }, []);
      Object.assign(row.style, { top: `${index * this.rowHeightPx}px`, height: `${this.rowHeightPx}px` });
      if (index === this.#current) this.box.setAttribute("aria-activedescendant", row.id);
      return row;
    }));
  }
}
