// Questions. Each gives a promise of the answer, or of undefined when it is cancelled.

import { get } from "./api.js";
import { badge, holdings, name, thumbnail } from "./cards.js";
import { button, fill, h } from "./dom.js";

const SHOWN = 7;

/** `problem` is why the last answer was refused. With `accepting`, Enter says yes. */
export function ask(title, build, { style = "narrow", problem, accepting } = {}) {
  return new Promise((resolve) => {
    const dialog = h(`dialog.${style}`, { "aria-label": title, oncancel: () => answer() });
    function answer(value) {
      dialog.close();
      dialog.remove();
      resolve(value);
    }
    dialog.addEventListener("close", () => answer());
    const why = problem ? h("p.problem", { role: "alert" }, problem) : null;
    document.body.append(fill(dialog, h("h2", title), why, build(answer)));
    dialog.showModal();
    if (accepting) dialog.querySelector(".primary").focus({ preventScroll: true });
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

export const textField = (placeholder, value = "") =>
  h("input", {
    placeholder,
    "aria-label": placeholder,
    value,
    maxlength: 200,
    autocomplete: "off",
  });

/**
 * Choose a class, or with `offer` type a name. The answer is { info } or { name }.
 * `first` are listed before the others, `except` is left out, and `verb` says what choosing does.
 */
export function pickClass(title, { first = [], except, offer, verb, typed = "", problem }) {
  /** The stream decides which names are one, so that the page cannot disagree with it. */
  async function search(text) {
    // An empty name and Enter must not pass for a merge.
    if (offer && !text) return { matches: [], isNew: false };
    const [found, same] = await Promise.all([
      get("/classes", { search: text, order: "size", limit: SHOWN + 1 }),
      offer ? get("/classes", { name: text }) : [],
    ]);
    const matches = new Map([...(text ? [] : first), ...found].map((info) => [info.id, info]));
    matches.delete(except);
    const isNew = offer && same.every(({ id }) => id === except);
    return { matches: [...matches.values()].slice(0, SHOWN), isNew };
  }

  const build = (answer) => {
    const input = textField(offer ? "Type a name" : "Type a name or an id", typed);
    const list = h("div.options", { role: "listbox" });
    let place = 0;
    let searching;

    function option(value, ...content) {
      return h("div", { role: "option", onclick: () => answer(value) }, content);
    }
    function mark(wanted) {
      place = Math.max(0, Math.min(wanted, list.children.length - 1));
      [...list.children].forEach((row, index) => (row.ariaSelected = index === place));
    }
    function update() {
      const text = input.value.trim();
      const own = (searching = search(text).then(
        (found) => own === searching && show(text, found),
        (error) => own === searching && fill(list, h("p.problem", error.message)),
      ));
    }
    function show(text, { matches, isNew }) {
      const rows = matches.map((info) => {
        const note = [verb, holdings(info, 1)].filter(Boolean).join(" · ");
        return option(
          { info },
          thumbnail(info),
          h("span.about", name(info), h("small", note)),
          badge(info),
        );
      });
      if (isNew) {
        const about = h("span.about", name({ name: text }), h("small", offer));
        rows.unshift(option({ name: text }, h("span.picture.plus", "+"), about));
      }
      fill(list, rows);
      mark(0);
    }
    input.addEventListener("input", update);
    input.addEventListener("keydown", async (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (event.isComposing || !(step || event.key === "Enter")) return;
      event.preventDefault();
      await searching;
      if (step) mark(place + step);
      else list.children[place]?.click();
    });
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
  };
  return ask(title, build, { problem });
}
