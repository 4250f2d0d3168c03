// Questions. Each gives a promise of the answer, or of undefined when it is cancelled.

import { bySize, stream } from "./api.js";
import { badge, name, thumbnail } from "./cards.js";
import { button, fill, h, plural } from "./dom.js";

const SHOWN = 7;

export function ask(title, build, style = "narrow") {
  return new Promise((resolve) => {
    const dialog = h(`dialog.${style}`, { "aria-label": title, oncancel: () => answer() });
    function answer(value) {
      dialog.close();
      dialog.remove();
      resolve(value);
    }
    dialog.addEventListener("close", () => answer());
    document.body.append(fill(dialog, h("h2", title), build(answer)));
    dialog.showModal();
  });
}

/** A form with Cancel and one verb. `read` gives the answer. */
export function form(answer, verb, read, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    answer(read());
  };
  const cancel = button("Cancel", null, () => answer());
  return h("form", { onsubmit }, content, h("footer", cancel, h("button.primary", verb)));
}

export const textField = (placeholder) =>
  h("input", { placeholder, "aria-label": placeholder, maxlength: 200, autocomplete: "off" });

// As the server sees it, names that differ only by case or spaces are one name.
const letters = (text) => text.normalize("NFC").toLowerCase().replace(/\s/g, "");

/**
 * Choose a class, or with `offer` type a name. The answer is { info } or { name }.
 * `first` are listed before the others, `except` is left out, and `verb` says what choosing does.
 */
export function pickClass(title, { first = [], except, offer, verb, typed = "" }) {
  const others = stream.classes.filter((info) => !first.some(({ id }) => id === info.id));
  const classes = [...first, ...others.sort(bySize)].filter(({ id }) => id !== except);
  return ask(title, (answer) => {
    const input = textField(offer ? "Type a name" : "Type to search");
    const list = h("div.options", { role: "listbox" });
    let place = 0;

    function option(value, ...content) {
      return h("div", { role: "option", onclick: () => answer(value) }, content);
    }
    function mark(wanted) {
      place = Math.max(0, Math.min(wanted, list.children.length - 1));
      [...list.children].forEach((row, index) => (row.ariaSelected = index === place));
    }
    function update() {
      const wanted = letters(input.value);
      const exact = wanted && classes.find((info) => letters(info.name) === wanted);
      const like = classes.filter((info) => info !== exact && letters(info.name).includes(wanted));
      // An empty name and Enter must not pass for a merge.
      const matches = offer && !wanted ? [] : [exact, ...like].filter(Boolean).slice(0, SHOWN);
      const rows = matches.map((info) => {
        const note = [verb, plural(info.size, "image")].filter(Boolean).join(" · ");
        return option(
          { info },
          thumbnail(info),
          h("span.about", name(info), h("small", note)),
          badge(info),
        );
      });
      if (offer && wanted && !exact) {
        const about = h("span.about", name({ name: input.value }), h("small", offer));
        rows.unshift(option({ name: input.value }, h("span.picture.plus", "+"), about));
      }
      fill(list, rows);
      mark(0);
    }
    input.addEventListener("input", update);
    input.addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (event.isComposing || !(step || event.key === "Enter")) return;
      event.preventDefault();
      if (step) mark(place + step);
      else list.children[place]?.click();
    });
    input.value = typed;
    input.select();
    update();
    const hint = h("small", h("kbd", "↑"), h("kbd", "↓"), "choose", h("kbd", "Enter"), "accept");
    return [
      input,
      list,
      h(
        "footer",
        hint,
        button("Cancel", null, () => answer()),
      ),
    ];
  });
}
